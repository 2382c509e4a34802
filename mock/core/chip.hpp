#pragma once

#include "mock/core/card.hpp"

namespace baregpu::mock {

/// One kind of mock GPU.
struct Chip {
  std::string_view name;    ///< "gfx1100"
  std::string_view product; ///< "AMD Radeon RX 7900 XTX"
  /// The files that the card needs to know, as paths in a linux-firmware tree.
  std::vector<std::string> firmware_files;
  /// Besides "cold" and generic_faults().
  std::vector<Scenario> start_states;
  std::vector<Scenario> faults;
  /// Builds every file that a driver needs, in the real container formats.
  std::function<FirmwareFiles()> build_stand_in_firmware;
  std::function<std::unique_ptr<Card>(CardSetup)> make_card;
};

} // namespace baregpu::mock
