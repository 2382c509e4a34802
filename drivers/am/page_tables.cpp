#include "drivers/am/page_tables.hpp"

#include "base/fail.hpp"
#include "hw/amd/soc.hpp"
#include "hw/amd/vm.hpp"

#include <algorithm>
#include <bit>

namespace baregpu::am {

using namespace hw::amd;

/// By level, from the root down.
struct PageTables::Flags {
  std::uint64_t table[3];
  std::uint64_t page[4];
  std::uint64_t empty[4];
  std::uint64_t uncached;
  /// For this card's VRAM, which other dies' caches may hold.
  std::uint64_t local;
  unsigned address_bits;
};

namespace {

constexpr mm::Level four_levels[] = {{39, 9}, {30, 9, 8, true}, {21, 9, 8, true}, {12, 9, 8, true}};

constexpr std::uint64_t memory_type(std::uint64_t mask, std::uint64_t type) { return type << std::countr_zero(mask); }

// An empty entry is an invalid page and not an invalid directory, so that the fault names the right cause.
//
// CDNA "translates further": to its walker the third level is the last, with pages of 2 MiB, and the TF bit of an
// entry there sends it on to a table of small pages.
constexpr PageTables::Flags cdna3_flags{
    .table = {0, AMDGPU_PDE_BFS(9), AMDGPU_PTE_TF},
    .page = {0, AMDGPU_PDE_PTE, 0, 0},
    .empty = {AMDGPU_PDE_PTE, AMDGPU_PDE_PTE, mm::page_size, AMDGPU_PTE_EXECUTABLE},
    .uncached = memory_type(AMDGPU_PTE_MTYPE_VG10_MASK, soc::gfx9::MTYPE_UC),
    .local = AMDGPU_PTE_SNOOPED,
    .address_bits = 48,
};
constexpr PageTables::Flags rdna3_flags{
    .page = {0, AMDGPU_PDE_PTE, AMDGPU_PDE_PTE, 0},
    .empty = {AMDGPU_PDE_PTE, AMDGPU_PDE_PTE, AMDGPU_PDE_PTE, AMDGPU_PTE_EXECUTABLE},
    .uncached = memory_type(AMDGPU_PTE_MTYPE_NV10_MASK, soc::gfx11::MTYPE_UC),
    .address_bits = 44,
};
constexpr PageTables::Flags rdna4_flags{
    .page = {0, AMDGPU_PDE_PTE_GFX12, AMDGPU_PDE_PTE_GFX12, AMDGPU_PTE_IS_PTE},
    .empty = {AMDGPU_PDE_PTE_GFX12, AMDGPU_PDE_PTE_GFX12, AMDGPU_PDE_PTE_GFX12,
              AMDGPU_PTE_EXECUTABLE | AMDGPU_PTE_IS_PTE},
    .uncached = memory_type(AMDGPU_PTE_MTYPE_GFX12_MASK, soc::gfx12::MTYPE_UC),
    .address_bits = 44,
};

} // namespace

PageTables::PageTables(Generation generation, std::uint64_t vram_base)
    : flags_(by_generation(generation, cdna3_flags, rdna3_flags, rdna4_flags)), vram_base_(vram_base) {}

bool PageTables::can_address(std::uint64_t physical_address) const {
  return physical_address >> flags_.address_bits == 0;
}

std::span<const mm::Level> PageTables::levels() const { return four_levels; }

mm::Entry PageTables::table_entry(std::size_t level, mm::VramAddress table) const {
  return {(vram_base_ + table.value) | AMDGPU_PTE_VALID | flags_.table[level]};
}

mm::Entry PageTables::page_entry(std::size_t level, const mm::Page& page) const {
  const std::uint64_t address = page.aperture == mm::Aperture::vram ? vram_base_ + page.address : page.address;
  if (!can_address(address)) {
    fail(ErrorKind::unsupported, "address {:#x} is beyond the {} bits that this GPU can reach", address,
         flags_.address_bits);
  }
  std::uint64_t entry = address | AMDGPU_PTE_VALID | AMDGPU_PTE_READABLE | AMDGPU_PTE_EXECUTABLE | flags_.page[level];
  if (!page.flags.read_only) entry |= AMDGPU_PTE_WRITEABLE;
  // The GPU's caches do not see what the host or another card writes.
  if (page.flags.uncached || page.aperture != mm::Aperture::vram) entry |= flags_.uncached;
  switch (page.aperture) {
  case mm::Aperture::vram: entry |= flags_.local; break;
  case mm::Aperture::peer_link: entry |= AMDGPU_PTE_SNOOPED; break;
  case mm::Aperture::system:
  case mm::Aperture::peer_bar: entry |= AMDGPU_PTE_SYSTEM | AMDGPU_PTE_SNOOPED; break;
  }
  // A fragment lets one TLB entry cover a contiguous run. It must be aligned where the run really lies.
  const unsigned run_shift = std::min<unsigned>(page.run_shift, std::countr_zero(address - page.address));
  return {entry | AMDGPU_PTE_FRAG(std::min(run_shift - 12, 31U))};
}

mm::Entry PageTables::empty_entry(std::size_t level) const { return {flags_.empty[level]}; }

} // namespace baregpu::am
