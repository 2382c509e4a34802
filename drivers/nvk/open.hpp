#pragma once

#include "drivers/bus/kernel_driver.hpp"
#include "drivers/bus/pci_function.hpp"
#include "hcq/backend.hpp"

/// The NVIDIA driver's queues and kernels on a card that NVIDIA's kernel driver owns.
namespace baregpu::nvk {

/// This machine's /dev.
std::unique_ptr<bus::KernelDriver> system_kernel_driver();

/// Opens the kernel driver's card number `index`, as an ordinary client: nothing is reset, and no setting changes.
/// A missing node, a refused permission and an unknown version are ErrorKind::unreachable. The observer may be empty.
std::unique_ptr<hcq::Backend> open(std::unique_ptr<bus::KernelDriver> driver, std::uint32_t index,
                                   const bus::StageObserver& observer);

} // namespace baregpu::nvk
