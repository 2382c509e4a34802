#include "drivers/bus/window.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>
#include <array>

namespace baregpu::bus {
namespace {

// x86-64 keeps mapped accesses in order, so they can be inline. AArch64 does not. There, every access comes through
// this file, and gets the barrier that Linux's readl() and writel() have.
#ifdef __aarch64__
constexpr bool may_access_inline = false;
/// A device that sees this write also sees every earlier one, such as the descriptor that a register points to.
[[gnu::always_inline]] inline void order_before_write() { asm volatile("dmb oshst" ::: "memory"); }
/// Nothing later happens before this read, which may have been of a fence or a status.
[[gnu::always_inline]] inline void order_after_read() { asm volatile("dmb oshld" ::: "memory"); }
#else
constexpr bool may_access_inline = true;
void order_before_write() {}
void order_after_read() {}
#endif

/// A word that is not moved inline must still be moved in one piece.
bool is_single_access(std::size_t size) { return !may_access_inline && (size == 4 || size == 8); }

// memcpy may make unaligned or overlapping accesses, which registers and AArch64's device memory do not allow.
// So MMIO is copied with the widest aligned access that fits each step.
template <typename Move> void for_each_access(const std::byte* mmio, std::size_t size, Move move) {
  for (std::size_t done = 0; done < size;) {
    const auto address = reinterpret_cast<std::uintptr_t>(mmio + done);
    if (address % 8 == 0 && size - done >= 8) {
      while (size - done >= 8) done += move(done, std::uint64_t{});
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
  window.size_ = size;
  window.direct_size_ = may_access_inline ? size : 0;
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
    window.direct_size_ = may_access_inline ? size : 0;
  }
  return window;
}

void Window::read(std::uint64_t offset, MutableBytes out) const {
  check_range(offset, out.size());
  if (out.empty()) return;
  if (handler_ != nullptr) {
    handler_->read(handler_offset_ + offset, out);
    return;
  }
  const std::byte* start = pointer_ + offset;
  if (is_mmio_ || is_single_access(out.size())) {
    for_each_access(start, out.size(), [&]<typename Word>(std::size_t done, Word) {
      const Word word = *reinterpret_cast<const volatile Word*>(start + done);
      std::memcpy(out.data() + done, &word, sizeof word);
      return sizeof(Word);
    });
  } else {
    std::memcpy(out.data(), start, out.size());
  }
  order_after_read();
}

void Window::write(std::uint64_t offset, ByteView data) const {
  check_range(offset, data.size());
  if (data.empty()) return;
  if (handler_ != nullptr) {
    handler_->write(handler_offset_ + offset, data);
    return;
  }
  std::byte* start = pointer_ + offset;
  order_before_write();
  if (is_mmio_ || is_single_access(data.size())) {
    for_each_access(start, data.size(), [&]<typename Word>(std::size_t done, Word word) {
      std::memcpy(&word, data.data() + done, sizeof word);
      *reinterpret_cast<volatile Word*>(start + done) = word;
      return sizeof(Word);
    });
  } else {
    std::memcpy(start, data.data(), data.size());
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
