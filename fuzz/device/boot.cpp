// A whole boot and some use of the device, in which the input chooses the mock and falsifies its replies.
#include "base/bits.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "drivers/usb/usb.hpp"
#include "fuzz/device/liar.hpp"
#include "fuzz/device/targets.hpp"
#include "fuzz/device/workload.hpp"
#include "fuzz/input.hpp"
#include "mock/chips.hpp"
#include "mock/core/card_function.hpp"
#include "mock/usb/bridge.hpp"
#include "runtime/target.hpp"

#include <algorithm>
#include <numeric>

namespace baregpu::fuzz {
namespace {

/// Record::kind modulo 32. The first sixteen are lies, by their Subject; those from `work` on are a Work each.
enum class BootRecord : std::uint8_t { start_state = 16, fault, machine, reboot, kill, peer, work = 24 };
constexpr std::size_t boot_record_kinds = 32;
constexpr std::size_t most_steps = 12;

/// The chips with eight dies take three times as long to boot, and share most of their code.
constexpr std::string_view amd_chips[] = {"gfx1100", "gfx1201", "gfx942",  "gfx1200",
                                          "gfx1100", "gfx1201", "gfx1100", "gfx950"};
constexpr std::string_view nvidia_chips[] = {"ad102", "gb202", "ga102", "gh100"};

std::span<const std::string_view> chips_of(BootKind kind) {
  if (kind == BootKind::nvidia) return nvidia_chips;
  return amd_chips;
}

/// Sixteen for each kind of boot, so that the subjects with the most to find are picked most.
Subject subject_of(BootKind kind, std::uint8_t number) {
  using enum Subject;
  using Table = std::array<Subject, 16>;
  constexpr Table amd{config,    registers, vram,      host_memory, sealed, host, registers, registers,
                      registers, registers, registers, vram,        vram,   vram, sealed,    sealed};
  constexpr Table nvidia{config,    registers, vram,        host_memory, sealed, host,   rom,    registers,
                         registers, registers, host_memory, sealed,      sealed, sealed, sealed, sealed};
  constexpr Table usb{config,   registers, vram,     usb_data, sealed,     host,       usb_status, usb_data,
                      usb_data, usb_data,  usb_data, usb_data, usb_status, usb_status, usb_status, usb_status};
  return (kind == BootKind::amd ? amd : kind == BootKind::nvidia ? nvidia : usb)[number % 16];
}

std::uint16_t code_of(std::string_view name) { return static_cast<std::uint16_t>(crc32_of(text_bytes(name))); }

/// By the nearest hash of a name, so that a kept input means the same after scenarios have been added.
const mock::Scenario& pick_scenario(std::span<const mock::Scenario> offered, std::uint16_t code) {
  return *std::ranges::min_element(offered, {}, [&](const mock::Scenario& each) { return code_of(each.name) ^ code; });
}

/// One input, from the making of its mock to the last close.
class BootRun : Pinned {
public:
  BootRun(BootKind kind, ByteView input)
      : kind_(kind), chip_(mock::choose_chip(Input(input).pick(chips_of(kind))).chip) {
    for (const Record& each : records_of(input)) read(each);
  }

  void run() {
    std::string name = fmt::format("{}:{}", kind_ == BootKind::usb ? "mock-usb" : "mock", chip_.name);
    for (const auto& [key, option] : options_) name += "," + option;
    target_ = runtime::Target::find(name, {}, host_);
    boot();
    for (const Record& step : steps_) {
      if (!succeeds([&] { take(step); }) && !(device_ && succeeds([&] { device_->recover(); }))) close();
    }
    close();
    if (is_honest() && !target_->report()->violations().empty()) {
      report_finding(fmt::format("{} told no lie, and saw {}", name, target_->report()->describe_violations()));
    }
  }

private:
  static bool succeeds(FunctionRef<void()> action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      log(LogLevel::info, "a step of the input ended with {}: {}", to_string(error.kind()), error.what());
      return false;
    }
  }

  bool is_honest() const { return !liar_.has_lied() && !is_impaired_; }

  void read(const Record& each) {
    const auto kind = static_cast<BootRecord>(each.kind % boot_record_kinds);
    if (kind < BootRecord::start_state) return liar_.add(subject_of(kind_, each.kind), each);
    switch (kind) {
    case BootRecord::start_state:
      options_["start"] = fmt::format("start={}", pick_scenario(chip_.start_states, each.where).name);
      break;
    case BootRecord::fault: add_fault(each); break;
    case BootRecord::machine:
      options_["seed"] = fmt::format("seed={}", each.value);
      if (rare_number(each.where) != 0) options_["bar"] = fmt::format("bar={}", 1_MiB << (each.where % 16));
      lacks_ = each.how;
      break;
    default: add_step(each);
    }
  }

  /// Thousands of commands are honest work, and more than one such step would pass for a hang.
  void add_step(const Record& each) {
    const bool is_long = rare_number(each.when) > 32 || static_cast<Work>(each.kind % work_count) == Work::flood;
    if (steps_.size() == most_steps || (is_long && std::exchange(has_long_step_, true))) return;
    steps_.push_back(each);
  }

