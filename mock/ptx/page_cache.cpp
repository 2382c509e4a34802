#include "mock/ptx/page_cache.hpp"

#include "base/bits.hpp"
#include "mock/ptx/program.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::mock::ptx {

void PageCache::attach(GlobalMemory& memory, MutableBytes own) {
  if (std::exchange(memory_, &memory) != nullptr) extents_ = {};
  own_ = own;
}

const Extent* PageCache::fill(u64 address, Access access) {
  const u64 page = align_down(address, page_size);
  const bool is_own = page - private_window < own_.size();
  std::byte* host = is_own ? &own_[page - private_window] : memory_->page(address, access);
  if (host == nullptr) return nullptr;
  const Region region = is_own ? Region{} : memory_->region(address);
  const u64 start = std::max(page, region.start);
  slot(address, Access::read) = {start, low32(std::min(page_size, region.end - page) - (start - page)),
                                 region.is_flawed, host + (start - page),
                                 region.written != nullptr ? region.written + (start - region.start) : nullptr};
  return &(slot(address, access) = slot(address, Access::read));
}

} // namespace baregpu::mock::ptx
