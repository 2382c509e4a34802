#pragma once

#include "base/function_ref.hpp"
#include "drivers/bus/pci_function.hpp"

#include <baregpu/device.hpp>

#include <optional>

namespace baregpu::workbench {

/// ErrorKind::usage, with all the known ones, unless some chip's boot has this stage.
void require_known_stage(std::string_view stage);

/// Runs `boot` until `stage` has finished and calls `at_stop`. Then the driver lets go of the card as it would after a
/// failure, so that the next boot works. Gives the device instead if `stage` is the last.
///
/// A boot that passes over the stage stops after the next. One that cannot have it is ErrorKind::usage.
std::optional<Device> boot_until(std::string_view stage, FunctionRef<Device(const bus::StageObserver&)> boot,
                                 const bus::StageObserver& observer, FunctionRef<void(std::string_view stage)> at_stop);

} // namespace baregpu::workbench
