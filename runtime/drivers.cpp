#include "runtime/drivers.hpp"

#include "base/fail.hpp"
#include "drivers/am/boot.hpp"
#include "drivers/nv/boot.hpp"

#include <linux/pci_regs.h>

namespace baregpu::runtime {
namespace {

struct Driver {
  std::uint32_t vendor;
  decltype(&boot_driver) boot;
};

const std::vector<Driver> drivers{
    {nvidia_vendor, nv::boot},
    {amd_vendor, am::boot},
};

} // namespace

std::unique_ptr<hcq::Backend> boot_driver(std::unique_ptr<bus::PciFunction> function, const fw::Source& firmware,
                                          const bus::StageObserver& observer) {
  const std::uint32_t vendor = function->read_config(PCI_VENDOR_ID, 2);
  if (vendor == 0xffff) {
    fail(ErrorKind::device_lost, "{}: enumeration: the link is down: config space reads as all ones", function->name());
  }
  for (const Driver& driver : drivers) {
    if (driver.vendor == vendor) return driver.boot(std::move(function), firmware, observer);
  }
  fail(ErrorKind::unreachable, "{} is not an AMD or NVIDIA GPU: its vendor is {:04x}", function->name(), vendor);
}

} // namespace baregpu::runtime
