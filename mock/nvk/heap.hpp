#pragma once

#include "mock/nv/mmu.hpp"

namespace baregpu::mock::nvk {

using namespace nv;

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

/// The page tables that UVM keeps for a process.
class PageTables {
public:
  PageTables(Board board, Mmu& mmu, Heap& heap) : board_(board), mmu_(mmu), heap_(heap) {}

  Physical root();
  void map(std::uint64_t address, std::uint64_t size, Physical start, bool is_cached, bool is_read_only);
  /// Of a range as it was mapped, from the same start.
  void unmap(std::uint64_t address, std::uint64_t size, Physical start);

private:
  Physical table(std::size_t level, std::uint64_t address);
  void write_entries(std::uint64_t address, std::uint64_t size, Physical start, std::optional<std::uint64_t> flags);
  std::uint64_t frame_bits(std::uint64_t address) const;

  Board board_;
  Mmu& mmu_;
  Heap& heap_;
  /// By level, and the address bits above those that the table decodes.
  std::map<std::pair<std::size_t, std::uint64_t>, std::shared_ptr<Allocation>> tables_;
};

} // namespace baregpu::mock::nvk
