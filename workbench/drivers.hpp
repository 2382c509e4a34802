#pragma once

namespace baregpu {
class Device;
}
namespace baregpu::am {
class Gpu;
}
namespace baregpu::nv {
class Resources;
}

namespace baregpu::workbench {

/// The driver behind a device. Null unless it is that vendor's, and has booted the card itself.
am::Gpu* amd_driver(const Device& device);
nv::Resources* nvidia_driver(const Device& device);

} // namespace baregpu::workbench
