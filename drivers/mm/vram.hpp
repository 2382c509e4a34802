#pragma once

#include "drivers/bus/window.hpp"
#include "drivers/mm/range_allocator.hpp"

#include <vector>

namespace baregpu::mm {

class VramAllocator;

/// Owns contiguous VRAM, whose contents start undefined. It must not outlive its allocator.
class VramBlock {
public:
  VramBlock() = default;
  VramBlock(VramBlock&& other) noexcept { *this = std::move(other); }
  VramBlock& operator=(VramBlock&& other) noexcept;
  ~VramBlock();

  VramAddress address() const { return address_; }
  std::uint64_t size() const { return size_; }
  /// Empty unless the BAR reaches the block.
  bus::Window window() const;

private:
  friend class VramAllocator;
  VramAllocator* owner_ = nullptr;
  VramAddress address_;
  std::uint64_t size_ = 0;
};

enum class Reach {
  /// Beyond the BAR if there is room, to spare the part that the host can reach.
  any,
  visible,
  /// Visible, and allowed to use a reserve that buffers leave alone, so that a full card can still map host memory.
  page_table,
};

/// Hands out the VRAM in [start, end), knowing that a small BAR shows only the beginning of VRAM.
/// Sizes are rounded up to pages. A failure is ErrorKind::out_of_memory, and changes nothing.
class VramAllocator : Pinned {
public:
  /// `bar` shows VRAM from address 0.
  VramAllocator(bus::Window bar, VramAddress start, VramAddress end);

  VramBlock allocate(std::uint64_t size, Reach reach, std::uint64_t alignment = page_size);
  /// As few blocks as the free runs allow, each aligned for the largest pages that it can use.
  std::vector<VramBlock> allocate_scattered(std::uint64_t size);

  /// Gives up for good whatever it manages of this range, which firmware turns out to own. False if that is in use.
  bool withdraw(VramAddress start, std::uint64_t size);

  std::uint64_t total_bytes() const { return total_bytes_; }
  std::uint64_t free_bytes() const { return visible_.free_bytes() + hidden_.free_bytes(); }

private:
  friend class VramBlock;
  std::optional<VramBlock> try_allocate(std::uint64_t size, Reach reach, std::uint64_t alignment);
  [[noreturn]] void fail_exhausted(std::uint64_t size, Reach reach) const;

  bus::Window bar_;
  std::uint64_t start_;
  std::uint64_t visible_end_;
  std::uint64_t total_bytes_;
  RangeAllocator visible_;
  RangeAllocator hidden_;
  std::uint64_t table_reserve_;
};

} // namespace baregpu::mm
