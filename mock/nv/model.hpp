#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace baregpu::hw::nv {}

namespace baregpu::mock::nv {

// NVIDIA's names carry their own prefixes.
using namespace hw::nv;

enum class Generation { ampere, ada, hopper, blackwell };

/// What tells one chip from another.
struct Model {
  std::string_view name;
  std::string_view product;
  Generation generation;
  std::uint16_t pci_device;
  std::uint32_t chip_id; ///< Architecture and implementation, such as 0x172.
  std::uint32_t vram_mib;
  std::string_view signature_section;

  std::uint32_t compute_class;
  std::uint32_t copy_class;

  unsigned compute_capability; ///< 86 for sm_86.
  std::uint32_t sm_version;    ///< As the resource manager numbers it.
  std::uint32_t gpcs;          ///< Of the whole die; a product has fewer TPCs than `gpcs` * `tpcs_per_gpc`.
  std::uint32_t tpcs_per_gpc;
  std::uint32_t tpcs;
  std::uint32_t warps_per_sm;
  std::uint32_t shared_kib_per_sm;

  /// Hopper and Blackwell boot through FSP, and have the third page-table format.
  bool has_fsp() const { return generation >= Generation::hopper; }
  /// An H100's register BAR is a 64-bit one, which moves the others up.
  unsigned vram_bar() const { return generation == Generation::hopper ? 2 : 1; }
  unsigned instance_bar() const { return vram_bar() + 2; }
  std::uint64_t vram_size() const { return std::uint64_t{vram_mib} << 20; }
  /// "nvidia/ga102/gsp/booter_load-570.144.bin" for "booter_load".
  std::string firmware_path(std::string_view file) const;
};

inline constexpr std::string_view firmware_version = "570.144";
inline constexpr std::uint32_t sms_per_tpc = 2;

std::span<const Model> models();

} // namespace baregpu::mock::nv
