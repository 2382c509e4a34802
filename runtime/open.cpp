#include "drivers/am/boot.hpp"
#include "runtime/buffer_observer.hpp"
#include "runtime/drivers.hpp"
#include "runtime/target.hpp"

#include <linux/pci_regs.h>

namespace baregpu {
namespace {

struct Member {
  std::size_t index;
  std::shared_ptr<runtime::Target> target;
  std::unique_ptr<bus::PciFunction> function;
};

/// AMD cards of one kind may form a hive, which can only be reset as a whole.
void boot_together(std::vector<Member>& members, std::vector<std::optional<Device>>& devices) {
  std::vector<std::unique_ptr<bus::PciFunction>> functions;
  for (Member& member : members) functions.push_back(std::move(member.function));
  auto backends = am::boot_all(std::move(functions), members.front().target->firmware(), {});
  for (std::size_t at = 0; at < members.size(); ++at) {
    const auto target = members[at].target;
    const Device device = hcq::make_device(std::move(backends[at]), [target] { target->require_no_violation(); });
    if (target->card() != nullptr) runtime::share_buffers(device, *target->card());
    devices[members[at].index] = device;
  }
}

} // namespace

Device open_device(std::string_view name, const OpenOptions& options) {
  return runtime::Target::find(name, options)->boot();
}

std::vector<Device> open_devices(std::span<const std::string> names, const OpenOptions& options) {
  const auto host = std::make_shared<mock::Host>();
  std::vector<std::optional<Device>> booted(names.size());
  std::map<std::uint32_t, std::vector<Member>> amd_cards;
  for (std::size_t index = 0; index < names.size(); ++index) {
    const auto target = runtime::Target::find(names[index], options, host);
    if (!target->name().starts_with("pci:") && !target->name().starts_with("mock:")) {
      booted[index] = target->boot();
      continue;
    }
    auto function = target->open_function();
    if (const std::uint32_t identity = function->read_config(PCI_VENDOR_ID, 4);
        (identity & 0xffff) == runtime::amd_vendor) {
      amd_cards[identity].push_back({index, target, std::move(function)});
    } else {
      booted[index] = target->boot(std::move(function));
    }
  }
  for (auto& [identity, members] : amd_cards) boot_together(members, booted);

  std::vector<Device> devices;
  for (const auto& device : booted) devices.push_back(*device);
  return devices;
}

} // namespace baregpu
