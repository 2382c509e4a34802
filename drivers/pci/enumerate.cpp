#include "drivers/pci/enumerate.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>

extern "C" {
#include <pci/pci.h>
}

namespace baregpu::pci {
namespace {

std::string format_message(const char* format, std::va_list arguments) {
  std::array<char, 512> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  return text.data();
}

// libpci's own handler would end the process. This one unwinds through it.
[[gnu::noreturn]] void throw_libpci_error(char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  const std::string message = format_message(format, arguments);
  va_end(arguments);
  fail(ErrorKind::io, "cannot list the PCI devices: {}", message);
}

void log_libpci_warning(char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  log(LogLevel::info, "libpci: {}", format_message(format, arguments));
  va_end(arguments);
}

} // namespace

std::vector<FoundGpu> enumerate_gpus() {
  std::string folder = system_path("/sys/bus/pci");
  if (!file_exists(folder + "/devices")) return {};

  const std::unique_ptr<pci_access, void (*)(pci_access*)> access(::pci_alloc(), ::pci_cleanup);
  access->method = PCI_ACCESS_SYS_BUS_PCI;
  access->error = throw_libpci_error;
  access->warning = log_libpci_warning;
  std::string parameter = "sysfs.path";
  ::pci_set_param(access.get(), parameter.data(), folder.data());
  ::pci_init(access.get());
  ::pci_scan_bus(access.get());

  std::vector<FoundGpu> gpus;
  for (pci_dev* each = access->devices; each != nullptr; each = each->next) {
    ::pci_fill_info(each, PCI_FILL_IDENT | PCI_FILL_CLASS);
    constexpr unsigned accelerator = 0x12;
    if (each->device_class >> 8 != PCI_BASE_CLASS_DISPLAY && each->device_class >> 8 != accelerator) continue;
    std::array<char, 256> name{};
    const char* product =
        ::pci_lookup_name(access.get(), name.data(), name.size(), PCI_LOOKUP_DEVICE, each->vendor_id, each->device_id);
    gpus.push_back({
        .function =
            SysfsFunction(fmt::format("{:04x}:{:02x}:{:02x}.{}", each->domain, each->bus, each->dev, each->func)),
        .vendor = each->vendor_id,
        .device = each->device_id,
        .product = product != nullptr ? product : "",
        .known = find_known_gpu(each->vendor_id, each->device_id, each->device_class << 8),
    });
  }
  std::ranges::sort(gpus, {}, [](const FoundGpu& gpu) { return gpu.function.address(); });
  return gpus;
}

const KnownGpu* find_known_gpu(const SysfsFunction& function) {
  return find_known_gpu(function.number("vendor"), function.number("device"), function.number("class"));
}

const KnownGpu& require_known_gpu(const SysfsFunction& function, ErrorKind refusal) {
  const KnownGpu* known = find_known_gpu(function);
  if (known == nullptr) {
    fail(refusal, "{} is not a supported GPU: it is {:04x}:{:04x}, of class {:06x}", function.address(),
         function.number("vendor"), function.number("device"), function.number("class"));
  }
  return *known;
}

} // namespace baregpu::pci
