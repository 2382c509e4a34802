#pragma once

#include "drivers/pci/remote_function.hpp"
#include "mock/core/card.hpp"

#include <baregpu/device.hpp>

namespace baregpu::runtime {

/// Tells a mock in this process of the device's buffers and kernels, which the bus does not show.
void share_buffers(const Device& device, mock::Card& card);
/// The same for a mock that another process serves. The device's driver must be the one that holds `server`.
void share_buffers(const Device& device, pci::RemoteFunction& server);

} // namespace baregpu::runtime
