#pragma once

#include "drivers/bus/pci_function.hpp"

namespace baregpu::fuzz {

/// Makes each kind of call on a function whose answers come from an input, and checks what its interface promises.
/// As a driver may, it goes on after an error, and throws the first at the end.
void exercise(bus::PciFunction& function);

} // namespace baregpu::fuzz
