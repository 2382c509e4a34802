#include "drivers/pci/binding.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "drivers/pci/enumerate.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace baregpu::pci {
namespace {

constexpr std::string_view vfio_driver = "vfio-pci";
constexpr std::string_view note_header = "baregpu-binding 1";
constexpr std::string_view note_folder = "/run/baregpu";

/// A function as it was before it was bound. Kept under /run, which a restart empties as it restores the drivers.
struct Earlier {
  SysfsFunction function;
  std::string driver;
  std::string driver_override;
  std::string reset_methods;
};

std::string note_path(const SysfsFunction& function) {
  return system_path(fmt::format("{}/{}", note_folder, function.address()));
}

std::string driver_path(std::string_view driver, std::string_view file) {
  return system_path(fmt::format("/sys/bus/pci/drivers/{}/{}", driver, file));
}

std::string override_of(const SysfsFunction& function) {
  const std::string text = function.read("driver_override").value_or("");
  return text == "(null)" ? "" : text;
}

std::vector<Earlier> current_state(const SysfsFunction& card) {
  std::vector<SysfsFunction> functions = card.siblings();
  functions.insert(functions.begin(), card);
  std::vector<Earlier> state;
  for (const SysfsFunction& each : functions) {
    if (!each.is_bridge())
      state.push_back({each, each.driver(), override_of(each), each.read("reset_method").value_or("")});
  }
  return state;
}

void write_note(const SysfsFunction& card, const std::vector<Earlier>& state) {
  std::string text = fmt::format("{}\n", note_header);
  for (const Earlier& each : state) {
    text +=
        fmt::format("{},{},{},{}\n", each.function.address(), each.driver, each.driver_override, each.reset_methods);
  }
  create_directories(system_path(note_folder));
  write_file(note_path(card), text_bytes(text));
}

std::optional<std::vector<Earlier>> read_note(const SysfsFunction& card) {
  const auto text = read_attribute(note_path(card));
  if (!text) return std::nullopt;
  const auto lines = split(*text, '\n');
  std::vector<Earlier> state;
  for (const std::string_view line : std::span(lines).subspan(1)) {
    const auto fields = split(line, ',');
    if (fields.size() != 4) break;
    state.push_back({SysfsFunction(std::string(fields[0])), std::string(fields[1]), std::string(fields[2]),
                     std::string(fields[3])});
  }
  if (lines.front() != note_header || state.empty() || state.size() + 1 != lines.size()) {
    fail(ErrorKind::bad_input, "{} is damaged, or from another version of baregpu", note_path(card));
  }
  return state;
}

void await_driver(const SysfsFunction& function, std::string_view driver) {
  if (try_poll(host_clock(), 2s, [&] { return function.driver() == driver; })) return;
  if (driver.empty()) fail(ErrorKind::unreachable, "{} did not let go of {}", function.driver(), function.address());
  fail(ErrorKind::unreachable, "{} did not take {}; the kernel's log may say why", driver, function.address());
}

void unbind(const SysfsFunction& function) {
  if (function.driver().empty()) return;
  write_attribute(function.path("driver/unbind"), function.address());
  await_driver(function, "");
}

void attach(const SysfsFunction& function, std::string_view driver) {
  if (driver.empty() || function.driver() == driver) return;
  write_attribute(driver_path(driver, "bind"), function.address());
  await_driver(function, driver);
}

/// Puts every function back as far as it can, and then throws the first failure.
void restore(const std::vector<Earlier>& state) {
  std::optional<Error> failure;
  const auto for_each = [&](auto step) {
    for (const Earlier& each : state) {
      try {
        if (file_exists(each.function.path("vendor"))) step(each);
      } catch (const Error& error) {
        if (!failure) failure = error;
      }
    }
  };
  for_each([](const Earlier& each) {
    if (each.function.driver() != each.driver) unbind(each.function);
    write_attribute(each.function.path("driver_override"), each.driver_override);
    if (each.function.read("reset_method").value_or("") != each.reset_methods) {
      write_attribute(each.function.path("reset_method"), each.reset_methods);
    }
  });
  // The kernel lets no driver into an IOMMU group that VFIO still has a member of.
  for_each([](const Earlier& each) { attach(each.function, each.driver); });
  if (failure) throw Error(*failure);
}

void take(const std::vector<Earlier>& state, const KnownGpu& gpu, std::string_view driver) {
  // A sound driver refers to its GPU's, so it goes first. The override keeps the old drivers from coming back.
  for (const Earlier& each : std::vector(state.rbegin(), state.rend())) {
    write_attribute(each.function.path("driver_override"), driver.empty() ? "none" : driver);
    if (each.function.driver() != driver) unbind(each.function);
  }
  const SysfsFunction& card = state.front().function;
  for (unsigned index = 0; index < 6 && card.driver().empty(); ++index) {
    // The doorbell BAR can be resized too, to no purpose.
    if (card.largest_bar_size(index) > 256_MiB && !card.grow_bar(index)) {
      log(LogLevel::warning, "the host has no room to enlarge BAR {} of {}", index, card.address());
    }
  }
  if (!gpu.survives_generic_reset && card.read("reset_method")) write_attribute(card.path("reset_method"), "");
  for (const Earlier& each : state) attach(each.function, driver);
}

uid_t find_user(const std::string& name) {
  if (const passwd* entry = ::getpwnam(name.c_str())) return entry->pw_uid;
  const auto number = parse_unsigned(name);
  if (!number || *number >= UINT32_MAX) fail(ErrorKind::usage, "there is no user '{}'", name);
  return *number;
}

std::string group_path(const SysfsFunction& card) {
  return system_path("/dev/vfio/" + card.iommu_group().value_or(""));
}

void give_group_to(const SysfsFunction& card, uid_t user) {
  const std::string path = group_path(card);
  poll(host_clock(), 2s, path + " to appear", [&] { return file_exists(path); });
  if (::chown(path.c_str(), user, static_cast<gid_t>(-1)) != 0) {
    fail(ErrorKind::unreachable, "cannot give {} to user {}: {}", path, user, describe_errno(errno));
  }
}

/// Unbinding vfio-pci would wait for as long as anything has the group open.
void require_group_unused(const SysfsFunction& card) {
  if (card.driver() != vfio_driver) return;
  const FileDescriptor group(::open(group_path(card).c_str(), O_RDWR | O_CLOEXEC));
  if (!group && errno == EBUSY) {
    fail(ErrorKind::unreachable, "{} is in use by another program, such as a virtual machine", card.address());
  }
}

void require_vfio_possible(const SysfsFunction& card) {
  if (!card.iommu_group()) {
    fail(ErrorKind::unreachable, "{} has no IOMMU; `baregpu doctor` says how to turn it on, and --sysfs does without",
         card.address());
  }
  if (const auto blockers = card.group_blockers(); !blockers.empty()) {
    fail(ErrorKind::unreachable, "{} shares its IOMMU group with {}, which {} drives; see `baregpu doctor`",
         card.address(), blockers.front().address(), blockers.front().driver());
  }
  if (!file_exists(driver_path(vfio_driver, "bind"))) {
    fail(ErrorKind::unreachable, "the vfio-pci driver is not loaded; run `sudo modprobe vfio-pci`");
  }
}

void require_permission(const SysfsFunction& card) {
  if (::access(card.path("driver_override").c_str(), W_OK) != 0) {
    fail(ErrorKind::unreachable, "cannot change the driver of {}: {} (this needs root)", card.address(),
         describe_errno(errno));
  }
}

std::vector<DriverChange> changes_since(const std::vector<Earlier>& state) {
  std::vector<DriverChange> changes;
  for (const Earlier& each : state) changes.push_back({each.function.address(), each.driver, each.function.driver()});
  return changes;
}

} // namespace

