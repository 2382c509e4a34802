#include "mock/amdgcn/address_cache.hpp"

#include "base/fail.hpp"

#include <algorithm>
#include <cstring>

namespace baregpu::amdgcn {
namespace {

/// Keeps insertion cheap when memory is scattered in small pages.
constexpr std::size_t most_extents = 2048;

bool is_canonical(u64 address) { return address >> 48 == 0 || address >> 48 == 0xffff; }

/// Grows `first` over `second` if they touch or overlap, and agree on where the host keeps them.
bool absorb(Extent& first, const Extent& second) {
  const u64 distance = second.address - first.address;
  const auto continues = [&](const void* from, const void* to) {
    return (from == nullptr && to == nullptr) ||
           reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from) == distance;
  };
  if (distance > first.size || first.is_flawed != second.is_flawed || !continues(first.host, second.host) ||
      !continues(first.written, second.written))
    return false;
  first.size = std::max(first.size, distance + second.size);
  return true;
}

} // namespace

void AddressCache::attach(Memory& memory, std::mutex& lock) {
  memory_ = &memory;
  lock_ = &lock;
  for (auto& known : extents_) known.clear();
}

u32 AddressCache::search(u64 address, Access access, unsigned lane) {
  auto& known = extents_[static_cast<std::size_t>(access)];
  const auto after = [&](u64 start) {
    return std::ranges::upper_bound(known, start, {}, &Extent::address) - known.begin();
  };
  if (const auto next = after(address); next > 0 && address - known[next - 1].address < known[next - 1].size)
    return next - 1;

  if (!is_canonical(address))
    throw Stop{FaultKind::memory_violation, "an address outside the 48-bit address space", lane, address, access};
  const std::optional<Extent> found = [&] {
    const std::scoped_lock guard(*lock_);
    return memory_->translate(address, access);
  }();
  if (!found) throw Stop{FaultKind::page_fault, "page fault", lane, address, access};
  BAREGPU_ASSERT(address - found->address < found->size);

  has_asked_ = true;
  if (known.size() >= most_extents) known.clear();
  auto index = after(found->address);
  if (index > 0 && absorb(known[index - 1], *found))
    --index;
  else
    known.insert(known.begin() + index, *found);
  while (index + 1 < std::ssize(known) && absorb(known[index], known[index + 1]))
    known.erase(known.begin() + index + 1);
  return index;
}

void AddressCache::note_access(u64 address, Access access, const Site& site) {
  has_asked_ = false;
  const std::scoped_lock guard(*lock_);
  memory_->note_access(address, access, site);
}

void AddressCache::transfer(u64 address, void* data, u64 size, Access access, u32& hint, unsigned lane) {
  for (u64 done = 0; done < size;) {
    const Extent& extent = find(address + done, access, hint, lane);
    const u64 offset = address + done - extent.address;
    const u64 count = std::min(size - done, extent.size - offset);
    std::byte* ours = static_cast<std::byte*>(data) + done;
    if (access == Access::write)
      std::memcpy(extent.host + offset, ours, count);
    else
      std::memcpy(ours, extent.host + offset, count);
    done += count;
  }
}

} // namespace baregpu::amdgcn
