#pragma once

#include <cstdint>
#include <string_view>

namespace baregpu::pci {

/// What must be known of a card before it is opened. The drivers identify the chip by its own registers.
struct KnownGpu {
  std::uint16_t vendor;
  std::uint16_t first_device;
  std::uint16_t last_device;
  std::string_view chip;
  /// False if a function-level or bus reset can leave the card dead until the host restarts.
  bool survives_generic_reset = true;
};

/// Null unless the function is a GPU that a driver here supports.
const KnownGpu* find_known_gpu(std::uint16_t vendor, std::uint16_t device, std::uint32_t class_code);

} // namespace baregpu::pci
