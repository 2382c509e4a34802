#include "drivers/usb/usb.hpp"
#include "fw/download.hpp"
#include "tests/support/support.hpp"

using namespace baregpu;

TEST_CASE("a build without libusb says how to get it") {
  test::check_error(ErrorKind::unsupported, "-Dusb=enabled", [] { usb::find_bridges(); });
}

TEST_CASE("a build without libcurl says how to get it") {
  test::check_error(ErrorKind::unsupported, "-Dcurl=enabled", [] { fw::download("", 1, [](std::uint64_t) {}); });
}
