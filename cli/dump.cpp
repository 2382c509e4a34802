#include "base/fail.hpp"
#include "base/file.hpp"
#include "cli/inspect_command.hpp"
#include "cli/inspect_output.hpp"
#include "runtime/target.hpp"
#include "workbench/registers.hpp"

#include <linux/pci_regs.h>
#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

using namespace workbench;

constexpr int dump_version = 1;
constexpr std::size_t ring_history = 4;

Json show_pci(bus::PciFunction& function, Output& output) {
  const std::uint32_t identity = function.read_config(PCI_VENDOR_ID, 4);
  const std::uint32_t command = function.read_config(PCI_COMMAND, 2);
  const std::uint32_t status = function.read_config(PCI_STATUS, 2);
  output.say("pci    {:04x}:{:04x}, command {:#06x}, status {:#06x}", identity & 0xffff, identity >> 16, command,
             status);
  return {{"vendor_id", identity & 0xffff}, {"device_id", identity >> 16}, {"command", command}, {"status", status}};
}

Json show_status_registers(Probe& probe, Output& output) {
  Json list = Json::array();
  for (const std::string_view name : probe.status_registers()) {
    const NamedRegister* named = find_register(probe.registers(), name);
    if (named == nullptr || !probe.hazard(*named).empty()) continue;
    list.push_back(show_register(output, probe, *named, probe.read(*named, std::nullopt), false));
  }
  return list;
}

Json show_faults(const std::vector<Fault>& faults, Output& output) {
  Json list = Json::array();
  for (const Fault& fault : faults) {
    Json object{{"source", fault.source}, {"description", fault.description}};
    if (fault.address) object["address"] = *fault.address;
    put_fields(object, fault.fields);
    list.push_back(std::move(object));
    output.say("  {}: {}{}{}{}", fault.source, fault.description,
               fault.address ? fmt::format(", at {:#x}", *fault.address) : "", fault.fields.empty() ? "" : "  ",
               text_of(fault.fields));
  }
  if (faults.empty()) output.say("  none");
  return list;
}

Json show_versions(const std::vector<Version>& versions, Output& output) {
  Json list = Json::array();
  for (const Version& each : versions) {
    list.push_back({{"name", each.name}, {"version", each.version}, {"source", each.source}});
    output.say("  {:<36} {}{}", each.name, each.version, each.source == "file" ? " (of the file)" : "");
  }
  return list;
}

class Dump final : public InspectCommand {
  void declare_own(Arguments& arguments) override {
    arguments.optional("--output", path_, "Also write the report to this file, as JSON");
  }

  void run_on(runtime::Target& target, Output& output) override {
    const std::unique_ptr<Session> session = open(target);
    output.fields()["dump_version"] = dump_version;
    output.fields()["problems"] = Json::array();
    std::optional<Error> failure;
    try {
      output.fields()["pci"] = show_pci(session->function(), output);
      visit(*session, output);
      failure = first_failure_;
    } catch (const Error& error) {
      failure = error.kind() == ErrorKind::check_failed ? first_failure_.value_or(error) : error;
    }
    if (path_) save(output.fields(), failure);
    if (failure) throw Error(*failure);
  }

  void save(Json report, const std::optional<Error>& failure) const {
    if (failure) {
      report["ok"] = false;
      report["error"] = {{"kind", to_string(failure->kind())}, {"message", failure->what()}};
    }
    write_file(*path_, text_bytes(report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"));
  }

  bool needs_boot(Session& session) override { return session.state() == CardState::cold && session.may_write(); }

  void inspect_failed_boot(Session& session, Output& output) noexcept override { inspect(session, output); }

  /// What can only be read comes first, and what asks the firmware last.
  void inspect(Session& session, Output& output) override {
    Probe& probe = session.probe();
    section(output, "registers", [&] { return show_status_registers(probe, output); });
    section(output, "faults", [&] { return show_faults(probe.faults(session.device()), output); });
    section(output, "rings", [&] {
      Json rings = Json::array();
      for (const Ring& ring : probe.rings()) rings.push_back(show_ring(output, probe, ring, ring_history));
      return rings;
    });
    section(output, "hardware_versions", [&] { return show_versions(probe.hardware_versions(), output); });
    section(output, "firmware_versions", [&] {
      return show_versions(probe.firmware_versions(session.target().firmware(), session.device()), output);
    });
    section(output, "sensors", [&] {
      const Readings readings = probe.readings(session.device());
      show_readings(output, readings);
      return json_of(readings);
    });
  }

  /// One that fails is null, and does not keep the others from being tried.
  void section(Output& output, const char* name, FunctionRef<Json()> make) {
    output.say("\n{}:", name);
    Json contents;
    try {
      contents = make();
    } catch (const Error& error) {
      output.say("  not read: {}", error.what());
      output.fields()["problems"].push_back(
          {{"section", name}, {"kind", to_string(error.kind())}, {"message", error.what()}});
      if (is_card_failure(error) && !first_failure_) first_failure_ = error;
    }
    output.fields()[name] = std::move(contents);
  }

  std::optional<std::string> path_;
  std::optional<Error> first_failure_;
};

} // namespace

std::unique_ptr<Command> make_dump() { return std::make_unique<Dump>(); }

} // namespace baregpu::cli