std::vector<DriverChange> bind_card(const SysfsFunction& function, const BindOptions& options) {
  const KnownGpu& gpu = require_known_gpu(function, ErrorKind::usage);
  const uid_t user = options.user ? find_user(*options.user) : 0;
  const bool was_bound = read_note(function).has_value();
  if (function.number("boot_vga") != 0 && !options.force && !was_bound) {
    fail(ErrorKind::usage, "{} is the boot display, which would go dark; --force takes it anyway", function.address());
  }
  if (!options.for_sysfs) require_vfio_possible(function);
  require_permission(function);
  const Ownership ownership(function);
  require_group_unused(function);

  // The note comes first, so that `release` can undo a run that was killed halfway.
  const std::vector<Earlier> before = current_state(function);
  if (!was_bound) write_note(function, before);
  try {
    take(before, gpu, options.for_sysfs ? "" : vfio_driver);
    if (options.user && !options.for_sysfs) give_group_to(function, user);
  } catch (const Error& error) {
    try {
      restore(before);
    } catch (const Error& second) {
      fail(error.kind(), "{}; undoing the earlier steps failed too: {}", error.what(), second.what());
    }
    if (!was_bound) ::unlink(note_path(function).c_str());
    throw;
  }
  return changes_since(before);
}

std::vector<DriverChange> release_card(const SysfsFunction& function) {
  require_known_gpu(function, ErrorKind::usage);
  const auto earlier = read_note(function);
  if (!earlier) fail(ErrorKind::usage, "{} was not taken by `baregpu bind`, so it is left alone", function.address());
  require_permission(function);
  const Ownership ownership(function);
  require_group_unused(function);

  const std::vector<Earlier> before = current_state(function);
  restore(*earlier);
  // The group's file outlives this if vfio-pci had the card already.
  if (function.driver() == vfio_driver) give_group_to(function, 0);
  ::unlink(note_path(function).c_str());
  return changes_since(before);
}

} // namespace baregpu::pci
