#include "hcq/memory_pool.hpp"

#include "base/bits.hpp"

#include <algorithm>

namespace baregpu::hcq {
namespace {

/// Sixteen sizes to a power of two, so that a slowly growing request finds cached memory and wastes little.
std::uint64_t size_class(std::uint64_t size) {
  return align_up(std::max<std::uint64_t>(size, 1), std::clamp(std::bit_floor(size) / 16, 4_KiB, 2_MiB));
}

std::uint64_t cache_key(std::uint64_t size, Use use) { return size + static_cast<std::uint64_t>(use); }

} // namespace

MemoryPool::MemoryPool(Backend& backend, const Progress& progress, std::uint64_t cache_limit)
    : backend_(backend), progress_(progress), cache_limit_(cache_limit) {}

std::optional<MemoryPool::Handle> MemoryPool::reuse(std::uint64_t size, Use use) {
  collect();
  const auto found = cached_.find(cache_key(size_class(size), use));
  if (found == cached_.end() || found->second.empty()) return std::nullopt;
  live_.splice(live_.begin(), found->second, found->second.begin());
  cached_bytes_ -= live_.front().size;
  return live_.begin();
}

MemoryPool::Handle MemoryPool::allocate(std::uint64_t size, Use use) {
  size = size_class(size);
  live_.push_front({backend_.allocate(size, use), size, use});
  return live_.begin();
}

void MemoryPool::free(Handle entry) noexcept {
  entry->freed_at = progress_.submitted;
  if (observer && progress_.has_passed(entry->freed_at)) observer->freed(entry->allocation->address());
  waiting_.splice(waiting_.end(), live_, entry);
}

void MemoryPool::collect() {
  while (!waiting_.empty() && progress_.has_passed(waiting_.front().freed_at)) {
    const Entry& entry = waiting_.front();
    if (observer) observer->freed(entry.allocation->address());
    if (entry.size > cache_limit_) {
      if (observer) observer->unmapped(entry.allocation->address());
      waiting_.pop_front();
      continue;
    }
    if (cached_bytes_ + entry.size > cache_limit_) trim();
    cached_bytes_ += entry.size;
    // The last one freed is the likeliest to be in a cache.
    std::list<Entry>& shelf = cached_[cache_key(entry.size, entry.use)];
    shelf.splice(shelf.begin(), waiting_, waiting_.begin());
  }
}

void MemoryPool::trim() {
  if (observer)
    for (const auto& [key, shelf] : cached_)
      for (const Entry& entry : shelf) observer->unmapped(entry.allocation->address());
  cached_.clear();
  cached_bytes_ = 0;
}

} // namespace baregpu::hcq
