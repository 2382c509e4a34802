#pragma once

#include "fw/formats.hpp"
#include "hw/amd_registers.hpp"

#include <optional>

namespace baregpu::fw {

/// One instance of a hardware block.
struct IpBlock {
  std::uint16_t hardware_id = 0; ///< *_HWID of hw/amd/discovery.hpp
  std::uint8_t instance = 0;
  std::uint16_t die = 0;
  hw::amd::IpVersion version;
  std::uint8_t variant = 0;
  std::uint8_t sub_revision = 0;
  bool harvested = false;           ///< Fused off: its registers must not be touched.
  std::vector<std::uint32_t> bases; ///< Dword addresses, by base index. Of a 64-bit base, the low 30 bits.
};

/// The shape of one compute die, before harvesting.
struct GcInfo {
  std::uint32_t shader_engines = 0;
  std::uint32_t arrays_per_engine = 0;
  std::uint32_t compute_units_per_array = 0;
  std::uint32_t wave_size = 0;
  std::uint32_t max_waves_per_simd = 0;
  std::uint32_t max_scratch_slots_per_cu = 0;
  std::uint32_t lds_kib = 0;
};

struct Discovery {
  std::uint32_t version = 0;   ///< Of the IP table.
  std::vector<IpBlock> blocks; ///< In the table's order, harvested ones included.
  std::optional<GcInfo> gc;
  std::vector<Part> tables;

  /// The instances that are not harvested, by rising instance number.
  std::vector<IpBlock> instances(std::uint16_t hardware_id) const;
};

/// Checks signatures, checksums and bounds; `bytes` may run on past the table. Damage is ErrorKind::bad_input.
Discovery parse_amd_discovery(ByteView bytes);

bool is_amd_discovery(ByteView bytes);
Description describe_amd_discovery(ByteView bytes);

} // namespace baregpu::fw
