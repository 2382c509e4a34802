#include "mock/core/buffer_checker.hpp"

#include "base/bits.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baregpu::mock {
namespace {

/// Marks take as much memory as the bytes that they stand for, so larger buffers count as written.
constexpr std::uint64_t largest_marked = 64_MiB;

} // namespace

std::uint8_t* BufferChecker::Buffer::need_marks() {
  if (!marks) {
    // Unlike new, calloc leaves large blocks untouched.
    marks.reset(static_cast<std::uint8_t*>(std::calloc(size, 1)));
    if (!marks) throw std::bad_alloc();
    std::fill_n(marks.get(), written_to, 1);
  }
  return marks.get();
}

void BufferChecker::Buffer::settle() {
  if (!marks) return;
  const void* gap = std::memchr(marks.get() + written_to, 0, size - written_to);
  written_to = gap == nullptr ? size : static_cast<const std::uint8_t*>(gap) - marks.get();
  if (written_to == size) marks.reset();
}

void BufferChecker::note_loading(std::string_view kernel, ByteView program) {
  loading_ = kernel.empty() ? nullptr : std::make_shared<KernelSource>(std::string(kernel), copy_bytes(program));
}

void BufferChecker::add(std::uint64_t address, std::uint64_t size, std::uint64_t capacity) {
  buffers_[address] = {
      .size = size, .capacity = capacity, .kernel = loading_, .written_to = size > largest_marked ? size : 0};
}

void BufferChecker::note_written(std::uint64_t address, std::uint64_t size) {
  auto each = buffers_.upper_bound(address);
  if (each != buffers_.begin()) --each;
  for (; each != buffers_.end() && each->first < address + size; ++each) {
    auto& [start, buffer] = *each;
    const std::uint64_t from = std::max(address, start) - start;
    const std::uint64_t to = std::min(address + size - start, buffer.size);
    if (from >= to || to <= buffer.written_to) continue;
    if (buffer.marks || from > buffer.written_to)
      std::fill(buffer.need_marks() + from, buffer.need_marks() + to, 1);
    else
      buffer.written_to = to;
    buffer.settle();
  }
}

void BufferChecker::note_freed(std::uint64_t address) noexcept {
  const auto found = buffers_.find(address);
  if (found == buffers_.end()) return;
  Buffer& buffer = found->second;
  buffer = {.size = buffer.size, .capacity = buffer.capacity, .is_freed = true, .written_to = buffer.size};
}

void BufferChecker::remove(std::uint64_t address) noexcept { buffers_.erase(address); }

void BufferChecker::clear() noexcept {
  buffers_.clear();
  loading_.reset();
  fault_.clear();
}

BufferChecker::Region BufferChecker::region(std::uint64_t address) {
  const auto next = buffers_.upper_bound(address);
  const std::uint64_t limit = next == buffers_.end() ? UINT64_MAX : next->first;
  if (next == buffers_.begin()) return {0, limit};
  auto& [start, buffer] = *std::prev(next);
  if (address >= start + buffer.capacity) return {start + buffer.capacity, limit};
  if (buffer.is_freed) return {start, start + buffer.capacity, true};
  if (address >= start + buffer.size) return {start + buffer.size, start + buffer.capacity, true};
  if (buffer.written_to == buffer.size) return {start, start + buffer.size};
  if (unsettled_.empty() || unsettled_.back() != start) unsettled_.push_back(start);
  return {start, start + buffer.size, false, buffer.need_marks()};
}

void BufferChecker::settle() {
  for (const std::uint64_t address : unsettled_)
    if (const auto found = buffers_.find(address); found != buffers_.end()) found->second.settle();
  unsettled_.clear();
}

BufferChecker::Buffers::const_iterator BufferChecker::find(std::uint64_t address) const {
  const auto next = buffers_.upper_bound(address);
  if (next == buffers_.begin()) return buffers_.end();
  const auto found = std::prev(next);
  return address - found->first < found->second.capacity ? found : buffers_.end();
}

std::string BufferChecker::describe(std::uint64_t address) const {
  const auto found = find(address);
  if (found == buffers_.end()) return fmt::format("{:#x}", address);
  return fmt::format("{:#x}, offset {} of the buffer of {} bytes at {:#x}", address, address - found->first,
                     found->second.size, found->first);
}

Complaint BufferChecker::explain(std::uint64_t address, bool writes) const {
  const std::string access = (writes ? "writes " : "reads ") + describe(address);
  const auto found = find(address);
  if (found == buffers_.end()) return {"out-of-bounds", access + ", which is in no buffer"};
  if (found->second.is_freed) return {"use-after-free", access + ", which was freed"};
  if (address - found->first >= found->second.size) return {"out-of-bounds", access + ", past its end"};
  return {"uninitialized-read", access + ", where nothing was written before"};
}

std::shared_ptr<const KernelSource> BufferChecker::kernel_at(std::uint64_t address) const {
  const auto found = find(address);
  return found == buffers_.end() ? nullptr : found->second.kernel;
}

} // namespace baregpu::mock
