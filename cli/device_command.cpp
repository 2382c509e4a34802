#include "cli/device_command.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "runtime/target.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

void report_findings(const std::vector<mock::Finding>& findings, std::string_view kind, Output& output) {
  Json& list = output.fields()[fmt::format("{}s", kind)] = Json::array();
  for (const mock::Finding& finding : findings) {
    list.push_back({{"name", finding.name}, {"message", finding.message}, {"count", finding.count}});
    output.say("{} {}: {}{}", kind, finding.name, finding.message,
               finding.count > 1 ? fmt::format(" ({} times)", finding.count) : "");
  }
}

void report_findings(runtime::Target& target, Output& output) {
  const mock::Report* report = target.report();
  if (report == nullptr) return;
  report_findings(report->violations(), "violation", output);
  report_findings(report->warnings(), "warning", output);
}

} // namespace

void DeviceCommand::declare(Arguments& arguments) {
  declare_more(arguments);
  arguments.optional("--device", device_, "Such as cpu, mock:gfx1100 or pci:0000:03:00.0 (default: BAREGPU_DEVICE)");
  arguments.optional("--firmware", options_.firmware_directory, "A linux-firmware tree, the only place searched");
}

void DeviceCommand::run(Output& output) {
  prepare();
  const auto target = runtime::Target::find(device_.value_or(""), options_);
  output.fields()["device"] = target->name();
  if (target->has_stand_in_firmware()) {
    output.fields()["firmware"] = "stand-in";
    output.say("{} is a mock, on stand-in firmware; --firmware DIR gives it the real files", target->name());
  } else if (target->name() != "cpu") {
    output.fields()["firmware"] = options_.firmware_directory.value_or("system");
  }
  try {
    run_on(*target, output);
  } catch (const Error&) {
    report_findings(*target, output);
    throw;
  }
  report_findings(*target, output);
  target->require_no_violation();
}

Device boot_showing_stages(runtime::Target& target, Output& output) {
  output.fields()["stages"] = Json::array();
  Device device = target.boot([&](std::string_view stage, std::string_view detail) {
    output.fields()["stages"].push_back({{"name", stage}, {"detail", detail}});
    output.say("boot   {:<14} {}", stage, detail);
  });
  const DeviceInfo& info = device.info();
  output.fields()["architecture"] = info.architecture;
  output.say("ready  {:<14} {} of memory, {} {}", info.architecture, format_size(info.memory_bytes), info.compute_units,
             info.kind == DeviceKind::cpu ? "threads" : "compute units");
  return device;
}

} // namespace baregpu::cli
