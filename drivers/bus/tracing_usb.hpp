#pragma once

#include "drivers/bus/trace.hpp"
#include "drivers/bus/usb_device.hpp"

namespace baregpu::bus {

/// Passes every call on, and tells `sink` of each transfer once it has been waited for. Times count from `start`.
std::unique_ptr<UsbDevice> trace_usb(std::unique_ptr<UsbDevice> inner, TraceSink sink, Duration start);

} // namespace baregpu::bus
