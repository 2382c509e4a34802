#pragma once

#include "base/bytes.hpp"
#include "hw/amd_registers.hpp"
#include "mock/amdgcn/emulator.hpp"
#include "mock/core/options.hpp"

namespace baregpu::mock::amd {

using hw::amd::Block;
using hw::amd::IpVersion;

/// How a generation lays out its page-table entries, where that differs.
struct EntryFormat {
  std::uint64_t directory_is_page = 0;
  std::uint64_t required_in_page = 0; ///< At the last level.
  std::uint64_t translate_further = 0;
  hw::Bits memory_type;
  hw::Bits block_fragment;
};

/// What clears waves that outlive a queue reset.
enum class DeepReset { soft_reset, pipe_reset };

/// All that a family of chips has in common.
struct Generation {
  /// RDNA has RS64 command processors that the RLC starts, with SDMA inside the graphics block.
  /// CDNA has several dies, and its SMU firmware is on the board.
  bool is_rdna = true;
  EntryFormat entries;
  DeepReset deep_reset = DeepReset::soft_reset;
  unsigned graphics_pipes = 2;
  unsigned compute_pipes = 4;
  unsigned queues_per_pipe = 4;
  unsigned scratch_granule = 256;
  bool has_boot_time_tmr = false;
  bool needs_graphics_firmware = false; ///< The RLC's autoload wants PFP and ME even for compute.
  bool has_long_copy_packet = false;    ///< CPV adds a word to an SDMA copy.
  std::string_view psp_prefix;
  std::string_view doorbell_prefix;
  std::string_view fault_status_suffix;
  std::string_view sdma_processor;
};

struct Versions {
  IpVersion gc, sdma, mmhub, nbio, mp, hdp, osssys, smuio;
};

struct Spec {
  std::string_view name;
  std::string_view product;
  std::uint16_t device_id = 0;
  std::uint8_t revision = 0;
  /// The board that takes `_kicker` firmware, if there is one.
  std::uint16_t kicker_device_id = 0;
  std::uint8_t kicker_revision = 0;
  /// The revision that takes the RLC firmware named `rlc_1`, if there is one.
  std::uint8_t second_rlc_revision = 0;
  Generation generation;
  amdgcn::Isa isa = amdgcn::Isa::rdna3;
  Versions versions;
  std::uint64_t vram_size = 0;
  unsigned compute_dies = 1;
  unsigned io_dies = 1;
  unsigned sdma_engines = 2;
  unsigned shader_engines = 0;
  unsigned arrays_per_engine = 2;
  unsigned units_per_array = 0;
  unsigned lds_kib = 64;
  unsigned power_limit_watts = 0;
};

std::span<const Spec> specs();

/// One entry of the discovery table.
struct Instance {
  Block block;
  std::uint16_t hardware_id = 0;
  unsigned number = 0;
  IpVersion version;
  std::vector<std::uint32_t> bases;
  bool harvested = false;
};

/// With `half_harvested`, a chip of several dies has only the first half of them.
std::vector<Instance> list_instances(const Spec& spec, bool half_harvested);

/// The table that the on-board firmware leaves near the top of VRAM.
Bytes build_discovery_table(const Spec& spec, const std::vector<Instance>& instances);

} // namespace baregpu::mock::amd
