// How each vendor's page-table entries read.
#include "base/bits.hpp"
#include "drivers/am/chip.hpp"
#include "hw/amd/vm.hpp"
#include "hw/names/mmu.hpp"
#include "hw/nv/mmu.hpp"
#include "workbench/page_tables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace baregpu::workbench {
namespace {

using namespace hw::amd;
using namespace hw::nv;
using Space = Place::Space;

constexpr unsigned page_shift = 12;

struct Flag {
  std::string_view name;
  std::uint64_t mask;
};

std::uint64_t value_of(std::uint64_t entry, std::uint64_t mask) { return (entry & mask) >> std::countr_zero(mask); }

void add_flags(TableEntry& entry, std::uint64_t bits, std::initializer_list<Flag> flags) {
  for (const Flag& flag : flags) {
    if ((bits & flag.mask) != 0) entry.flags.push_back({std::string(flag.name), value_of(bits, flag.mask)});
  }
}

/// Adds a field, with the last part of the vendor's name for its value.
void add_choice(TableEntry& entry, std::string name, std::uint64_t value, std::span<const hw::Symbol> choices) {
  std::string_view meaning = name_of(choices, value);
  if (const std::size_t at = meaning.find(name); at != std::string_view::npos)
    meaning.remove_prefix(at + name.size() + 1);
  entry.flags.push_back({std::move(name), value, std::string(meaning)});
}

// AMD, after amdgpu_vm.h and the gmc_v*_0.c files.

struct AmdBits {
  std::uint64_t is_page; ///< In a directory.
  std::uint64_t block_fragment_size;
  std::uint64_t memory_type;
  std::uint64_t translate_further;
  std::uint64_t partially_resident;
  std::span<const hw::Symbol> memory_types;
};

constexpr AmdBits cdna3_bits{AMDGPU_PDE_PTE, AMDGPU_PDE_BFS(0x1f), AMDGPU_PTE_MTYPE_VG10_MASK,
                             AMDGPU_PTE_TF,  AMDGPU_PTE_PRT,       hw::amd::names::gfx9_memory_types};
constexpr AmdBits rdna3_bits{AMDGPU_PDE_PTE, AMDGPU_PDE_BFS(0x1f), AMDGPU_PTE_MTYPE_NV10_MASK,
                             AMDGPU_PTE_TF,  AMDGPU_PTE_PRT,       hw::amd::names::gfx11_memory_types};
constexpr AmdBits rdna4_bits{AMDGPU_PDE_PTE_GFX12, AMDGPU_PDE_BFS_GFX12(0x1f),        AMDGPU_PTE_MTYPE_GFX12_MASK, 0,
                             AMDGPU_PTE_PRT_GFX12, hw::amd::names::gfx11_memory_types};

constexpr std::string_view amd_table_names[] = {"PTB", "PDB0", "PDB1", "PDB2"};
constexpr std::string_view further_table_name = "further PTB";

Place amd_place(const AmdContext& context, std::uint64_t entry, std::uint64_t alignment) {
  const std::uint64_t address = align_down(entry & low_mask(48), alignment);
  if ((entry & AMDGPU_PTE_SYSTEM) != 0) return {Space::host, address};
  if (address - context.vram_base < context.vram_size) return {Space::vram, address - context.vram_base};
  return {Space::peer, address};
}

/// The table that a directory entry leads to, which covers `span` bytes.
Table amd_table(const AmdContext& context, const AmdBits& bits, std::uint64_t entry, unsigned height,
                std::uint64_t span) {
  const unsigned shift = height == 0 ? page_shift + value_of(entry, bits.block_fragment_size)
                                     : page_shift + context.block_size + (9 * height);
  return {amd_table_names[height], amd_place(context, entry, 64), height, shift,
          std::max<std::uint64_t>(ceil_div(span, std::uint64_t{1} << shift), 1)};
}

TableEntry decode_amd(const AmdContext& context, const AmdBits& bits, const Table& table, std::uint64_t raw) {
  TableEntry entry{.low = raw};
  if ((raw & AMDGPU_PTE_VALID) == 0) {
    add_flags(entry, raw, {{"PRT", bits.partially_resident}});
    return entry;
  }
  add_flags(entry, raw, {{"VALID", AMDGPU_PTE_VALID}, {"SYSTEM", AMDGPU_PTE_SYSTEM}, {"SNOOPED", AMDGPU_PTE_SNOOPED}});
  const bool goes_further =
      table.height == 0 && (raw & bits.translate_further) != 0 && table.name != further_table_name;
  if (goes_further || (table.height != 0 && (raw & bits.is_page) == 0)) {
    add_flags(entry, raw, {{"TF", bits.translate_further}, {"BFS", bits.block_fragment_size}});
    Table next = amd_table(context, bits, raw, goes_further ? 0 : table.height - 1, std::uint64_t{1} << table.shift);
    if (goes_further) next.name = further_table_name;
    entry.tables.push_back(next);
    return entry;
  }
  add_flags(entry, raw,
            {{"TMZ", AMDGPU_PTE_TMZ},
             {"EXECUTABLE", AMDGPU_PTE_EXECUTABLE},
             {"READABLE", AMDGPU_PTE_READABLE},
             {"WRITEABLE", AMDGPU_PTE_WRITEABLE},
             {"FRAG", AMDGPU_PTE_FRAG(0x1f)},
             {table.height == 0 ? "IS_PTE" : "PDE_PTE", bits.is_page}});
  add_choice(entry, "MTYPE", value_of(raw, bits.memory_type), bits.memory_types);
  entry.page = amd_place(context, raw, 4_KiB);
  return entry;
}

// NVIDIA, after dev_mmu.h and nvidia-uvm's uvm_{pascal,hopper}_mmu.c.

struct NvidiaLevel {
  std::string_view name;
  unsigned shift;
  unsigned index_bits;
};

/// By height. Version 2 stops at the fifth, which has 4 entries there.
constexpr NvidiaLevel nvidia_levels[] = {{"PT", 12, 9},  {"PD0", 21, 8}, {"PD1", 29, 9},
                                         {"PD2", 38, 9}, {"PD3", 47, 9}, {"PD4", 56, 1}};
constexpr NvidiaLevel big_page_level{"big PT", 16, 5};

Table nvidia_table(const NvidiaLevel& level, unsigned height, Place place) {
  return {level.name, place, height, level.shift, std::uint64_t{1} << level.index_bits, height == 1 ? 16U : 8U};
}

TableEntry decode_nvidia_page(unsigned version, std::uint64_t raw) {
  static_assert(NV_MMU_VER2_PTE_APERTURE == NV_MMU_VER3_PTE_APERTURE);
  TableEntry entry{.flags = {{"VALID", 1}}};
  const std::uint64_t aperture = NV_MMU_VER2_PTE_APERTURE.get(raw);
  const Space space = aperture == NV_MMU_VER2_PTE_APERTURE_VIDEO_MEMORY  ? Space::vram
                      : aperture == NV_MMU_VER2_PTE_APERTURE_PEER_MEMORY ? Space::peer
                                                                         : Space::host;
  add_choice(entry, "APERTURE", aperture, hw::nv::names::page_apertures);
  hw::Bits address = NV_MMU_VER3_PTE_ADDRESS;
  if (version == 2) {
    address = space == Space::host ? NV_MMU_VER2_PTE_ADDRESS_SYS : NV_MMU_VER2_PTE_ADDRESS_VID;
    add_flags(entry, raw,
              {{"VOL", NV_MMU_VER2_PTE_VOL.mask()},
               {"ENCRYPTED", NV_MMU_VER2_PTE_ENCRYPTED.mask()},
               {"PRIVILEGE", NV_MMU_VER2_PTE_PRIVILEGE.mask()},
               {"READ_ONLY", NV_MMU_VER2_PTE_READ_ONLY.mask()},
               {"ATOMIC_DISABLE", NV_MMU_VER2_PTE_ATOMIC_DISABLE.mask()},
               {"KIND", NV_MMU_VER2_PTE_KIND.mask()}});
  } else {
    add_choice(entry, "PCF", NV_MMU_VER3_PTE_PCF.get(raw), hw::nv::names::page_controls);
    add_flags(entry, raw, {{"KIND", NV_MMU_VER3_PTE_KIND.mask()}});
  }
  entry.page = Place{space, address.get(raw) << page_shift};
  return entry;
}

/// Each half of a dual entry has its aperture where a plain directory entry has.
void add_nvidia_table(TableEntry& entry, unsigned version, std::uint64_t raw, const NvidiaLevel& level,
                      unsigned height) {
  static_assert(NV_MMU_VER2_PDE_APERTURE == NV_MMU_VER3_PDE_APERTURE);
  const std::uint64_t aperture = NV_MMU_VER2_PDE_APERTURE.get(raw);
  if (aperture == NV_MMU_VER2_PDE_APERTURE_INVALID) return;
  const bool in_vram = aperture == NV_MMU_VER2_PDE_APERTURE_VIDEO_MEMORY;
  const bool is_big = &level == &big_page_level;
  hw::Bits address = is_big ? NV_MMU_VER3_DUAL_PDE_ADDRESS_BIG : NV_MMU_VER3_PDE_ADDRESS;
  add_choice(entry, "APERTURE", aperture, hw::nv::names::directory_apertures);
  if (version == 2) {
    address = in_vram ? NV_MMU_VER2_PDE_ADDRESS_VID : NV_MMU_VER2_PDE_ADDRESS_SYS;
    if (is_big) address = in_vram ? NV_MMU_VER2_DUAL_PDE_ADDRESS_BIG_VID : NV_MMU_VER2_DUAL_PDE_ADDRESS_BIG_SYS;
    add_flags(entry, raw, {{"VOL", NV_MMU_VER2_PDE_VOL.mask()}});
  } else {
    add_choice(entry, "PCF", NV_MMU_VER3_PDE_PCF.get(raw), hw::nv::names::directory_controls);
  }
  const unsigned shift = is_big ? NV_MMU_VER2_DUAL_PDE_ADDRESS_BIG_SHIFT : NV_MMU_VER2_PDE_ADDRESS_SHIFT;
  entry.tables.push_back(nvidia_table(level, height, {in_vram ? Space::vram : Space::host, address.get(raw) << shift}));
}

TableEntry decode_nvidia(unsigned version, const Table& table, std::uint64_t low, std::uint64_t high) {
  TableEntry entry;
  if (NV_MMU_VER2_PTE_VALID.get(low) != 0) {
    entry = decode_nvidia_page(version, low);
  } else if (table.height == 1) {
    add_nvidia_table(entry, version, low, big_page_level, 0);
    add_nvidia_table(entry, version, high, nvidia_levels[0], 0);
  } else if (table.height > 1) {
    add_nvidia_table(entry, version, low, nvidia_levels[table.height - 1], table.height - 1);
  }
  entry.low = low;
  entry.high = high;
  return entry;
}

} // namespace

AddressSpace amd_address_space(const AmdContext& context) {
  const AmdBits* bits = &am::by_generation(context.generation, cdna3_bits, rdna3_bits, rdna4_bits);
  return {.root = amd_table(context, *bits, context.table_base, context.depth, context.last - context.first + 1),
          .first = context.first,
          .last = context.last,
          .decode = [context, bits](const Table& table, std::uint64_t low, std::uint64_t /*high*/) {
            return decode_amd(context, *bits, table, low);
          }};
}

AddressSpace nvidia_address_space(unsigned mmu_version, Place root) {
  const unsigned height = mmu_version == 2 ? 4 : 5;
  Table table = nvidia_table(nvidia_levels[height], height, root);
  if (mmu_version == 2) table.entry_count = 4;
  return {.description = fmt::format("MMU version {}", mmu_version),
          .root = table,
          .last = (table.entry_count << table.shift) - 1,
          .decode = [mmu_version](const Table& parent, std::uint64_t low, std::uint64_t high) {
            return decode_nvidia(mmu_version, parent, low, high);
          }};
}

} // namespace baregpu::workbench
