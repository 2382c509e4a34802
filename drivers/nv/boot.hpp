#pragma once

#include "drivers/bus/pci_function.hpp"
#include "hcq/backend.hpp"

namespace baregpu::fw {
class Source;
}

/// The driver for NVIDIA GPUs.
namespace baregpu::nv {

/// Takes over a card in whatever state it was left, boots GSP and starts the queues. Every firmware file is read and
/// checked before the card is changed. `firmware` and `observer` are used only during the call; the observer may be
/// empty.
std::unique_ptr<hcq::Backend> boot(std::unique_ptr<bus::PciFunction> function, const fw::Source& firmware,
                                   const bus::StageObserver& observer);

} // namespace baregpu::nv
