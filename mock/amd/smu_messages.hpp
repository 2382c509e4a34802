#pragma once

#include "mock/amd/spec.hpp"

namespace baregpu::mock::amd {

/// What a message does. Its number depends on the SMU's version.
enum class SmuAction {
  test,
  get_version,
  get_interface_version,
  get_metrics_version,
  accept,
  enable_features,
  disable_features,
  get_features,
  set_table_high,
  set_table_low,
  read_table,
  read_metrics,
  set_minimum,
  set_maximum,
  set_graphics_minimum,
  set_graphics_maximum,
  get_minimum,
  get_maximum,
  get_graphics_minimum,
  get_graphics_maximum,
  get_level,
  set_power_limit,
  get_power_limit,
  allow_gfxoff,
  disallow_gfxoff,
  get_error_count,
  reset_chip,
  reset_by_mode,
  reset_sdma,
};

struct SmuMessage {
  std::uint32_t id;
  std::string_view name;
  SmuAction action;
};

enum class SmuClock { graphics, soc, memory, fabric };

/// What the metrics table shows.
struct SmuReadings {
  std::array<std::uint32_t, 4> megahertz{}; ///< By SmuClock.
  std::uint32_t busy_percent = 0;
  std::uint32_t watts = 0;
  std::uint32_t watts_limit = 0;
  std::uint32_t celsius = 0;
  std::uint32_t count = 0;
};

/// One version of the SMU's interface.
struct SmuInterface {
  std::span<const SmuMessage> messages;
  /// The PPCLK number of each SmuClock, if messages can name it.
  std::array<std::optional<std::uint32_t>, 4> clock_ids;
  std::uint32_t version = 0;
  std::uint32_t metrics_table = 0;
  /// The byte address of MP1_FIRMWARE_FLAGS.
  std::uint32_t flags_address = 0;
  Bytes (*build_metrics)(const SmuReadings&) = nullptr;
};

SmuInterface smu_interface(IpVersion version);

} // namespace baregpu::mock::amd
