#include "mock/nvk/page_tables.hpp"

#include "base/bits.hpp"
#include "hw/nv/mmu.hpp"

namespace baregpu::mock::nvk {
namespace {

constexpr std::string_view uvm = "UVM";

} // namespace

std::uint64_t PageTables::frame_bits(std::uint64_t address) const {
  return (board_.model.has_fsp() ? NV_MMU_VER3_PTE_ADDRESS : NV_MMU_VER2_PTE_ADDRESS_SYS).make64(address / page_size);
}

Physical PageTables::root() { return table(0, 0); }

/// The table at a level for an address, with the directory entries that lead to it.
Physical PageTables::table(std::size_t level, std::uint64_t address) {
  const std::span<const unsigned> shifts = mmu_.directory_shifts();
  std::shared_ptr<Allocation>& own = tables_[{level, level == 0 ? 0 : address >> shifts[level - 1]}];
  if (!own) own = heap_.allocate_vram(page_size);
  if (level == 0) return own->start;
  const bool is_under_dual = level == shifts.size();
  const std::uint64_t index = extract_bits(address, shifts[level - 1], is_under_dual ? 8 : 9);
  const std::uint64_t entry =
      frame_bits(own->start.address) | NV_MMU_VER2_PDE_APERTURE.make64(NV_MMU_VER2_PDE_APERTURE_VIDEO_MEMORY);
  board_.memory.write(table(level - 1, address) + (is_under_dual ? (16 * index) + 8 : 8 * index), object_bytes(entry),
                      uvm);
  return own->start;
}

void PageTables::write_entries(std::uint64_t address, std::uint64_t size, Physical start,
                               std::optional<std::uint64_t> flags) {
  const std::size_t last_level = mmu_.directory_shifts().size();
  for (std::uint64_t done = 0; done < size;) {
    const std::uint64_t at = address + done;
    const auto entry_for = [&](std::uint64_t offset) {
      return flags ? *flags | frame_bits(start.address + offset) : 0;
    };
    if ((at | (start.address + done)) % huge_page == 0 && size - done >= huge_page) {
      const std::array<std::uint64_t, 2> dual{entry_for(done), 0};
      board_.memory.write(table(last_level - 1, at) + (16 * extract_bits(at, 21, 8)), object_bytes(dual), uvm);
      done += huge_page;
      continue;
    }
    std::vector<std::uint64_t> entries;
    const std::uint64_t end = std::min(size, align_up(at + 1, huge_page) - address);
    for (; done < end; done += page_size) entries.push_back(entry_for(done));
    board_.memory.write(table(last_level, at) + (8 * extract_bits(at, 12, 9)), std::as_bytes(std::span(entries)), uvm);
  }
  mmu_.invalidate(root());
}

void PageTables::map(std::uint64_t address, std::uint64_t size, Physical start, bool is_cached, bool is_read_only) {
  std::uint64_t flags = NV_MMU_VER2_PTE_VALID.make64(1);
  if (start.aperture == Aperture::host)
    flags |= NV_MMU_VER2_PTE_APERTURE.make64(NV_MMU_VER2_PTE_APERTURE_SYSTEM_COHERENT_MEMORY);
  if (board_.model.has_fsp()) {
    flags |= NV_MMU_VER3_PTE_PCF.make64((is_cached ? 0 : NV_MMU_VER3_PTE_PCF_REGULAR_RW_ATOMIC_UNCACHED_ACE) |
                                        (is_read_only ? NV_MMU_VER3_PTE_PCF_REGULAR_RO_ATOMIC_CACHED_ACE : 0));
  } else {
    flags |= NV_MMU_VER2_PTE_VOL.make64(!is_cached) | NV_MMU_VER2_PTE_READ_ONLY.make64(is_read_only);
  }
  write_entries(address, size, start, flags);
}

void PageTables::unmap(std::uint64_t address, std::uint64_t size, Physical start) {
  write_entries(address, size, start, std::nullopt);
}

} // namespace baregpu::mock::nvk
