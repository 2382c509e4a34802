#include "drivers/pci/sysfs.hpp"

#include "base/bits.hpp"
#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/socket.hpp"
#include "base/text.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

namespace baregpu::pci {
namespace {

std::optional<std::uint64_t> parse_hex(std::string_view digits) { return parse_unsigned(fmt::format("0x{}", digits)); }

std::optional<std::string> link_name(const std::string& path) {
  std::array<char, PATH_MAX> target{};
  const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
  if (length <= 0) return std::nullopt;
  const std::string_view text(target.data(), length);
  return std::string(text.substr(text.rfind('/') + 1));
}

std::vector<SysfsFunction> functions_in(const std::string& folder) {
  std::vector<SysfsFunction> functions;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    if (entry->d_name[0] != '.') functions.emplace_back(entry->d_name);
  }
  std::ranges::sort(functions, {}, &SysfsFunction::address);
  return functions;
}

std::optional<std::string> full_address(std::string_view text) {
  const auto parts = split(text, ':');
  if (parts.size() != 2 && parts.size() != 3) return std::nullopt;
  const auto slot = split(parts.back(), '.');
  if (slot.size() != 2) return std::nullopt;
  const std::uint64_t domain = parse_hex(parts.size() == 3 ? parts[0] : "0").value_or(UINT64_MAX);
  const std::uint64_t bus = parse_hex(parts[parts.size() - 2]).value_or(UINT64_MAX);
  const std::uint64_t device = parse_hex(slot[0]).value_or(UINT64_MAX);
  const std::uint64_t function = parse_hex(slot[1]).value_or(UINT64_MAX);
  if (domain > UINT32_MAX || bus > 0xff || device > 0x1f || function > 7) return std::nullopt;
  return fmt::format("{:04x}:{:02x}:{:02x}.{}", domain, bus, device, function);
}

} // namespace

std::string system_path(std::string_view path) { return environment::system_root().value_or("") + std::string(path); }

std::optional<std::string> read_attribute(const std::string& path) {
  try {
    return std::string(trim(as_text(read_file(path, 4_MiB))));
  } catch (const Error&) {
    return std::nullopt;
  }
}

int try_write_attribute(const std::string& path, std::string_view text) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
  const std::string line = std::string(text) + "\n";
  return file && ::write(file.get(), line.data(), line.size()) >= 0 ? 0 : errno;
}

void write_attribute(const std::string& path, std::string_view text) {
  if (const int error = try_write_attribute(path, text)) {
    fail(ErrorKind::unreachable, "cannot write '{}' to {}: {}{}", text, path, describe_errno(error),
         error == EACCES ? " (this needs root)" : "");
  }
}

SysfsFunction SysfsFunction::find(std::string_view address) {
  const auto full = full_address(address);
  if (!full) fail(ErrorKind::usage, "'{}' is not a PCI address such as 0000:03:00.0", address);
  SysfsFunction function(*full);
  if (!file_exists(function.path("vendor"))) {
    fail(ErrorKind::unreachable, "there is no PCI device at {}; `baregpu list` shows the GPUs", *full);
  }
  return function;
}

std::string SysfsFunction::path(std::string_view attribute) const {
  return system_path(fmt::format("/sys/bus/pci/devices/{}/{}", address_, attribute));
}

std::uint64_t SysfsFunction::number(std::string_view attribute) const {
  return parse_unsigned(read(attribute).value_or("")).value_or(0);
}

std::string SysfsFunction::driver() const { return link_name(path("driver")).value_or(""); }
std::optional<std::string> SysfsFunction::iommu_group() const { return link_name(path("iommu_group")); }
bool SysfsFunction::is_translated() const { return iommu_group() && read("iommu_group/type") != "identity"; }
bool SysfsFunction::is_bridge() const { return number("class") >> 8 == 0x0604; }
bool SysfsFunction::is_behind_bridge() const { return file_exists(path("../class")); }

