#pragma once

#include "drivers/mm/address.hpp"
#include "drivers/nv/gsp.hpp"
#include "drivers/nv/resources.hpp"

namespace baregpu::nv {

/// What GSP says about the card once it runs.
struct Inventory {
  Gpu gpu;
  /// The VRAM that firmware leaves to the driver.
  mm::VramAddress vram_start;
  mm::VramAddress vram_end;
  std::uint32_t graphics_runlist = 0;
  std::uint32_t method_buffer_size = 0;
  /// An NV2080_CTRL_INTERNAL_STATIC_GR_GET_CONTEXT_BUFFERS_INFO_PARAMS.
  Bytes context_buffers;
};

Inventory take_inventory(Gsp& gsp, const Chip& chip, std::uint64_t vram_bytes);

} // namespace baregpu::nv