  void add_fault(const Record& each) {
    std::vector<mock::Scenario> offered = chip_.faults;
    offered.insert(offered.end(), mock::generic_faults().begin(), mock::generic_faults().end());
    if (kind_ == BootKind::usb)
      offered.insert(offered.end(), mock::bridge_faults().begin(), mock::bridge_faults().end());
    const mock::Scenario& fault = pick_scenario(offered, each.where);
    std::string option = fmt::format("fault={}", fault.name);
    if (!fault.number.empty() && each.when != 0) {
      option += fmt::format("@{}", std::uint64_t{small_number(each.when)} << (rare_number(each.word) % 32));
    }
    options_[std::string(fault.name)] = option;
    is_impaired_ = true;
  }

  /// What a mock host has, less what the input takes away.
  bus::BusLimits limits_of(const bus::PciFunction& function) const {
    bus::BusLimits limits = function.limits();
    if ((lacks_ & 1) != 0) limits.interrupts = false;
    if ((lacks_ & 2) != 0) limits.shared_bus = nullptr;
    if ((lacks_ & 12) == 12) limits.dma_bytes = std::min(limits.dma_bytes, 1_MiB);
    return limits;
  }

  void boot() {
    std::unique_ptr<bus::PciFunction> function;
    if (mock::UsbBridge* bridge = target_->bridge()) {
      function = usb::open_card(with_lies(bridge->connect(), liar_), target_->name());
    } else {
      function = target_->open_function();
      direct_ = static_cast<mock::CardFunction*>(function.get());
    }
    const bus::BusLimits limits = limits_of(*function);
    device_ = target_->boot(with_lies(std::move(function), liar_, limits));
  }

  void close() {
    if (const std::optional<Device> device = std::exchange(device_, std::nullopt)) succeeds([&] { device->close(); });
  }

  void kill() {
    if (!device_) return;
    if (mock::UsbBridge* bridge = target_->bridge()) {
      bridge->kill_connection();
    } else {
      direct_->kill();
    }
  }

  bool exchange_with_peer(const Record& step) {
    const Device peer = runtime::Target::find(fmt::format("mock:{}", chip_.name), {}, host_)->boot();
    return exchange(step, *device_, peer);
  }

  void take(const Record& step) {
    const auto kind = static_cast<BootRecord>(step.kind % boot_record_kinds);
    if (kind == BootRecord::kill) kill();
    if (kind == BootRecord::kill || kind == BootRecord::reboot) {
      close();
      return boot();
    }
    if (!device_) return;
    const auto work = static_cast<Work>(step.kind % work_count);
    // A mock counts a kernel's page fault as a violation.
    is_impaired_ |= kind != BootRecord::peer && work == Work::fault;
    const bool is_right = kind == BootRecord::peer ? exchange_with_peer(step) : perform(work, step, *device_);
    if (!is_right && is_honest()) report_finding(fmt::format("{} told no lie, and gave wrong data", target_->name()));
  }

  BootKind kind_;
  const mock::Chip& chip_;
  /// Each by what may be given only once.
  std::map<std::string, std::string> options_;
  std::uint8_t lacks_ = 0;
  bool is_impaired_ = false;
  std::vector<Record> steps_;
  bool has_long_step_ = false;
  Liar liar_;

  std::shared_ptr<mock::Host> host_ = std::make_shared<mock::Host>();
  std::shared_ptr<runtime::Target> target_;
  /// The device's function, unless it is behind the bridge.
  mock::CardFunction* direct_ = nullptr;
  std::optional<Device> device_;
};

Record step(Work work, const Record& details = {}) {
  return record(static_cast<std::size_t>(BootRecord::work) + static_cast<std::size_t>(work), details);
}

} // namespace

std::vector<Bytes> boot_seeds(BootKind kind) {
  const std::string_view used = kind == BootKind::nvidia ? "wpr2" : "amdgpu";
  const std::vector<std::vector<Record>> scripts{
      {},
      {step(Work::launch)},
      {},
      {step(Work::copy), step(Work::inspect)},
      {record(BootRecord::fault, {.where = code_of("no-resize")})},
      {step(Work::fault)},
      {record(BootRecord::start_state, {.where = code_of(used)})},
      {},
      {record(BootRecord::reboot)},
      {},
  };
  std::vector<Bytes> seeds;
  for (const auto& script : scripts) seeds.push_back(make_input(seeds.size(), script));
  return seeds;
}

void mutate_boot(Bytes& input, Random& random) {
  // Nearly all new records are lies, since a step may cost more than the boot. libFuzzer finds the steps by itself.
  std::vector<std::uint8_t> kinds(random.below(10) == 0 ? boot_record_kinds
                                                        : static_cast<std::size_t>(BootRecord::start_state));
  std::iota(kinds.begin(), kinds.end(), 0);
  mutate_records(input, random, kinds, 3);
}

void run_boot(BootKind kind, ByteView input) { BootRun(kind, input).run(); }

} // namespace baregpu::fuzz
