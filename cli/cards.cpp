// The commands that find, diagnose, take and give back cards: list, doctor, bind and release.
#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "drivers/pci/binding.hpp"
#include "drivers/pci/diagnosis.hpp"
#include "drivers/usb/usb.hpp"
#include "fw/manifest.hpp"
#include "fw/source.hpp"
#include "hw/asm2464.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace baregpu::cli {
namespace {

constexpr const char* address_help = "A PCI address, such as 0000:03:00.0";

/// Takes a device name too, since that is what `list` shows.
pci::SysfsFunction find_function(std::string_view text) {
  return pci::SysfsFunction::find(text.starts_with("pci:") ? text.substr(4) : text);
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
std::string or_none(const std::string& text) { return text.empty() ? "none" : text; }

bool has_stock_firmware(const bus::UsbIdentity& identity) { return identity.vendor == hw::asm2464::stock_vendor_id; }

/// A build without USB still has PCI cards to show.
std::vector<usb::FoundBridge> bridges_if_supported() {
  try {
    return usb::find_bridges();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    log(LogLevel::warning, "USB bridges are not looked for: {}", error.what());
    return {};
  }
}

/// Opening a bridge reads its product string, and changes nothing.
std::vector<pci::Problem> diagnose_bridge(bus::UsbDevice& bridge) {
  std::vector<pci::Problem> problems;
  const bus::UsbIdentity identity = bridge.identity();
  if (has_stock_firmware(identity)) {
    problems.push_back({"stock-firmware", true, "the bridge has its stock firmware, which only serves disks",
                        "flash the open firmware from github.com/tinygrad/asm2464pd-firmware"});
  } else if (!bridge.open()) {
    problems.push_back({"no-access", true, "this user cannot open the bridge",
                        "copy 60-baregpu-usb.rules to /etc/udev/rules.d, and replug it"});
  }
  if (identity.megabits != 0 && identity.megabits < 5000) {
    problems.push_back({"slow-usb", true, "the bridge's link runs at " + usb::describe_speed(identity),
                        "use a USB 3 port and cable, and no hub"});
  }
  return problems;
}

class List final : public Command {
public:
  void declare(Arguments& /*arguments*/) override {}

  void run(Output& output) override {
    Json& devices = output.fields()["devices"] = Json::array();
    for (const pci::FoundGpu& gpu : pci::enumerate_gpus()) devices.push_back(show(gpu, output));
    const auto bridges = bridges_if_supported();
    for (std::size_t index = 0; index < bridges.size(); ++index) devices.push_back(show(bridges[index], index, output));
    if (devices.empty()) output.say("No GPU was found. `baregpu mock list` shows the mock GPUs.");
  }

private:
  static Json show(const usb::FoundBridge& bridge, std::size_t index, Output& output) {
    const bus::UsbIdentity identity = bridge.device->identity();
    const std::string id = fmt::format("{:04x}:{:04x}", identity.vendor, identity.product);
    const std::string product = has_stock_firmware(identity) ? "ASM2464 bridge with stock firmware" : "ASM2464 bridge";
    const std::string speed = usb::describe_speed(identity);
    output.say("usb:{}  {} [{}]", index, product, id);
    output.say("  link         {} on port {}", speed, bridge.port);
    return {{"name", fmt::format("usb:{}", index)},
            {"id", id},
            {"product", product},
            {"link", {{"speed", speed}, {"port", bridge.port}}}};
  }

  static Json show(const pci::FoundGpu& gpu, Output& output) {
    const pci::SysfsFunction& card = gpu.function;
    const std::string chip(gpu.known != nullptr ? gpu.known->chip : "");
    const std::string id = fmt::format("{:04x}:{:04x}", gpu.vendor, gpu.device);
    const std::string holder = pci::Ownership::holder(card).value_or("");
    const std::string group = card.iommu_group().value_or("");
    const std::string speed = card.read("current_link_speed").value_or("");
    const std::uint64_t width = card.number("current_link_width");

    Json bars = Json::array();
    std::vector<std::string> bar_texts;
    for (unsigned index = 0; index < 6; ++index) {
      const bus::BarInfo bar = card.bar(index);
      if (bar.size == 0) continue;
      bars.push_back({{"index", index}, {"address", bar.address.value}, {"size", bar.size}});
      bar_texts.push_back(
          fmt::format("{}: {}{}", index, format_size(bar.size), bar.address.value == 0 ? " (unassigned)" : ""));
    }

    output.say("pci:{}  {}  {} [{}]", card.address(), chip.empty() ? "not supported" : chip, gpu.product, id);
    output.say("  driver       {}{}", or_none(card.driver()), holder.empty() ? "" : ", held by " + holder);
    output.say("  IOMMU group  {}", or_none(group));
    output.say("  link         {}", speed.empty() ? "unknown" : fmt::format("{} x{}", speed, width));
    output.say("  BARs         {}", join(bar_texts, ", "));
    return {
        {"name", "pci:" + card.address()},
        {"id", id},
        {"product", gpu.product},
        {"chip", text_or_null(chip)},
        {"driver", text_or_null(card.driver())},
        {"holder", text_or_null(holder)},
        {"iommu_group", group.empty() ? Json() : Json(parse_unsigned(group).value_or(0))},
        {"link", speed.empty() ? Json() : Json{{"speed", speed}, {"width", width}}},
        {"bars", bars},
    };
  }
};

class Doctor final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.optional("address", address_, "One card; all by default");
    arguments.optional("--firmware", firmware_, "A linux-firmware tree, the only place searched");
  }

