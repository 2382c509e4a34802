#pragma once

#include "mock/nvk/heap.hpp"

namespace baregpu::mock::nvk {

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
