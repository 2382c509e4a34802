#pragma once

#include "drivers/am/chip.hpp"
#include "drivers/mm/address_space.hpp"

namespace baregpu::am {

/// AMD's four levels of 512 entries, with pages of 4 KiB, 2 MiB and 1 GiB.
class PageTables final : public mm::PageTableFormat {
public:
  /// `vram_base` is the physical address of the start of VRAM.
  PageTables(Generation generation, std::uint64_t vram_base);

  bool can_address(std::uint64_t physical_address) const;

  std::span<const mm::Level> levels() const override;
  mm::Entry table_entry(std::size_t level, mm::VramAddress table) const override;
  mm::Entry page_entry(std::size_t level, const mm::Page& page) const override;
  mm::Entry empty_entry(std::size_t level) const override;

  struct Flags;

private:
  const Flags& flags_;
  std::uint64_t vram_base_;
};

} // namespace baregpu::am
