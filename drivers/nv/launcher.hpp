#pragma once

#include "drivers/nv/boot_data.hpp"

namespace baregpu::nv {

/// One way of getting GSP's image verified, protected and running. Making one stages everything and starts nothing.
class Launcher : Pinned {
public:
  virtual ~Launcher() = default;
  /// Ends with GSP's core running and WPR2 up.
  virtual void launch(const bus::StageObserver& observer) = 0;
  /// For a GSP that has suspended itself. Ends with WPR2 down.
  virtual void take_down() = 0;
};

/// Ampere and Ada: the host runs FWSEC and the booter on the falcons.
std::unique_ptr<Launcher> make_falcon_launcher(const Card& card, const fw::GspFirmware& firmware, const BootData& data);
/// Hopper and Blackwell: FSP does it, when asked.
std::unique_ptr<Launcher> make_fsp_launcher(const Card& card, const Chip& chip, const fw::GspFirmware& firmware,
                                            const BootData& data);

} // namespace baregpu::nv
