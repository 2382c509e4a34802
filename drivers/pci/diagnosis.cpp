#include "drivers/pci/diagnosis.hpp"

#include "base/bits.hpp"
#include "base/text.hpp"
#include "drivers/pci/linux_function.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace baregpu::pci {
namespace {

constexpr std::uint16_t nvidia_vendor = 0x10de;
using Problems = std::vector<Problem>;

void check_iommu(const SysfsFunction& card, Problems& problems) {
  if (!card.iommu_group()) {
    problems.push_back(
        {"iommu-off", true, "no IOMMU covers the card",
         fmt::format("turn on VT-d or AMD-Vi in the firmware, and boot Intel machines with intel_iommu=on; "
                     "or as root use `baregpu bind {0} --sysfs` and --device pci:{0},via=sysfs",
                     card.address())});
    return;
  }
  for (const SysfsFunction& other : card.group_blockers()) {
    problems.push_back({"shared-group", true,
                        fmt::format("IOMMU group {} also holds {}, which {} drives", *card.iommu_group(),
                                    other.address(), other.driver()),
                        "move the card to a slot on the processor's own lanes, or turn on ACS in the firmware"});
  }
  if (!file_exists(system_path("/sys/bus/pci/drivers/vfio-pci"))) {
    problems.push_back({"no-vfio", true, "the vfio-pci driver is not loaded", "sudo modprobe vfio-pci"});
  }
}

void check_driver(const SysfsFunction& card, Problems& problems) {
  const std::string bind = "sudo baregpu bind " + card.address();
  if (const auto holder = Ownership::holder(card)) {
    problems.push_back({"held", true, "the card is held by " + *holder, "wait for that process, or end it"});
  }
  if (!card.iommu_group()) return;
  if (const std::string driver = card.driver(); driver != "vfio-pci") {
    const bool is_display = card.number("boot_vga") != 0;
    problems.push_back({"not-bound", true,
                        fmt::format("the card has {}{}", driver.empty() ? "no driver" : "the driver " + driver,
                                    is_display ? ", and is the boot display" : ""),
                        is_display ? "leave the desktop, then " + bind + " --force" : bind});
    return;
  }
  for (const SysfsFunction& sibling : card.siblings()) {
    if (sibling.allows_vfio() || sibling.iommu_group() != card.iommu_group()) continue;
    problems.push_back(
        {"sibling-bound", true, fmt::format("{} still drives {}", sibling.driver(), sibling.address()), bind});
  }
  const std::string group = system_path("/dev/vfio/" + *card.iommu_group());
  if (::access(group.c_str(), R_OK | W_OK) != 0) {
    problems.push_back(
        {"no-access", true, "this user cannot open " + group, fmt::format("{} --user {}", bind, ::getuid())});
  }
}

void check_locked_memory(const KnownGpu& gpu, Problems& problems) {
  // GSP's image, of 63 MB, is read from host memory.
  const std::uint64_t needed = gpu.vendor == nvidia_vendor ? 128_MiB : 8_MiB;
  const std::uint64_t limit = lockable_memory();
  if (limit >= 256_MiB) return;
  problems.push_back({"locked-memory", limit < needed,
                      fmt::format("this user may lock {} for DMA; a boot needs {}, and host buffers need more",
                                  format_size(limit), format_size(needed)),
                      "add the line 'USER - memlock unlimited' to /etc/security/limits.conf, and log in again"});
}

void check_bars(const SysfsFunction& card, Problems& problems) {
  // VRAM is behind the largest.
  unsigned index = 0;
  bool lacks_address = false;
  for (unsigned each = 0; each < 6; ++each) {
    if (card.bar(each).size > card.bar(index).size) index = each;
    lacks_address |= card.bar(each).size != 0 && card.bar(each).address.value == 0;
  }
  const bus::BarInfo bar = card.bar(index);
  if (lacks_address || bar.size == 0) {
    problems.push_back({"bar-unassigned", true, "the host did not give every BAR an address",
                        "turn on Above 4G Decoding in the firmware, or boot with pci=realloc"});
  } else if (bar.size <= 256_MiB) {
    problems.push_back({"small-bar", false,
                        fmt::format("the host sees only {} of the card's memory", format_size(bar.size)),
                        card.largest_bar_size(index) > bar.size
                            ? "`baregpu bind` enlarges it if there is room; if not, turn on Above 4G Decoding and "
                              "Resizable BAR in the firmware"
                            : "turn on Above 4G Decoding and Resizable BAR in the firmware"});
  }
}

void check_link(const SysfsFunction& card, Problems& problems) {
  if (card.read("link/l0s_aspm") == "1" || card.read("link/l1_aspm") == "1") {
    problems.push_back({"aspm", false, "link power saving (ASPM) is on, which makes some links drop",
                        fmt::format("write 0 to l0s_aspm and l1_aspm in {}, or boot with pcie_aspm.policy=performance",
                                    card.path("link"))});
  }
  const std::uint64_t width = card.number("current_link_width");
  if (const std::uint64_t widest = card.number("max_link_width"); width != 0 && width < widest) {
    problems.push_back({"narrow-link", false, fmt::format("the link has {} of the card's {} lanes", width, widest),
                        "use a wider slot, and check that the card is seated"});
  }
}

} // namespace

std::vector<Problem> diagnose(const SysfsFunction& function, const KnownGpu& gpu) {
  Problems problems;
  check_iommu(function, problems);
  check_driver(function, problems);
  if (const auto hazard = implicit_reset_hazard(function, gpu)) {
    problems.push_back(
        {"fatal-reset", true, *hazard,
         fmt::format("use --device pci:{0},via=sysfs with iommu=pt, or accept the risk with pci:{0},reset=allow",
                     function.address())});
  }
  check_locked_memory(gpu, problems);
  check_bars(function, problems);
  check_link(function, problems);
  return problems;
}

} // namespace baregpu::pci
