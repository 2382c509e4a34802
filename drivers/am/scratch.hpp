#pragma once

#include "drivers/am/card.hpp"

#include <baregpu/device.hpp>

namespace baregpu::am {

/// The memory behind kernels' private variables and spilled registers: one slot for each wave that may run at a time.
/// The kernels that need it share it, and it is freed with the last of them.
struct Scratch {
  /// Replacing it is safe with work in flight, since HCQ frees a buffer only after the work submitted so far.
  Buffer memory;
  std::uint32_t wave_bytes = 0;
  std::uint64_t die_bytes = 0;
  std::uint32_t ring_size = 0; ///< COMPUTE_TMPRING_SIZE
};

/// Allocates slots of at least `wave_bytes`. Large slots are fewer, which limits how many waves run at a time.
Scratch allocate_scratch(const Card& card, const Device& device, std::uint64_t wave_bytes);

} // namespace baregpu::am
