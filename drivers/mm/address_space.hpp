#pragma once

#include "base/function_ref.hpp"
#include "drivers/bus/dma.hpp"
#include "drivers/mm/vram.hpp"

#include <memory>

namespace baregpu::mm {

enum class Aperture {
  vram,      ///< This card's memory.
  system,    ///< Host memory, by bus address.
  peer_bar,  ///< Another card's memory, by the bus address of its BAR.
  peer_link, ///< Another card's memory, by its address on a link between the cards.
};

/// Physically contiguous pages.
struct Extent {
  Aperture aperture = Aperture::vram;
  std::uint64_t address = 0;
  std::uint64_t size = 0;

  static Extent of(VramAddress address, std::uint64_t size) { return {Aperture::vram, address.value, size}; }
  static Extent of(const VramBlock& block) { return of(block.address(), block.size()); }
};

std::vector<Extent> extents_of(std::span<const VramBlock> blocks);
/// Neighbouring segments are joined.
std::vector<Extent> extents_of(std::span<const bus::DmaSegment> segments);

struct PageFlags {
  bool uncached = false; ///< The GPU's caches must not hold it.
  bool read_only = false;
  bool privileged = false;
};

/// What one leaf entry maps.
struct Page {
  Aperture aperture;
  std::uint64_t address;
  PageFlags flags;
  /// The page lies in a contiguous block of 2^run_shift bytes that is aligned to its size, virtually and physically.
  unsigned run_shift;
};

/// One level of the tree. A table has 2^index_bits entries, each covering 2^shift bytes.
struct Level {
  unsigned shift = 0;
  unsigned index_bits = 0;
  unsigned entry_bytes = 8; ///< 8 or 16.
  bool holds_pages = false; ///< Always true of the last level.
};

struct Entry {
  std::uint64_t low = 0;
  std::uint64_t high = 0; ///< Used by 16-byte entries only.
};

/// A vendor's entry encoding. Levels are numbered from the root, which is 0.
class PageTableFormat : Pinned {
public:
  virtual ~PageTableFormat() = default;
  virtual std::span<const Level> levels() const = 0;
  virtual Entry table_entry(std::size_t level, VramAddress table) const = 0;
  virtual Entry page_entry(std::size_t level, const Page& page) const = 0;
  virtual Entry empty_entry(std::size_t /*level*/) const { return {}; }
};

/// A tree of page tables in visible VRAM. Changes are made to a copy on the host and written by commit(), in one
/// write for each table that changed. The card's copy is never read.
class AddressSpace : Pinned {
public:
  /// The format and the allocator must outlive it. Index 0 of the root stands for `base`.
  AddressSpace(const PageTableFormat& format, VramAllocator& vram, GpuAddress base = {});
  ~AddressSpace();

  VramAddress root() const;

  /// Maps the extents one after another, with the largest pages that alignment allows. The range must be unmapped.
  /// ErrorKind::out_of_memory if there is no room for a table; then nothing is mapped.
  void map(GpuAddress address, std::span<const Extent> extents, PageFlags flags = {});
  /// The range must be made of whole earlier mappings and gaps.
  void unmap(GpuAddress address, std::uint64_t size);

  /// Creates the tables on the way to `address`, from the root down to `last_level`, and keeps them for good.
  /// For firmware that is given a part of the tree to manage. Returns them, root first.
  std::vector<VramAddress> pin_tables(GpuAddress address, std::size_t last_level);

  /// Writes the changes, each table before the entry that points to it, and then calls `invalidate`, which must
  /// flush those writes and the TLBs. Emptied tables are freed after that. Does nothing if nothing has changed.
  void commit(FunctionRef<void()> invalidate);

  /// Has the next commit write every table whole, for when a reset may have changed VRAM.
  void rewrite_all() { mark_whole(*root_); }

  std::size_t table_count() const { return table_count_; }

private:
  struct Table;

  std::unique_ptr<Table> make_table(std::size_t level);
  Table& child_of(Table& table, std::size_t index);
  void map_run(std::uint64_t offset, Extent run, PageFlags flags);
  void unmap_in(Table& table, std::uint64_t table_start, std::uint64_t start, std::uint64_t end);
  static void mark_whole(Table& table);
  void write_changes(Table& table);

  const PageTableFormat& format_;
  std::span<const Level> levels_;
  VramAllocator& vram_;
  GpuAddress base_;
  std::size_t table_count_ = 0;
  std::unique_ptr<Table> root_;
  std::vector<VramBlock> retired_;
};

} // namespace baregpu::mm