  void run(Output& output) override {
    output.fields()["ready"] = Json::array();
    output.fields()["problems"] = Json::array();
    std::vector<pci::SysfsFunction> cards;
    if (address_) {
      cards.push_back(find_function(*address_));
    } else {
      for (const pci::FoundGpu& gpu : pci::enumerate_gpus()) {
        if (gpu.known != nullptr) cards.push_back(gpu.function);
      }
    }
    const auto bridges = address_ ? std::vector<usb::FoundBridge>() : bridges_if_supported();
    if (cards.empty() && bridges.empty()) {
      show(output, "",
           {"no-gpu", true, "this machine has no supported GPU and no USB bridge",
            "see `baregpu list`; --device mock:gfx1100 needs no card"});
    }
    for (const pci::SysfsFunction& card : cards) examine(card, output);
    for (std::size_t index = 0; index < bridges.size(); ++index) {
      conclude(output, fmt::format("usb:{}", index), "bridge", diagnose_bridge(*bridges[index].device));
    }
  }

private:
  void examine(const pci::SysfsFunction& card, Output& output) const {
    const pci::KnownGpu& gpu = pci::require_known_gpu(card, ErrorKind::usage);
    std::vector<pci::Problem> problems = pci::diagnose(card, gpu);
    if (const auto missing = missing_firmware(gpu.chip); !missing.empty()) {
      problems.push_back({"missing-firmware", true, "missing or unreadable: " + join(missing, ", "),
                          "run `baregpu fw fetch`, or install the distribution's firmware package"});
    }
    conclude(output, "pci:" + card.address(), gpu.chip, problems);
  }

  static void conclude(Output& output, const std::string& name, std::string_view what,
                       const std::vector<pci::Problem>& problems) {
    const bool is_ready = std::ranges::none_of(problems, &pci::Problem::is_blocking);
    output.say("{} ({}) is {}", name, what, is_ready ? "ready" : "not ready");
    if (is_ready) output.fields()["ready"].push_back(name);
    for (const pci::Problem& problem : problems) show(output, name, problem);
  }

  std::vector<std::string> missing_firmware(std::string_view chip) const {
    const fw::Source source = firmware_ ? fw::Source::directory(*firmware_) : fw::Source::system();
    std::vector<std::string> missing;
    for (const fw::Pin& pin : fw::all_pins()) {
      if (pin.chip != chip || !pin.required) continue;
      try {
        source.load(std::string(pin.name));
      } catch (const Error&) {
        missing.emplace_back(pin.name);
      }
    }
    return missing;
  }

  static void show(Output& output, const std::string& device, const pci::Problem& problem) {
    output.say("  {}: {}\n    remedy: {}", problem.is_blocking ? "problem" : "note", problem.message, problem.remedy);
    output.fields()["problems"].push_back({
        {"device", text_or_null(device)},
        {"name", problem.name},
        {"blocking", problem.is_blocking},
        {"message", problem.message},
        {"remedy", problem.remedy},
    });
  }

  std::optional<std::string> address_;
  std::optional<std::string> firmware_;
};

void show_changes(Output& output, const std::vector<pci::DriverChange>& changes) {
  Json& list = output.fields()["functions"] = Json::array();
  for (const pci::DriverChange& change : changes) {
    list.push_back({{"address", change.address}, {"from", text_or_null(change.from)}, {"to", text_or_null(change.to)}});
    output.say("{}: {} -> {}", change.address, or_none(change.from), or_none(change.to));
  }
}

class Bind final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.required("address", address_, address_help);
    arguments.optional("--user", options_.user, "Who may then use the card (default: the user who ran sudo)");
    arguments.flag("--sysfs", options_.for_sysfs, "Leave it with no driver, for root on a machine with no IOMMU");
    arguments.flag("--force", options_.force, "Take it even if it is the boot display");
  }

  void run(Output& output) override {
    if (options_.for_sysfs && options_.user)
      fail(ErrorKind::usage, "only root can use --sysfs, so --user does not apply");
    if (!options_.user) options_.user = environment::invoking_user();
    const pci::SysfsFunction card = find_function(address_);
    show_changes(output, pci::bind_card(card, options_));
    const std::string name = fmt::format("pci:{}{}", card.address(), options_.for_sysfs ? ",via=sysfs" : "");
    output.fields()["device"] = name;
    output.say("Use it with --device {}", name);
  }

private:
  std::string address_;
  pci::BindOptions options_;
};

class Release final : public Command {
public:
  void declare(Arguments& arguments) override { arguments.required("address", address_, address_help); }
  void run(Output& output) override { show_changes(output, pci::release_card(find_function(address_))); }

private:
  std::string address_;
};

} // namespace

std::unique_ptr<Command> make_list() { return std::make_unique<List>(); }
std::unique_ptr<Command> make_doctor() { return std::make_unique<Doctor>(); }
std::unique_ptr<Command> make_bind() { return std::make_unique<Bind>(); }
std::unique_ptr<Command> make_release() { return std::make_unique<Release>(); }

} // namespace baregpu::cli
