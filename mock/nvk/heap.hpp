#pragma once

#include "mock/nv/mmu.hpp"

namespace baregpu::mock::nvk {

using namespace nv;

inline constexpr std::uint64_t huge_page = 2 << 20;

/// Zeroed memory that the kernel driver has allocated, in one piece. It goes back when its last user lets go.
struct Allocation {
  Physical start;
  std::uint64_t size = 0;
  bool is_gpu_cached = false;
  /// Null for VRAM.
  std::unique_ptr<SparseMemory> host = {};
  /// How much of BAR1 its mappings take.
  std::uint64_t bar_bytes = 0;
};

/// Running out is a Refusal with NV_ERR_NO_MEMORY, and no violation. It must outlive its allocations.
class Heap : Pinned {
public:
  explicit Heap(Board board) : board_(board) {}

  std::shared_ptr<Allocation> allocate_vram(std::uint64_t size, std::uint64_t alignment = page_size);
  std::shared_ptr<Allocation> allocate_host(std::uint64_t size, bool is_gpu_cached);
  void take_bar(Allocation& allocation, std::uint64_t size);
  /// What is left of VRAM after the firmware's share.
  std::uint64_t vram_size() const;

private:
  Board board_;
  std::map<std::uint64_t, std::uint64_t> used_; ///< Sizes by start.
  std::uint64_t bar_bytes_ = 0;
};

} // namespace baregpu::mock::nvk
