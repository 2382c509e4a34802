#pragma once

#include <baregpu/device.hpp>

#include <optional>

namespace baregpu {

struct OpenOptions {
  /// A linux-firmware tree, which is then the only place searched. Without it a card uses the system's firmware,
  /// and a mock uses stand-in firmware.
  std::optional<std::string> firmware_directory;
};

/// Opens and boots a device by name, such as "cpu", "pci:0000:03:00.0" or "mock:gfx1100,seed=7".
/// An empty name means BAREGPU_DEVICE, or else "cpu". Closing a mock that saw a violation is ErrorKind::check_failed.
Device open_device(std::string_view name = {}, const OpenOptions& options = {});

/// Opens devices that are to work together. Mocks among them share one machine, so they can reach each other's memory.
std::vector<Device> open_devices(std::span<const std::string> names, const OpenOptions& options = {});

} // namespace baregpu
