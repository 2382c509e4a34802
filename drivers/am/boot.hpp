#pragma once

#include "drivers/bus/pci_function.hpp"
#include "hcq/backend.hpp"

namespace baregpu::fw {
class Source;
}

/// The driver for AMD GPUs.
namespace baregpu::am {

/// Takes over a card in whatever state it was left, and starts its queues. Every firmware file is read and checked
/// before any is sent. `firmware` and `observer` are used only during the call; the observer may be empty.
std::unique_ptr<hcq::Backend> boot(std::unique_ptr<bus::PciFunction> function, const fw::Source& firmware,
                                   const bus::StageObserver& observer);

/// Boots several cards. Those that XGMI joins into a hive can be reset only together, so give all of them.
std::vector<std::unique_ptr<hcq::Backend>> boot_all(std::vector<std::unique_ptr<bus::PciFunction>> functions,
                                                    const fw::Source& firmware, const bus::StageObserver& observer);

} // namespace baregpu::am
