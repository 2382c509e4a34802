#include "drivers/mm/vram.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <bit>

namespace baregpu::mm {

VramBlock& VramBlock::operator=(VramBlock&& other) noexcept {
  std::swap(owner_, other.owner_);
  std::swap(address_, other.address_);
  std::swap(size_, other.size_);
  return *this;
}

VramBlock::~VramBlock() {
  if (owner_ == nullptr) return;
  RangeAllocator& part = address_.value < owner_->visible_end_ ? owner_->visible_ : owner_->hidden_;
  part.free(address_.value, size_);
}

bus::Window VramBlock::window() const {
  if (owner_ == nullptr || !fits_within(address_.value, size_, owner_->bar_.size())) return {};
  return owner_->bar_.part(address_.value, size_);
}

VramAllocator::VramAllocator(bus::Window bar, VramAddress start, VramAddress end)
    : bar_(bar), start_(start.value), visible_end_(std::max(start.value, std::min(bar.size(), end.value))),
      total_bytes_(end.value - start.value), visible_(start.value, visible_end_ - start.value),
      hidden_(visible_end_, end.value - visible_end_), table_reserve_(std::min(visible_.free_bytes() / 8, 8_MiB)) {
  BAREGPU_ASSERT(start <= end && start.value % page_size == 0 && end.value % page_size == 0);
}

std::optional<VramBlock> VramAllocator::try_allocate(std::uint64_t size, Reach reach, std::uint64_t alignment) {
  std::optional<std::uint64_t> start;
  if (reach == Reach::any) start = hidden_.allocate(size, alignment);
  const std::uint64_t kept = reach == Reach::page_table ? 0 : table_reserve_;
  if (!start && fits_within(kept, size, visible_.free_bytes())) start = visible_.allocate(size, alignment);
  if (!start) return std::nullopt;

  VramBlock block;
  block.owner_ = this;
  block.address_ = {*start};
  block.size_ = size;
  return block;
}

void VramAllocator::fail_exhausted(std::uint64_t size, Reach reach) const {
  if (reach != Reach::any && bar_.size() < total_bytes_) {
    fail(ErrorKind::out_of_memory, "out of host-visible VRAM: {} wanted, {} free behind a BAR of {}", format_size(size),
         format_size(visible_.free_bytes()), format_size(bar_.size()));
  }
  fail(ErrorKind::out_of_memory, "out of VRAM: {} wanted, {} of {} free", format_size(size), format_size(free_bytes()),
       format_size(total_bytes_));
}

VramBlock VramAllocator::allocate(std::uint64_t size, Reach reach, std::uint64_t alignment) {
  if (size > total_bytes_) fail_exhausted(size, reach);
  std::optional<VramBlock> block = try_allocate(align_up(size, page_size), reach, alignment);
  if (!block) fail_exhausted(size, reach);
  return std::move(*block);
}

std::vector<VramBlock> VramAllocator::allocate_scattered(std::uint64_t size) {
  if (size > free_bytes()) fail_exhausted(size, Reach::any);
  std::vector<VramBlock> blocks;
  std::uint64_t remaining = align_up(size, page_size);
  // Every block but the last is a power of two, and none is larger than the one before, so each starts at a
  // well-aligned offset in the buffer.
  for (std::uint64_t piece = remaining; remaining > 0;) {
    piece = std::min(piece, remaining);
    if (auto block = try_allocate(piece, Reach::any, std::min(std::bit_floor(piece), huge_page_size))) {
      blocks.push_back(std::move(*block));
      remaining -= piece;
    } else if (piece > page_size) {
      piece = std::bit_floor(piece - 1);
    } else {
      blocks.clear();
      fail_exhausted(size, Reach::any);
    }
  }
  return blocks;
}

bool VramAllocator::withdraw(VramAddress start, std::uint64_t size) {
  const std::uint64_t end = start_ + total_bytes_;
  if (start.value >= end || size == 0) return true;
  const auto take = [&](RangeAllocator& part, std::uint64_t part_start, std::uint64_t part_end) {
    const std::uint64_t from = std::max(align_down(start.value, page_size), part_start);
    const std::uint64_t to = std::min(align_up(start.value + std::min(size, end), page_size), part_end);
    return from >= to || part.allocate_at(from, to - from);
  };
  return take(visible_, start_, visible_end_) && take(hidden_, visible_end_, end);
}

} // namespace baregpu::mm
