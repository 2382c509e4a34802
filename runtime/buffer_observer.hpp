#pragma once

#include "mock/core/card.hpp"

#include <baregpu/device.hpp>

namespace baregpu::runtime {

/// Tells a mock in this process of the device's buffers and kernels, which the bus does not show.
void share_buffers(const Device& device, mock::Card& card);

} // namespace baregpu::runtime
