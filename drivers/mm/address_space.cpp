#include "drivers/mm/address_space.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>
#include <bit>

namespace baregpu::mm {

std::vector<Extent> extents_of(std::span<const VramBlock> blocks) {
  std::vector<Extent> extents;
  for (const VramBlock& block : blocks) extents.push_back(Extent::of(block));
  return extents;
}

std::vector<Extent> extents_of(std::span<const bus::DmaSegment> segments) {
  std::vector<Extent> extents;
  for (const bus::DmaSegment& segment : segments) {
    if (!extents.empty() && extents.back().address + extents.back().size == segment.address.value) {
      extents.back().size += segment.size;
    } else {
      extents.push_back({Aperture::system, segment.address.value, segment.size});
    }
  }
  return extents;
}

struct AddressSpace::Table {
  std::size_t level = 0;
  Level shape;
  VramBlock memory;
  Bytes shadow;
  std::vector<bool> used;
  std::size_t used_count = 0;
  std::map<std::size_t, std::unique_ptr<Table>> children;
  bool pinned = false;

  /// Whether this table or one below it differs from the card's copy, and the bytes of this one that do.
  bool changed = false;
  std::size_t dirty_start = SIZE_MAX;
  std::size_t dirty_end = 0;

  std::size_t index_of(std::uint64_t offset) const { return extract_bits(offset, shape.shift, shape.index_bits); }