bool SysfsFunction::is_same_device(const SysfsFunction& other) const {
  return other.address_.starts_with(address_.substr(0, address_.size() - 1));
}

std::vector<SysfsFunction> SysfsFunction::siblings() const {
  auto functions = functions_in(system_path("/sys/bus/pci/devices"));
  std::erase_if(functions,
                [&](const SysfsFunction& each) { return each.address_ == address_ || !is_same_device(each); });
  return functions;
}

bool SysfsFunction::allows_vfio() const {
  const std::string name = driver();
  return name.empty() || name == "vfio-pci" || name == "pci-stub" || name == "pcieport";
}

std::vector<SysfsFunction> SysfsFunction::group_blockers() const {
  auto members = functions_in(path("iommu_group/devices"));
  std::erase_if(members, [&](const SysfsFunction& each) { return is_same_device(each) || each.allows_vfio(); });
  return members;
}

bus::BarInfo SysfsFunction::bar(unsigned index) const {
  // A line a resource: first address, last address, flags.
  const std::string text = read("resource").value_or("");
  const auto lines = split(text, '\n');
  if (index >= 6 || index >= lines.size()) return {};
  const auto fields = split(lines[index], ' ');
  if (fields.size() != 3) return {};
  const std::uint64_t first = parse_unsigned(fields[0]).value_or(0);
  const std::uint64_t last = parse_unsigned(fields[1]).value_or(0);
  const std::uint64_t flags = parse_unsigned(fields[2]).value_or(0);
  constexpr std::uint64_t is_memory = 0x200;
  constexpr std::uint64_t is_unset = 0x2000'0000;
  if (last <= first || (flags & is_memory) == 0) return {};
  return {{(flags & is_unset) != 0 ? 0 : first}, last - first + 1};
}

std::optional<std::uint64_t> SysfsFunction::largest_bar_size(unsigned index) const {
  // Bit N stands for 2^N MiB.
  const auto sizes = parse_hex(read(fmt::format("resource{}_resize", index)).value_or(""));
  if (!sizes || *sizes == 0 || *sizes >> 40 != 0) return std::nullopt;
  return std::bit_floor(*sizes) * 1_MiB;
}

bool SysfsFunction::grow_bar(unsigned index) const {
  const auto largest = largest_bar_size(index);
  if (!largest) return false;
  if (bar(index).size >= *largest) return true;
  const std::string code = std::to_string(std::countr_zero(*largest / 1_MiB));
  return try_write_attribute(path(fmt::format("resource{}_resize", index)), code) == 0;
}

// The lock is on a file of the device's own. Every user can open that, and there is no lock file to go stale.
Ownership::Ownership(const SysfsFunction& function)
    : lock_(::open(function.path("config").c_str(), O_RDONLY | O_CLOEXEC)) {
  if (!lock_) fail(ErrorKind::unreachable, "cannot open {}: {}", function.path("config"), describe_errno(errno));
  // A process that has just been killed takes a moment to let go.
  if (try_poll(host_clock(), 300ms, [&] { return ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0; })) return;
  fail(ErrorKind::unreachable, "{} is held by {}", function.address(), holder(function).value_or("another process"));
}

std::optional<std::string> Ownership::holder(const SysfsFunction& function) {
  struct stat status{};
  if (::stat(function.path("config").c_str(), &status) != 0) return std::nullopt;
  // A line is like "1: FLOCK  ADVISORY  WRITE 1234 00:15:9876 0 EOF".
  const std::string file = fmt::format(" {:02x}:{:02x}:{} ", major(status.st_dev), minor(status.st_dev), status.st_ino);
  const std::string locks = read_attribute("/proc/locks").value_or("");
  for (const std::string_view line : split(locks, '\n')) {
    const std::size_t end = line.find(file);
    if (end == std::string_view::npos) continue;
    if (const auto process = parse_unsigned(split(line.substr(0, end), ' ').back())) return describe_process(*process);
  }
  return std::nullopt;
}

} // namespace baregpu::pci
