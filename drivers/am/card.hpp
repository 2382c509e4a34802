#pragma once

#include "drivers/am/chip.hpp"
#include "drivers/am/registers.hpp"
#include "drivers/mm/address.hpp"

namespace baregpu::fw {
struct Discovery;
}

namespace baregpu::am {

/// The shader array of one compute die, before any of it is fused off.
struct ShaderLayout {
  std::uint32_t engines = 0;
  std::uint32_t compute_units = 0;
  std::uint32_t scratch_slots_per_unit = 0;
  std::uint32_t waves_per_unit = 0;
};

/// Cards that XGMI links join into one physical address space.
struct Hive {
  std::uint32_t size = 1;
  std::uint32_t node = 0;
  std::uint64_t segment_size = 0;
};

/// A card that has been identified but not changed: its blocks' registers and where its memory lies.
/// Harvested instances, which can be fatal to touch, are not here.
class Card : Pinned {
public:
  explicit Card(bus::PciFunction& function);

  Link link;
  bus::Window vram;
  bus::Window doorbells;
  std::uint64_t vram_size = 0;

  const Chip& chip() const { return *chip_; }
  const ShaderLayout& shaders() const { return shaders_; }
  const Hive& hive() const { return hive_; }

  const Registers& nbio() const { return nbio_.front(); }
  const Registers& mp0() const { return mp0_.front(); }
  const Registers& mp1() const { return mp1_.front(); }
  const Registers& osssys() const { return osssys_.front(); }
  /// One for each compute die.
  std::span<const Registers> gc() const { return gc_; }
  /// One for each I/O die.
  std::span<const Registers> mmhub() const { return mmhub_; }
  /// One for each engine where SDMA is a block of its own; empty where it is part of the graphics core.
  std::span<const Registers> sdma() const { return sdma_; }
  IpVersion sdma_version() const { return sdma_version_; }
  std::uint32_t sdma_engine_count() const { return sdma_engine_count_; }

  /// The range of GPU addresses that reaches VRAM without page tables, on all cards of a hive.
  std::uint64_t aperture_start() const { return aperture_start_; }
  std::uint64_t aperture_last() const { return aperture_last_; }
  /// VRAM as firmware and the interrupt handler address it.
  std::uint64_t aperture_address(mm::VramAddress address) const;
  /// VRAM as page tables address it.
  std::uint64_t physical_address(mm::VramAddress address) const;

  /// Reads whole dwords of any VRAM, through the index and data registers where the BAR does not reach.
  void read_vram(mm::VramAddress address, MutableBytes out);
  fw::Discovery read_discovery();

private:
  void find_blocks(const fw::Discovery& discovery);
  void find_memory();

  const Chip* chip_ = nullptr;
  ShaderLayout shaders_;
  Hive hive_;
  std::vector<Registers> nbio_;
  std::vector<Registers> mp0_;
  std::vector<Registers> mp1_;
  std::vector<Registers> osssys_;
  std::vector<Registers> gc_;
  std::vector<Registers> mmhub_;
  std::vector<Registers> sdma_;
  IpVersion sdma_version_;
  std::uint32_t sdma_engine_count_ = 0;
  std::uint64_t aperture_start_ = 0;
  std::uint64_t aperture_last_ = 0;
  std::uint64_t physical_base_ = 0;
};

/// On chips with several I/O dies.
inline constexpr std::uint32_t sdma_engines_per_die = 4;

} // namespace baregpu::am