  void set(std::size_t index, Entry entry, bool in_use) {
    const std::size_t at = index * shape.entry_bytes;
    store(shadow, at, entry.low);
    if (shape.entry_bytes == 16) store(shadow, at + 8, entry.high);
    if (used[index] != in_use) used_count = in_use ? used_count + 1 : used_count - 1;
    used[index] = in_use;
    dirty_start = std::min(dirty_start, at);
    dirty_end = std::max<std::size_t>(dirty_end, at + shape.entry_bytes);
    changed = true;
  }
};

AddressSpace::AddressSpace(const PageTableFormat& format, VramAllocator& vram, GpuAddress base)
    : format_(format), levels_(format.levels()), vram_(vram), base_(base), root_(make_table(0)) {}

AddressSpace::~AddressSpace() = default;

VramAddress AddressSpace::root() const { return root_->memory.address(); }

std::unique_ptr<AddressSpace::Table> AddressSpace::make_table(std::size_t level) {
  auto table = std::make_unique<Table>();
  table->level = level;
  table->shape = levels_[level];
  const std::size_t count = std::size_t{1} << table->shape.index_bits;
  table->shadow.resize(count * table->shape.entry_bytes);
  table->memory = vram_.allocate(table->shadow.size(), Reach::page_table);
  table->used.resize(count);
  const Entry empty = format_.empty_entry(level);
  for (std::size_t index = 0; index < count; ++index) table->set(index, empty, false);
  ++table_count_;
  return table;
}

AddressSpace::Table& AddressSpace::child_of(Table& table, std::size_t index) {
  table.changed = true;
  if (const auto found = table.children.find(index); found != table.children.end()) return *found->second;
  BAREGPU_ASSERT(!table.used[index]);
  Table& child = *table.children.emplace(index, make_table(table.level + 1)).first->second;
  table.set(index, format_.table_entry(table.level, child.memory.address()), true);
  return child;
}

void AddressSpace::map_run(std::uint64_t offset, Extent run, PageFlags flags) {
  while (run.size > 0) {
    // The largest block at the front of the run that is aligned on both sides.
    const unsigned run_shift = std::min<unsigned>(std::countr_zero(offset | run.address), std::bit_width(run.size) - 1);
    const std::uint64_t block_end = offset + (std::uint64_t{1} << run_shift);
    while (offset < block_end) {
      Table* table = root_.get();
      while (!table->shape.holds_pages || table->shape.shift > run_shift ||
             table->children.contains(table->index_of(offset))) {
        table = &child_of(*table, table->index_of(offset));
      }
      const std::uint64_t step = std::uint64_t{1} << table->shape.shift;
      std::size_t index = table->index_of(offset);
      do {
        BAREGPU_ASSERT(!table->used[index]);
        table->set(index++, format_.page_entry(table->level, {run.aperture, run.address, flags, run_shift}), true);
        offset += step;
        run.address += step;
        run.size -= step;
      } while (offset < block_end && index < table->used.size() && !table->children.contains(index));
    }
  }
}

void AddressSpace::map(GpuAddress address, std::span<const Extent> extents, PageFlags flags) {
  const std::uint64_t limit = std::uint64_t{1} << (levels_[0].shift + levels_[0].index_bits);
  BAREGPU_ASSERT(address >= base_ && address.value % page_size == 0);
  std::uint64_t done = 0;
  for (const Extent& extent : extents) {
    const std::uint64_t offset = address.value - base_.value + done;
    BAREGPU_ASSERT((extent.address | extent.size) % page_size == 0 && fits_within(offset, extent.size, limit));
    done += extent.size;
    try {
      map_run(offset, extent, flags);
    } catch (const Error&) {
      unmap(address, done);
      throw;
    }
  }
}

void AddressSpace::unmap_in(Table& table, std::uint64_t table_start, std::uint64_t start, std::uint64_t end) {
  const std::uint64_t step = std::uint64_t{1} << table.shape.shift;
  for (std::size_t index = (std::max(start, table_start) - table_start) / step; index < table.used.size(); ++index) {
    const std::uint64_t entry_start = table_start + (index * step);
    if (entry_start >= end) break;
    if (!table.used[index]) continue;

    if (const auto found = table.children.find(index); found != table.children.end()) {
      Table& child = *found->second;
      unmap_in(child, entry_start, start, end);
      table.changed |= child.changed;
      if (child.used_count > 0 || child.pinned) continue;
      retired_.push_back(std::move(child.memory));
      table.children.erase(found);
      --table_count_;
    } else {
      BAREGPU_ASSERT(entry_start >= start && entry_start + step <= end);
    }
    table.set(index, format_.empty_entry(table.level), false);
  }
}

void AddressSpace::unmap(GpuAddress address, std::uint64_t size) {
  BAREGPU_ASSERT(address >= base_);
  const std::uint64_t start = address.value - base_.value;
  unmap_in(*root_, 0, start, start + size);
}

std::vector<VramAddress> AddressSpace::pin_tables(GpuAddress address, std::size_t last_level) {
  BAREGPU_ASSERT(address >= base_ && last_level < levels_.size());
  std::vector<VramAddress> path{root()};
  for (Table* table = root_.get(); table->level < last_level;) {
    table = &child_of(*table, table->index_of(address.value - base_.value));
    table->pinned = true;
    path.push_back(table->memory.address());
  }
  return path;
}

void AddressSpace::mark_whole(Table& table) {
  table.changed = true;
  table.dirty_start = 0;
  table.dirty_end = table.shadow.size();
  for (const auto& [index, child] : table.children) mark_whole(*child);
}

void AddressSpace::write_changes(Table& table) {
  for (const auto& [index, child] : table.children) {
    if (child->changed) write_changes(*child);
  }
  if (table.dirty_start < table.dirty_end) {
    const ByteView dirty = ByteView(table.shadow).subspan(table.dirty_start, table.dirty_end - table.dirty_start);
    table.memory.window().write(table.dirty_start, dirty);
    // The BAR may be write-combined, and the card may walk the tree at any time.
    bus::memory_barrier();
  }
  table.changed = false;
  table.dirty_start = SIZE_MAX;
  table.dirty_end = 0;
}

void AddressSpace::commit(FunctionRef<void()> invalidate) {
  if (!root_->changed) return;
  write_changes(*root_);
  invalidate();
  retired_.clear();
}

} // namespace baregpu::mm
