#pragma once

#include "mock/ptx/engine.hpp"
#include "mock/ptx/types.hpp"

namespace baregpu::mock::ptx {

/// The part of a page that lies in one region.
struct Extent {
  u64 start = 0;
  u32 size = 0;
  bool is_flawed = false;
  std::byte* host = nullptr; ///< For `start`.
  u8* written = nullptr;     ///< For `start`; see Region.
};

/// Remembers the answers of GlobalMemory.
class PageCache {
public:
  /// Forgets all pages. `own` is the memory at private_window.
  void attach(GlobalMemory& memory, MutableBytes own);
  GlobalMemory& memory() const { return *memory_; }

  /// The extent that holds `address`, or null if it is not remembered. This and the next last until a fill().
  const Extent* find(u64 address, Access access) {
    const Extent& extent = slot(address, access);
    return address - extent.start < extent.size ? &extent : nullptr;
  }
  /// Asks for it. Null if the access faults.
  const Extent* fill(u64 address, Access access);

  /// What was last found near `address`, which may not hold it.
  const Extent& guess(u64 address) { return slot(address, Access::read); }

private:
  static constexpr unsigned slots = 512;

  // Buffers often start at multiples of 2 MiB, so higher bits take part.
  Extent& slot(u64 address, Access access) {
    return extents_[static_cast<int>(access)][((address >> 12) + ((address >> 21) * 167)) % slots];
  }

  std::array<std::array<Extent, slots>, 2> extents_;
  GlobalMemory* memory_ = nullptr;
  MutableBytes own_;
};

} // namespace baregpu::mock::ptx
