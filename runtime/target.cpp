#include "runtime/target.hpp"

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/profile.hpp"
#include "base/text.hpp"
#include "drivers/bus/forwarding_function.hpp"
#include "drivers/bus/tracing_usb.hpp"
#include "drivers/cpu/cpu.hpp"
#include "drivers/nvk/open.hpp"
#include "drivers/pci/linux_function.hpp"
#include "drivers/usb/usb.hpp"
#include "mock/chips.hpp"
#include "mock/core/card_function.hpp"
#include "mock/nvk/module.hpp"
#include "mock/usb/bridge.hpp"
#include "runtime/buffer_observer.hpp"
#include "runtime/drivers.hpp"
#include "runtime/server_link.hpp"

#include <algorithm>
#include <mutex>

namespace baregpu::runtime {
namespace {

/// Follows the device's name in a trace, so that a replay can use the same firmware.
constexpr std::string_view stand_in_note = " on stand-in firmware for ";

std::shared_ptr<const mock::FirmwareFiles> read_for_mock(const mock::Chip& chip, const fw::Source& source) {
  auto files = std::make_shared<mock::FirmwareFiles>();
  for (const std::string& name : chip.firmware_files) {
    try {
      if (auto file = source.find(name)) files->emplace(name, std::move(file->bytes));
    } catch (const Error& error) {
      // The driver meets the same trouble, if it needs the file, and is the one to report it.
      if (error.kind() != ErrorKind::firmware) throw;
    }
  }
  return files;
}

fw::Source source_of(std::shared_ptr<const mock::FirmwareFiles> files) {
  return fw::Source::supplied("stand-in firmware", [files = std::move(files)](const std::string& name) {
    const auto found = files->find(name);
    return found == files->end() ? std::nullopt : std::optional(found->second);
  });
}

/// Built once for each chip, since a fuzzer makes hundreds of mocks a second.
std::shared_ptr<const mock::FirmwareFiles> stand_in_files(const mock::Chip& chip) {
  static std::mutex mutex;
  static std::map<std::string_view, std::shared_ptr<const mock::FirmwareFiles>> built;
  const std::lock_guard guard(mutex);
  auto& files = built[chip.name];
  if (!files) files = std::make_shared<mock::FirmwareFiles>(chip.build_stand_in_firmware());
  return files;
}

bool is_stand_in(const fw::File& file) {
  for (const mock::Chip& chip : mock::all_chips()) {
    if (std::ranges::count(chip.firmware_files, file.name) == 0) continue;
    const mock::FirmwareFiles& files = *stand_in_files(chip);
    if (const auto found = files.find(file.name); found != files.end() && found->second == file.bytes) return true;
  }
  return false;
}

std::unique_ptr<bus::UsbDevice> find_bridge(std::string_view number) {
  const auto index = parse_unsigned(number);
  if (!index) fail(ErrorKind::usage, "'usb:{}' is not a device name: the first bridge is usb:0", number);
  auto bridges = usb::find_bridges();
  if (*index >= bridges.size()) {
    fail(ErrorKind::unreachable, "there is no usb:{}: {} ASM2464 bridges are plugged in", *index, bridges.size());
  }
  return std::move(bridges[*index].device);
}

/// HCQ maps memory of its own, so the card can still fail here.
Device start_queues(std::unique_ptr<hcq::Backend> backend, std::function<void()> after_close) {
  try {
    return hcq::make_device(std::move(backend), std::move(after_close));
  } catch (const Error& error) {
    throw error.within("after the last boot stage");
  }
}

/// Makes a slice of each boot stage, from the end of the one before.
bus::StageObserver with_profile(const bus::StageObserver& observer) {
  if (!profile::Session::is_on()) return observer;
  return [observer, begin = std::make_shared<Duration>(host_clock().now())](std::string_view stage,
                                                                            std::string_view detail) {
    profile::add({"boot", stage, *begin, host_clock().now()});
    if (observer) observer(stage, detail);
    *begin = host_clock().now();
  };
}

} // namespace

fw::Source firmware_source(const std::optional<std::string>& directory) {
  fw::Source source = directory ? fw::Source::directory(*directory) : fw::Source::system();
  source.also_trust(is_stand_in);
  return source;
}

std::shared_ptr<Target> Target::find(std::string_view name, const OpenOptions& options,
                                     std::shared_ptr<mock::Host> host) {
  std::shared_ptr<Target> target(new Target);
  target->name_ = name.empty() ? environment::default_device().value_or("cpu") : name;
  if (target->name_ == "cpu") return target;
  target->firmware_ = firmware_source(options.firmware_directory);

  const std::string_view kind = target->kind();
  if (kind == "mock") {
    target->make_mock(options, host ? std::move(host) : std::make_shared<mock::Host>());
  } else if (kind == "mock-usb") {
    // A bridge has a bus of its own.
    target->make_mock(options, std::make_shared<mock::Host>());
  } else if (kind == "mock-nvidia") {
    target->card_ = mock::nvk::make_card(target->address(), std::make_shared<mock::Host>());
  } else if (target->name_.starts_with("shm:") || target->name_.starts_with("remote:")) {
    target->connect_to_server(options);
  } else if (kind == "trace") {
    target->open_trace(options);
  } else if (kind != "pci" && kind != "nvidia" && kind != "usb") {
    fail(ErrorKind::usage,
         "'{}' is not a device name: use cpu, mock:CHIP, mock-usb:CHIP, mock-nvidia:CHIP, pci:ADDRESS, usb:N, "
         "shm:NAME, remote:HOST:PORT or nvidia:N",
         target->name_);
  }
  return target;
}

std::string_view Target::kind() const { return std::string_view(name_).substr(0, name_.find(':')); }
std::string_view Target::address() const {
  return std::string_view(name_).substr(std::min(kind().size() + 1, name_.size()));
}

void Target::make_mock(const OpenOptions& options, std::shared_ptr<mock::Host> host) {
  const bool bridged = kind() == "mock-usb";
  const auto [chip, mock_options] =
      mock::choose_chip(address(), bridged ? mock::bridge_faults() : std::span<const mock::Scenario>());
  if (!options.firmware_directory) stand_in_chip_ = chip.name;
  const auto files = has_stand_in_firmware() ? stand_in_files(chip) : read_for_mock(chip, *firmware_);
  if (has_stand_in_firmware()) firmware_ = source_of(files);
  card_ = chip.make_card({std::move(host), mock_options, files});
  if (bridged) bridge_ = std::make_shared<mock::UsbBridge>(*card_);
  if (mock_options.start == "warm" || mock_options.start == "dirty") leave_as_last_owner(mock_options.start == "warm");
}

/// These two start states hold the driver's own marks, which a mock must not know. So a driver really leaves them.
void Target::leave_as_last_owner(bool cleanly) {
  auto owned = open_untraced();
  bus::PciFunction& function = *owned;
  const auto backend = boot_driver(std::move(owned), *firmware_, {});
  if (cleanly) {
    backend->close(true);
  } else if (bridge_) {
    function.clock().sleep({});
    bridge_->kill_connection();
  } else {
    static_cast<mock::CardFunction&>(function).kill();
  }
}

void Target::use_stand_in_firmware(std::string_view chip) {
  stand_in_chip_ = chip;
  firmware_ = source_of(stand_in_files(mock::choose_chip(chip).chip));
}

void Target::open_trace(const OpenOptions& options) {
  replay_ = std::make_shared<bus::ReplayFunction>(std::string(address()));
  const std::string recorded = replay_->name();
  const std::size_t note = recorded.rfind(stand_in_note);
  if (note != std::string::npos && !options.firmware_directory) {
    use_stand_in_firmware(recorded.substr(note + stand_in_note.size()));
  }
}

void Target::trace_to(bus::TraceSink sink) {
  if (kind() == "nvidia" || kind() == "mock-nvidia") {
    fail(ErrorKind::usage, "the accesses to {} are made by NVIDIA's kernel driver, so they cannot be traced here",
         name_);
  }
  trace_ = [sink = std::move(sink), chip = stand_in_chip_](const bus::TraceRecord& record) {
    if (record.kind != bus::TraceKind::open || chip.empty()) return sink(record);
    bus::TraceRecord noted = record;
    append(noted.data, text_bytes(std::string(stand_in_note) + chip));
    sink(noted);
  };
}

void Target::connect_to_server(const OpenOptions& options) {
  server_ = std::make_shared<ServerLink>(name_);
  if (options.firmware_directory) return;
  if (server_->chip() && server_->has_stand_in_firmware()) {
    use_stand_in_firmware(*server_->chip());
  } else if (server_->firmware_directory()) {
    firmware_ = firmware_source(server_->firmware_directory());
  }
}

const mock::Report* Target::report() const {
  if (server_) return server_->report();
  return card_ ? &card_->report() : nullptr;
}

void Target::require_no_violation() const {
  if (replay_) replay_->require_no_divergence();
  if (const mock::Report* findings = report(); findings != nullptr && !findings->violations().empty()) {
    fail(ErrorKind::check_failed, "{} saw violations:\n{}", name_, findings->describe_violations());
  }
}

std::unique_ptr<bus::PciFunction> Target::open_function() {
  if (!trace_) return open_untraced();
  std::shared_ptr<bus::TracingFunction> tracer;
  if (auto bridge = open_bridge()) {
    const Duration start = bridge->clock().now();
    auto function = usb::open_card(bus::trace_usb(std::move(bridge), trace_, start), name_);
    tracer = std::make_shared<bus::TracingFunction>(std::move(function), trace_, start);
  } else {
    tracer = std::make_shared<bus::TracingFunction>(open_untraced(), trace_);
  }
  tracer_ = tracer;
  return std::make_unique<bus::ForwardingFunction>(tracer);
}

std::unique_ptr<bus::UsbDevice> Target::open_bridge() {
  if (kind() == "usb") return find_bridge(address());
  return bridge_ ? bridge_->connect() : nullptr;
}

std::unique_ptr<bus::PciFunction> Target::open_untraced() {
  if (server_) return server_->open_function();
  if (replay_) return std::make_unique<bus::ForwardingFunction>(replay_);
  if (kind() == "pci") return pci::open_card(address());
  if (auto bridge = open_bridge()) return usb::open_card(std::move(bridge), name_);
  if (kind() == "mock") return std::make_unique<mock::CardFunction>(*card_, name_);
  fail(ErrorKind::usage, "{} is not a card on a bus", name_);
}

Device Target::boot(const bus::StageObserver& observer) {
  const profile::Span span("boot", "boot");
  const bus::StageObserver on_stage = with_profile(observer);
  if (kind() == "nvidia") {
    const auto index = parse_unsigned(address());
    if (!index || *index > UINT32_MAX) fail(ErrorKind::usage, "'{}' needs a card's number, as in nvidia:0", name_);
    return hcq::make_device(nvk::open(nvk::system_kernel_driver(), *index, on_stage));
  }
  if (kind() == "mock-nvidia") {
    Device device = hcq::make_device(nvk::open(mock::nvk::enter(*card_), 0, on_stage),
                                     [self = shared_from_this()] { self->require_no_violation(); });
    share_buffers(device, *card_);
    return device;
  }
  return name_ == "cpu" ? hcq::make_device(cpu::open()) : boot(open_function(), on_stage);
}

Device Target::boot(std::unique_ptr<bus::PciFunction> function, const bus::StageObserver& observer) {
  // Held here until the device closes, since the driver's function refers to the card.
  const auto self = shared_from_this();
  const bus::StageObserver on_stage = [tracer = tracer_, observer](std::string_view stage, std::string_view detail) {
    if (const auto active = tracer.lock()) active->mark_stage(stage);
    if (observer) observer(stage, detail);
  };
  Device device =
      start_queues(boot_driver(std::move(function), *firmware_, on_stage), [self] { self->require_no_violation(); });
  if (card_) share_buffers(device, *card_);
  if (server_) server_->share_buffers(device);
  return device;
}

} // namespace baregpu::runtime
