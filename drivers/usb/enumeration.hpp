#pragma once

#include "drivers/bus/pci_function.hpp"
#include "drivers/usb/controller.hpp"

namespace baregpu::usb {

struct Bar {
  bus::BarInfo info;
  Space space = Space::registers;
};

struct Endpoint {
  unsigned bus = 0;
  std::array<Bar, 6> bars;
};

/// Does for the one chain of switch ports behind the bridge what an operating system would: numbers the buses, opens
/// the windows, and gives the card's BARs their largest sizes and their addresses. Bus mastering is left to the driver.
Endpoint enumerate(Controller& controller, Clock& clock);

} // namespace baregpu::usb
