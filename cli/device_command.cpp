#include "cli/device_command.hpp"

#include "base/fail.hpp"
#include "base/profile.hpp"
#include "base/text.hpp"
#include "cli/mock_report.hpp"
#include "runtime/target.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

void report_findings(runtime::Target& target, Output& output, bool says_fidelity) {
  const mock::Report* report = target.report();
  if (report == nullptr) return;
  show_report(output, *report);
  if (says_fidelity) say_fidelity(output, *report);
}

} // namespace

void DeviceCommand::declare(Arguments& arguments) {
  declare_more(arguments);
  arguments.optional("--device", device_, "Such as cpu, mock:gfx1100 or pci:0000:03:00.0 (default: BAREGPU_DEVICE)");
  arguments.optional("--firmware", options_.firmware_directory, "A linux-firmware tree, the only place searched");
  arguments.optional("--trace", trace_path_, "Record every access to the card in this file");
  arguments.optional("--profile", profile_path_, "Write a timeline of the host and the queues here, for Perfetto");
  arguments.flag("--fidelity", says_fidelity_, fidelity_help);
}

void DeviceCommand::run(Output& output) {
  prepare();
  const auto target = runtime::Target::find(device_.value_or(""), options_);
  output.fields()["device"] = target->name();
  std::shared_ptr<bus::TraceWriter> trace;
  if (trace_path_) {
    if (target->name() == "cpu") fail(ErrorKind::usage, "cpu is not on a bus, so there is nothing to trace");
    trace = std::make_shared<bus::TraceWriter>(*trace_path_);
    target->trace_to([trace](const bus::TraceRecord& record) { trace->write(record); });
  }
  if (target->has_stand_in_firmware()) {
    output.fields()["firmware"] = "stand-in";
    output.say("{} is a mock, on stand-in firmware; --firmware DIR gives it the real files", target->name());
  } else if (target->name() != "cpu") {
    output.fields()["firmware"] = options_.firmware_directory.value_or("system");
  }
  std::optional<profile::Session> profile;
  if (profile_path_) profile.emplace(*profile_path_);
  try {
    run_on(*target, output);
  } catch (const Error&) {
    report_findings(*target, output, says_fidelity_);
    if (target->replay() != nullptr) target->replay()->require_no_divergence();
    throw;
  }
  report_findings(*target, output, says_fidelity_);
  if (trace) trace->flush();
  if (profile) profile->close();
  target->require_no_violation();
}

void show_stage(Output& output, std::string_view stage, std::string_view detail) {
  output.fields()["stages"].push_back({{"name", stage}, {"detail", detail}});
  output.say("boot   {:<14} {}", stage, detail);
}

Device boot_showing_stages(runtime::Target& target, Output& output) {
  output.fields()["stages"] = Json::array();
  Device device =
      target.boot([&](std::string_view stage, std::string_view detail) { show_stage(output, stage, detail); });
  const DeviceInfo& info = device.info();
  output.fields()["architecture"] = info.architecture;
  output.say("ready  {:<14} {} of memory, {} {}", info.architecture, format_size(info.memory_bytes), info.compute_units,
             info.kind == DeviceKind::cpu ? "threads" : "compute units");
  return device;
}

} // namespace baregpu::cli
