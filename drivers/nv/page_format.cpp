#include "drivers/nv/page_format.hpp"

#include "hw/nv/mmu.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr unsigned address_shift = 12;

/// The last directory's entries are doubled: one half for a table of 64 KiB pages, which stays invalid, and one for
/// a table of 4 KiB pages. That half has the layout of any other directory entry.
mm::Entry directory_entry(const mm::Level& level, std::uint64_t bits) {
  return level.entry_bytes == 16 ? mm::Entry{.high = bits} : mm::Entry{.low = bits};
}

class Version2 final : public mm::PageTableFormat {
public:
  std::span<const mm::Level> levels() const override {
    static constexpr mm::Level all[] = {{47, 2}, {38, 9}, {29, 9}, {21, 8, 16, true}, {12, 9, 8, true}};
    return all;
  }

  mm::Entry table_entry(std::size_t level, mm::VramAddress table) const override {
    return directory_entry(levels()[level], NV_MMU_VER2_PDE_APERTURE.make64(NV_MMU_VER2_PDE_APERTURE_VIDEO_MEMORY) |
                                                NV_MMU_VER2_PDE_ADDRESS_VID.make64(table.value >> address_shift));
  }

  mm::Entry page_entry(std::size_t /*level*/, const mm::Page& page) const override {
    const std::uint64_t number = page.address >> address_shift;
    const std::uint64_t place =
        page.aperture == mm::Aperture::vram
            ? NV_MMU_VER2_PTE_ADDRESS_VID.make64(number)
            : NV_MMU_VER2_PTE_ADDRESS_SYS.make64(number) |
                  NV_MMU_VER2_PTE_APERTURE.make64(NV_MMU_VER2_PTE_APERTURE_SYSTEM_COHERENT_MEMORY);
    return {place | NV_MMU_VER2_PTE_VALID.make64(1) | NV_MMU_VER2_PTE_KIND.make64(NV_MMU_PTE_KIND_GENERIC_MEMORY) |
            NV_MMU_VER2_PTE_VOL.make64(page.flags.uncached) | NV_MMU_VER2_PTE_PRIVILEGE.make64(page.flags.privileged) |
            NV_MMU_VER2_PTE_READ_ONLY.make64(page.flags.read_only)};
  }
};

class Version3 final : public mm::PageTableFormat {
public:
  std::span<const mm::Level> levels() const override {
    static constexpr mm::Level all[] = {{56, 1}, {47, 9}, {38, 9}, {29, 9}, {21, 8, 16, true}, {12, 9, 8, true}};
    return all;
  }

  mm::Entry table_entry(std::size_t level, mm::VramAddress table) const override {
    return directory_entry(levels()[level],
                           NV_MMU_VER3_PDE_APERTURE.make64(NV_MMU_VER3_PDE_APERTURE_VIDEO_MEMORY) |
                               NV_MMU_VER3_PDE_PCF.make64(NV_MMU_VER3_PDE_PCF_VALID_CACHED_ATS_NOT_ALLOWED) |
                               NV_MMU_VER3_PDE_ADDRESS.make64(table.value >> address_shift));
  }

  mm::Entry page_entry(std::size_t /*level*/, const mm::Page& page) const override {
    // Each property is one bit of the control field. Nothing here serves access counters.
    const std::uint32_t control = NV_MMU_VER3_PTE_PCF_REGULAR_RW_ATOMIC_CACHED_ACD |
                                  (page.flags.uncached ? NV_MMU_VER3_PTE_PCF_REGULAR_RW_ATOMIC_UNCACHED_ACD : 0) |
                                  (page.flags.privileged ? NV_MMU_VER3_PTE_PCF_PRIVILEGE_RW_ATOMIC_CACHED_ACD : 0) |
                                  (page.flags.read_only ? NV_MMU_VER3_PTE_PCF_REGULAR_RO_ATOMIC_CACHED_ACD : 0);
    const std::uint32_t aperture = page.aperture == mm::Aperture::vram
                                       ? NV_MMU_VER3_PTE_APERTURE_VIDEO_MEMORY
                                       : NV_MMU_VER3_PTE_APERTURE_SYSTEM_COHERENT_MEMORY;
    return {NV_MMU_VER3_PTE_VALID.make64(1) | NV_MMU_VER3_PTE_APERTURE.make64(aperture) |
            NV_MMU_VER3_PTE_PCF.make64(control) | NV_MMU_VER3_PTE_KIND.make64(NV_MMU_PTE_KIND_GENERIC_MEMORY) |
            NV_MMU_VER3_PTE_ADDRESS.make64(page.address >> address_shift)};
  }
};

} // namespace

const mm::PageTableFormat& page_format(unsigned version) {
  static const Version2 version2;
  static const Version3 version3;
  if (version == 2) return version2;
  return version3;
}

} // namespace baregpu::nv
