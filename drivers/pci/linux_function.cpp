#include "drivers/pci/linux_function.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

#include <linux/capability.h>
#include <linux/pci_regs.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace baregpu::pci {

std::unique_ptr<bus::PciFunction> open_card(std::string_view text) {
  const auto parts = split(text, ',');
  bool via_sysfs = false;
  bool allows_reset = false;
  for (const std::string_view option : std::span(parts).subspan(1)) {
    if (option == "via=sysfs") {
      via_sysfs = true;
    } else if (option == "reset=allow") {
      allows_reset = true;
    } else {
      fail(ErrorKind::usage, "unknown option '{}': a PCI device takes via=sysfs and reset=allow", option);
    }
  }
  const auto function = SysfsFunction::find(parts.front());
  const KnownGpu& gpu = require_known_gpu(function, ErrorKind::unreachable);
  const bool may_reset = allows_reset || gpu.survives_generic_reset;
  if (via_sysfs) return open_through_sysfs(function, may_reset);
  if (const auto hazard = implicit_reset_hazard(function, gpu); hazard && !allows_reset) {
    fail(ErrorKind::unreachable, "{}: {}; use via=sysfs, or accept the risk with reset=allow", function.address(),
         *hazard);
  }
  return open_through_vfio(function, may_reset);
}

std::optional<std::string> implicit_reset_hazard(const SysfsFunction& function, const KnownGpu& gpu) {
  if (gpu.survives_generic_reset) return std::nullopt;
  // VFIO resets the function as it opens and closes it. If no method is enabled, it resets the bus on closing.
  const auto methods = function.read("reset_method");
  const bool resets_function = methods ? !methods->empty() : file_exists(function.path("reset"));
  if (!resets_function && !function.is_behind_bridge()) return std::nullopt;
  return fmt::format("a generic reset can kill a {} until the host restarts, and VFIO would reset {}", gpu.chip,
                     resets_function ? "it on opening" : "its bus on closing");
}

std::uint64_t lockable_memory() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
  if (::syscall(SYS_capget, &header, capabilities.data()) == 0 &&
      (capabilities[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0) {
    return UINT64_MAX;
  }
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_max;
}

LinuxFunction::LinuxFunction(SysfsFunction function, bool may_reset)
    : sysfs_(std::move(function)), ownership_(sysfs_), may_reset_(may_reset) {}

void LinuxFunction::set_config_file(int descriptor, std::uint64_t offset) {
  config_file_ = descriptor;
  config_offset_ = offset;
}

std::uint32_t LinuxFunction::read_config(std::uint32_t offset, unsigned size) {
  BAREGPU_ASSERT(size <= sizeof(std::uint32_t));
  bus::memory_barrier();
  std::uint32_t value = 0;
  const ssize_t count = ::pread(config_file_, &value, size, static_cast<off_t>(config_offset_ + offset));
  if (count == size) return value;
  // Some hosts cannot reach extended config space, which then has no capabilities.
  if (offset >= PCI_CFG_SPACE_SIZE && (count == 0 || errno == EFAULT)) return 0;
  fail(ErrorKind::device_lost, "{}: cannot read config space at {:#x}: {}", name(), offset,
       describe_errno(count < 0 ? errno : EACCES));
}

void LinuxFunction::write_config(std::uint32_t offset, unsigned size, std::uint32_t value) {
  BAREGPU_ASSERT(size <= sizeof value);
  bus::memory_barrier();
  if (::pwrite(config_file_, &value, size, static_cast<off_t>(config_offset_ + offset)) != size) {
    fail(ErrorKind::device_lost, "{}: cannot write config space at {:#x}: {}", name(), offset, describe_errno(errno));
  }
}

bus::Window LinuxFunction::map_bar(unsigned index) {
  if (!bars_.contains(index)) {
    const bus::BarInfo info = bar(index);
    if (info.address.value == 0) fail(ErrorKind::unreachable, "{}: BAR {} is missing or unassigned", name(), index);
    SharedMapping mapping = mmap_bar(index, info.size);
    if (!mapping) fail(ErrorKind::unreachable, "{}: cannot map BAR {}: {}", name(), index, describe_errno(errno));
    bars_.emplace(index, std::move(mapping));
  }
  const MutableBytes bytes = bars_.at(index).bytes();
  return bus::Window::over_mmio(bytes.data(), bytes.size());
}

bool LinuxFunction::reset(bus::ResetMethod method) {
  if (!may_reset_ || !reset_now(method)) return false;
  // VFIO answers for the vendor and device IDs itself, so ask for something that only the card knows.
  poll(clock(), 10s, "the card to answer after a reset", [&] { return read_config(PCI_CLASS_REVISION, 4) != ~0U; });
  return true;
}

std::optional<std::vector<std::string>> LinuxFunction::reset_methods() const {
  const auto text = sysfs_.read("reset_method");
  if (!text) return std::nullopt;
  const auto words = split(*text, ' ');
  return std::vector<std::string>(words.begin(), words.end());
}

void LinuxFunction::let_go() noexcept {
  try {
    write_config(PCI_COMMAND, 2, read_config(PCI_COMMAND, 2) & ~PCI_COMMAND_MASTER);
  } catch (const Error& error) {
    log(LogLevel::info, "{}", error.what());
  }
  bars_.clear();
}

std::uint64_t LinuxFunction::whole_pages(std::uint64_t size) {
  if (size > 1024_GiB) fail(ErrorKind::out_of_memory, "{} is too much DMA memory at once", format_size(size));
  return align_up(std::max<std::uint64_t>(size, 1), ::sysconf(_SC_PAGESIZE));
}

} // namespace baregpu::pci
