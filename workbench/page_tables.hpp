#pragma once

#include "base/bytes.hpp"
#include "base/pinned.hpp"
#include "hw/symbol.hpp"

#include <functional>
#include <memory>

namespace baregpu::am {
enum class Generation;
}

namespace baregpu::workbench {

/// A physical address.
struct Place {
  enum class Space { vram, host, peer };
  Space space = Space::vram;
  std::uint64_t address = 0;

  Place operator+(std::uint64_t offset) const { return {space, address + offset}; }
};

std::string_view to_string(Place::Space space);

/// Reads whole dwords within one page. Gives the reason if it cannot, and otherwise nothing.
using PhysicalReader = std::function<std::optional<std::string>(Place place, MutableBytes out)>;

struct Table {
  std::string_view name; ///< The vendor's, for tables of this level.
  Place place;
  /// How many tables may lie below it.
  unsigned height = 0;
  /// An entry covers 2^shift bytes.
  unsigned shift = 0;
  std::uint64_t entry_count = 0;
  unsigned entry_size = 8;
};

struct TableEntry {
  std::uint64_t low = 0;
  std::uint64_t high = 0; ///< Of an entry of 16 bytes.
  /// With neither a page nor a table it is invalid. NVIDIA's last directory has a table for each page size.
  std::optional<Place> page = {};
  std::vector<Table> tables = {};
  /// Those that are set or have a name for their value.
  std::vector<hw::FieldValue> flags = {};
};

/// One address space: where its tables start, and how its entries read.
struct AddressSpace {
  std::string description;
  Table root;
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::function<TableEntry(const Table& table, std::uint64_t low, std::uint64_t high)> decode;
  /// AMD's addresses that reach VRAM without tables.
  std::uint64_t aperture_start = 0;
  std::uint64_t aperture_size = 0;
};

/// What an AMD hub's registers say about one VMID.
struct AmdContext {
  am::Generation generation;
  std::uint64_t table_base = 0; ///< In the form of a directory entry.
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  unsigned depth = 0;
  unsigned block_size = 0;
  /// The physical addresses of this card's VRAM.
  std::uint64_t vram_base = 0;
  std::uint64_t vram_size = 0;
};

AddressSpace amd_address_space(const AmdContext& context);
AddressSpace nvidia_address_space(unsigned mmu_version, Place root);

struct WalkStep {
  Table table;
  std::uint64_t index = 0;
  TableEntry entry;
};

struct Translation {
  std::vector<WalkStep> steps;
  /// Of the very byte. If there is none, `problem` says why.
  std::optional<Place> place;
  std::uint64_t page_size = 0;
  std::string problem;
};

/// Addresses that follow each other, with pages of one kind. These need not follow each other.
struct MappedRange {
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  Place first_page;
  std::vector<hw::FieldValue> flags;
};

struct MappedRanges {
  std::vector<MappedRange> ranges;
  /// Why the list is not whole, if it is not.
  std::string problem;
};

/// Reads page tables from the card, as its MMU would.
class PageWalker {
public:
  PageWalker(AddressSpace space, PhysicalReader read) : space_(std::move(space)), read_(std::move(read)) {}

  const AddressSpace& space() const { return space_; }
  Translation translate(std::uint64_t address) const;
  MappedRanges list() const;
  /// Reads whole dwords at a GPU address. Gives the reason if it cannot, and otherwise nothing.
  std::optional<std::string> read(std::uint64_t address, MutableBytes out) const;

private:
  void descend(const Table& table, std::uint64_t offset, Translation& result) const;
  void list(const Table& table, std::uint64_t start, MappedRanges& result, unsigned& reads_left) const;

  AddressSpace space_;
  PhysicalReader read_;
};

} // namespace baregpu::workbench
