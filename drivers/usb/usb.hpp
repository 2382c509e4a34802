#pragma once

#include "drivers/bus/pci_function.hpp"
#include "drivers/bus/usb_device.hpp"

/// Cards behind an ASM2464PD bridge from USB 3 to PCI Express.
namespace baregpu::usb {

struct FoundBridge {
  std::unique_ptr<bus::UsbDevice> device;
  std::string port; ///< As the kernel names it: "2-1.3".
};

/// Through libusb, in the order of their ports. Those with stock firmware come last. None is opened.
std::vector<FoundBridge> find_bridges();

/// "5 Gbit/s (USB 3)".
std::string describe_speed(const bus::UsbIdentity& identity);

/// Brings the link up, and enumerates the bus behind it. ErrorKind::unreachable comes with a remedy.
std::unique_ptr<bus::PciFunction> open_card(std::unique_ptr<bus::UsbDevice> bridge, const std::string& name);

} // namespace baregpu::usb
