#include "drivers/mm/range_allocator.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <bit>

namespace baregpu::mm {
namespace {

constexpr std::uint64_t guard_size = page_size;

} // namespace

RangeAllocator::RangeAllocator(std::uint64_t start, std::uint64_t size) { insert_run(start, size); }

void RangeAllocator::insert_run(std::uint64_t start, std::uint64_t size) {
  if (size == 0) return;
  by_start_.emplace(start, size);
  by_size_.emplace(size, start);
  free_bytes_ += size;
}

void RangeAllocator::erase_run(std::uint64_t start, std::uint64_t size) {
  by_start_.erase(start);
  by_size_.erase({size, start});
  free_bytes_ -= size;
}

std::optional<std::uint64_t> RangeAllocator::allocate(std::uint64_t size, std::uint64_t alignment) {
  BAREGPU_ASSERT(size > 0 && alignment > 0);
  if (size > largest_free_run()) return std::nullopt;

  // Small runs may all be misaligned, so after a few tries go straight to one that is sure to fit, if there is one.
  constexpr int tight_tries = 16;
  const auto sure = by_size_.lower_bound({size + alignment - 1, 0});
  int tries = 0;
  for (auto run = by_size_.lower_bound({size, 0}); run != by_size_.end(); ++run) {
    if (++tries == tight_tries && sure != by_size_.end()) run = sure;
    const auto [run_size, run_start] = *run;
    const std::uint64_t start = align_up(run_start, alignment);
    if (fits_within(start - run_start, size, run_size) && allocate_at(start, size)) return start;
  }
  return std::nullopt;
}

bool RangeAllocator::allocate_at(std::uint64_t start, std::uint64_t size) {
  const auto after = by_start_.upper_bound(start);
  if (after == by_start_.begin()) return false;
  const auto [run_start, run_size] = *std::prev(after);
  if (!fits_within(start - run_start, size, run_size)) return false;

  erase_run(run_start, run_size);
  insert_run(run_start, start - run_start);
  insert_run(start + size, run_start + run_size - (start + size));
  return true;
}

void RangeAllocator::free(std::uint64_t start, std::uint64_t size) {
  std::uint64_t end = start + size;
  if (const auto next = by_start_.lower_bound(start); next != by_start_.end()) {
    const auto [next_start, next_size] = *next;
    BAREGPU_ASSERT(end <= next_start);
    if (next_start == end) {
      erase_run(next_start, next_size);
      end += next_size;
    }
  }
  if (const auto next = by_start_.lower_bound(start); next != by_start_.begin()) {
    const auto [previous_start, previous_size] = *std::prev(next);
    BAREGPU_ASSERT(previous_start + previous_size <= start);
    if (previous_start + previous_size == start) {
      erase_run(previous_start, previous_size);
      start = previous_start;
    }
  }
  insert_run(start, end - start);
}

AddressRange& AddressRange::operator=(AddressRange&& other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(start_, other.start_);
  std::swap(size_, other.size_);
  return *this;
}

AddressRange::~AddressRange() {
  if (pool_ == nullptr) return;
  const std::scoped_lock lock(pool_->mutex_);
  pool_->ranges_.free(start_.value, size_ + guard_size);
}

AddressRange AddressPool::reserve(std::uint64_t size, std::uint64_t alignment) {
  BAREGPU_ASSERT(size > 0 && size % page_size == 0);
  const std::scoped_lock lock(mutex_);
  std::optional<std::uint64_t> start;
  if (size < ranges_.largest_free_run()) {
    start = ranges_.allocate(size + guard_size, std::max(alignment, std::min(std::bit_floor(size), 1_GiB)));
  }
  if (!start) fail(ErrorKind::out_of_memory, "no run of {} is left in the GPU's address space", format_size(size));

  AddressRange range;
  range.pool_ = this;
  range.start_ = {*start};
  range.size_ = size;
  return range;
}

} // namespace baregpu::mm
