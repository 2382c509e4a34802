#pragma once

#include "fuzz/device/record.hpp"

#include <baregpu/device.hpp>

namespace baregpu::fuzz {

/// What a boot target does with a device that has booted. A Record gives each its sizes and variants.
enum class Work : std::uint8_t { transfer, copy, launch, fault, hang, flood, exhaust, inspect };
inline constexpr std::size_t work_count = static_cast<std::size_t>(Work::inspect) + 1;

/// False if data came back wrong. Any Error may end it, and leave the device in need of recovery.
bool perform(Work work, const Record& details, const Device& device);

/// Moves data both ways between two devices. False if it arrived wrong.
bool exchange(const Record& details, const Device& first, const Device& second);

} // namespace baregpu::fuzz
