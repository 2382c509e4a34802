#include "drivers/bus/window.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>
#include <array>

namespace baregpu::bus {
namespace {

// memcpy may make unaligned or overlapping accesses, which registers and AArch64's device memory do not allow.
// So MMIO is copied with the widest aligned access that fits each step.
template <typename Move> void for_each_access(const std::byte* mmio, std::size_t size, Move move) {
  for (std::size_t done = 0; done < size;) {
    const auto address = reinterpret_cast<std::uintptr_t>(mmio + done);
    if (address % 8 == 0 && size - done >= 8) {
      done += move(done, std::uint64_t{});
    } else if (address % 4 == 0 && size - done >= 4) {
      done += move(done, std::uint32_t{});
    } else {
      done += move(done, std::uint8_t{});
    }
  }
}

} // namespace

Window Window::over_memory(void* pointer, std::uint64_t size) {
  Window window;
  window.pointer_ = static_cast<std::byte*>(pointer);
  window.direct_size_ = window.size_ = size;
  return window;
}

Window Window::over_mmio(void* pointer, std::uint64_t size) {
  Window window = over_memory(pointer, size);
  window.is_mmio_ = true;
  return window;
}

Window Window::through(WindowHandler& handler, std::uint64_t size) {
  Window window;
  window.handler_ = &handler;
  window.size_ = size;
  return window;
}

void Window::check_range(std::uint64_t offset, std::uint64_t size) const {
  // Offsets often come from what a device reported, so this is an error and not an assertion.
  if (!fits_within(offset, size, size_)) {
    fail(ErrorKind::device_fault, "{} bytes at {:#x} lie outside a window of {:#x} bytes", size, offset, size_);
  }
}

Window Window::part(std::uint64_t offset, std::uint64_t size) const {
  check_range(offset, size);
  Window window = *this;
  window.size_ = size;
  if (handler_ != nullptr) {
    window.handler_offset_ += offset;
  } else {
    window.pointer_ += offset;
    window.direct_size_ = size;
  }
  return window;
}

void Window::read(std::uint64_t offset, MutableBytes out) const {
  check_range(offset, out.size());
  if (out.empty()) return;
  if (handler_ != nullptr) {
    handler_->read(handler_offset_ + offset, out);
  } else if (is_mmio_) {
    for_each_access(pointer_ + offset, out.size(), [&]<typename Word>(std::size_t done, Word) {
      store(out, done, read_word<Word>(offset + done));
      return sizeof(Word);
    });
  } else {
    std::memcpy(out.data(), pointer_ + offset, out.size());
  }
}

void Window::write(std::uint64_t offset, ByteView data) const {
  check_range(offset, data.size());
  if (data.empty()) return;
  if (handler_ != nullptr) {
    handler_->write(handler_offset_ + offset, data);
  } else if (is_mmio_) {
    for_each_access(pointer_ + offset, data.size(), [&]<typename Word>(std::size_t done, Word) {
      write_word(offset + done, load<Word>(data, done));
      return sizeof(Word);
    });
  } else {
    std::memcpy(pointer_ + offset, data.data(), data.size());
  }
}

void Window::zero(std::uint64_t offset, std::uint64_t size) const {
  check_range(offset, size);
  static const std::array<std::byte, 16_KiB> zeros{};
  for (std::uint64_t done = 0; done < size; done += zeros.size()) {
    write(offset + done, ByteView(zeros).first(std::min<std::uint64_t>(zeros.size(), size - done)));
  }
}

} // namespace baregpu::bus
