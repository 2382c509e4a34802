#pragma once

#include "drivers/am/card.hpp"

namespace baregpu::am {

/// The GPU addresses that the page tables cover. They lie well clear of the VRAM aperture.
inline constexpr mm::GpuAddress first_mapped_address{0x2000'0000'0000};
inline constexpr mm::GpuAddress last_mapped_address{0x7fff'ffff'ffff};

struct HubSetup {
  /// Physical addresses in VRAM.
  std::uint64_t root_table = 0;
  std::uint64_t default_page = 0;
  /// Where faulting accesses go instead.
  std::uint64_t dummy_page = 0;
  bool dummy_page_is_host = false;
};

/// What a hub latches about the first fault.
struct HubFault {
  mm::GpuAddress page;
  std::uint32_t status = 0;
  std::uint32_t client = 0;
  bool write = false;
};

/// One instance of a memory hub: the MMU of the graphics core (GC) or that of everything else (MM).
/// All work runs in address space 0.
class Hub {
public:
  enum class Kind { gc, mm };
  Hub(Link& link, const Registers& registers, Kind kind, Generation generation);

  void start(const Card& card, const HubSetup& setup) const;
  void invalidate_tlb() const;
  /// Returns the latched fault, if there is one, and makes room for the next.
  std::optional<HubFault> take_fault() const;

  struct Layout;

private:
  void set_apertures(const Card& card, const HubSetup& setup) const;
  void enable_caches(const HubSetup& setup) const;
  void enable_context(const HubSetup& setup) const;

  Link& link_;
  const Registers& registers_;
  const Layout& layout_;
};

} // namespace baregpu::am
