#pragma once

#include "mock/amdgcn/instruction.hpp"

#include <mutex>

namespace baregpu::amdgcn {

/// Remembers what Memory::translate has answered during one run, joining extents that continue each other.
class AddressCache {
public:
  /// Forgets everything. `lock` is held around calls to `memory`.
  void attach(Memory& memory, std::mutex& lock);

  /// The extent that holds `address`, until the next call. Stops on a fault, blaming `lane`. `hint` is the caller's to
  /// keep between calls, and may hold anything.
  const Extent& find(u64 address, Access access, u32& hint, unsigned lane) {
    const auto& known = extents_[static_cast<std::size_t>(access)];
    if (hint < known.size() && address - known[hint].address < known[hint].size) return known[hint];
    hint = search(address, access, lane);
    return known[hint];
  }

  /// Copies between `data` and memory, across extents if need be.
  void transfer(u64 address, void* data, u64 size, Access access, u32& hint, unsigned lane);

  /// Whether Memory::translate has been asked since the last note_access().
  bool has_asked() const { return has_asked_; }
  void note_access(u64 address, Access access, const Site& site);

  mock::Complaint explain(u64 address, Access access) {
    const std::scoped_lock guard(*lock_);
    return memory_->explain(address, access);
  }

private:
  u32 search(u64 address, Access access, unsigned lane);

  Memory* memory_ = nullptr;
  std::mutex* lock_ = nullptr;
  bool has_asked_ = false;
  std::array<std::vector<Extent>, 3> extents_; ///< For each kind of access, in order of address.
};

} // namespace baregpu::amdgcn
