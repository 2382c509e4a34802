#include "base/fail.hpp"
#include "drivers/usb/usb.hpp"

namespace baregpu::usb {

std::vector<FoundBridge> find_bridges() {
  fail(ErrorKind::unsupported, "this build has no USB: install libusb-1.0-0-dev and build with -Dusb=enabled");
}

} // namespace baregpu::usb
