#pragma once

#include "drivers/bus/pci_function.hpp"
#include "fw/source.hpp"
#include "hcq/backend.hpp"

namespace baregpu::runtime {

inline constexpr std::uint32_t amd_vendor = 0x1002;
inline constexpr std::uint32_t nvidia_vendor = 0x10de;

/// Boots a card with its vendor's driver.
std::unique_ptr<hcq::Backend> boot_driver(std::unique_ptr<bus::PciFunction> function, const fw::Source& firmware,
                                          const bus::StageObserver& observer);

} // namespace baregpu::runtime
