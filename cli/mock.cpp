#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/child_process.hpp"
#include "cli/command.hpp"
#include "cli/junit.hpp"
#include "cli/mock_report.hpp"
#include "mock/chips.hpp"
#include "mock/field_scenarios.hpp"
#include "mock/serve/served_card.hpp"
#include "mock/usb/bridge.hpp"
#include "runtime/target.hpp"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <climits>
#include <cstdlib>

namespace baregpu::cli {
namespace {

constexpr const char* chip_help = "A chip and its options, such as gfx1100,seed=7";

Json scenarios_json(std::span<const mock::Scenario> scenarios) {
  Json list = Json::array();
  for (const mock::Scenario& scenario : scenarios) {
    list.push_back({{"name", scenario.name}, {"summary", scenario.summary}});
    if (!scenario.number.empty()) list.back()["number"] = scenario.number;
  }
  return list;
}

void say_scenarios(Output& output, std::string_view option, std::span<const mock::Scenario> scenarios) {
  for (const mock::Scenario& scenario : scenarios) {
    const bool has_number = !scenario.number.empty();
    output.say("  {:<32} {}{}", fmt::format("{}={}{}", option, scenario.name, has_number ? "@N" : ""), scenario.summary,
               has_number ? fmt::format(" (N: {})", scenario.number) : "");
  }
}

void show_field_scenarios(Output& output, std::span<const mock::Chip> chips) {
  output.say("Failures met on real cards, as scenario=NAME:");
  Json& list = output.fields()["scenarios"] = Json::array();
  for (const mock::FieldScenario& scenario : mock::field_scenarios()) {
    Json options = Json::object();
    for (const mock::Chip& chip : chips) {
      if (const auto text = scenario.options_for(chip)) options[std::string(chip.name)] = *text;
    }
    if (options.empty()) continue;
    list.push_back({{"name", scenario.name},
                    {"summary", scenario.summary},
                    {"report", scenario.report},
                    {"bridge", scenario.needs_bridge},
                    {"options", std::move(options)}});
    output.say("  {:<32} {}{}", scenario.name, scenario.summary, scenario.needs_bridge ? " (mock-usb)" : "");
  }
}

class MockList final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.optional("chip", chip_, "Show this chip's start states, faults and scenarios");
  }

  void run(Output& output) override {
    const auto chips = chip_ ? std::span(&mock::choose_chip(*chip_).chip, 1) : mock::all_chips();
    Json& list = output.fields()["chips"] = Json::array();
    for (const mock::Chip& chip : chips) {
      std::vector<mock::Scenario> starts{mock::cold_start};
      starts.insert(starts.end(), chip.start_states.begin(), chip.start_states.end());
      std::vector<mock::Scenario> faults = chip.faults;
      faults.insert(faults.begin(), mock::generic_faults().begin(), mock::generic_faults().end());
      list.push_back({{"name", chip.name},
                      {"product", chip.product},
                      {"start_states", scenarios_json(starts)},
                      {"faults", scenarios_json(faults)}});
      output.say("{:<8} {}", chip.name, chip.product);
      if (!chip_) continue;
      say_scenarios(output, "start", starts);
      say_scenarios(output, "fault", faults);
      output.say("As mock-usb:{}, also:", chip.name);
      say_scenarios(output, "fault", mock::bridge_faults());
    }
    output.fields()["bridge_faults"] = scenarios_json(mock::bridge_faults());
    show_field_scenarios(output, chips);
  }

private:
  std::optional<std::string> chip_;
};

class Firmware final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.repeated("chip", chips_, "The chips to build it for; all by default");
    arguments.required("--output", folder_, "The folder, which becomes a linux-firmware tree");
  }

  void run(Output& output) override {
    if (folder_.empty()) fail(ErrorKind::usage, "--output needs a folder");
    if (chips_.empty()) {
      for (const mock::Chip& chip : mock::all_chips()) chips_.emplace_back(chip.name);
    }
    mock::FirmwareFiles files;
    for (const std::string& chip : chips_) files.merge(mock::choose_chip(chip).chip.build_stand_in_firmware());
    Json& names = output.fields()["files"] = Json::array();
    for (const auto& [name, bytes] : files) {
      const std::string path = folder_ + "/" + name;
      create_directories(path.substr(0, path.rfind('/')));
      write_file(path, bytes);
      names.push_back(name);
    }
    output.say("Wrote {} stand-in firmware files to {}. They are for mocks only.", files.size(), folder_);
  }

private:
  std::vector<std::string> chips_;
  std::string folder_;
};

/// What `serve` and `run` share: the card, its firmware and its trace.
class CardCommand : public Command {
protected:
  void declare_card(Arguments& arguments) {
    arguments.required("chip", chip_, chip_help);
    arguments.optional("--firmware", firmware_, "The linux-firmware tree that drivers will use; else stand-in files");
    arguments.optional("--trace", trace_path_, "Record every access in this file");
    arguments.flag("--fidelity", says_fidelity_, fidelity_help);
  }

  void show(Output& output, const mock::Report& report) const {
    show_report(output, report);
    if (says_fidelity_) say_fidelity(output, report);
  }

  mock::ServedCard make_card() {
    const mock::Chip& chip = mock::choose_chip(chip_).chip;
    if (firmware_) firmware_ = absolute_folder(*firmware_);
    target_ = runtime::Target::find("mock:" + chip_, {.firmware_directory = firmware_});
    if (firmware_ && target_->card()->firmware().empty()) {
      fail(ErrorKind::firmware, "{} has none of {}'s firmware, such as {}", *firmware_, chip.name,
           chip.firmware_files.at(0));
    }
    mock::ServedCard served{*target_->card(), std::string(chip.name), firmware_.value_or("")};
    if (trace_path_) {
      trace_.emplace(*trace_path_);
      served.trace = [this](const bus::TraceRecord& record) { trace_->write(record); };
    }
    return served;
  }

  void flush_trace() {
    if (trace_) trace_->flush();
  }

private:
  static std::string absolute_folder(const std::string& path) {
    std::array<char, PATH_MAX> resolved{};
    if (::realpath(path.c_str(), resolved.data()) == nullptr) {
      fail(ErrorKind::firmware, "cannot use the firmware folder {}: {}", path, describe_errno(errno));
    }
    return resolved.data();
  }

  std::string chip_;
  std::optional<std::string> firmware_;
  std::optional<std::string> trace_path_;
  bool says_fidelity_ = false;
  std::optional<bus::TraceWriter> trace_;
  std::shared_ptr<runtime::Target> target_;
};

class Serve final : public CardCommand {
public:
  void declare(Arguments& arguments) override {
    declare_card(arguments);
    arguments.optional("--tcp", tcp_, "Speak tinygrad's remote protocol on HOST:PORT; port 0 picks a free one");
    arguments.optional("--shm", shm_, "Serve this user's processes as shm:NAME");
    arguments.optional("--vfio-user", vfio_user_, "Be a PCI card for QEMU, on this socket");
  }

  void run(Output& output) override {
    if (tcp_.has_value() + shm_.has_value() + vfio_user_.has_value() != 1) {
      fail(ErrorKind::usage, "give one of --tcp, --shm and --vfio-user");
    }
    const StopSignals signals;
    mock::ServedCard served = make_card();
    const auto server = listen(served);
    output.fields()["address"] = server->address();
    const std::string greeting =
        fmt::format("Serving {} with {} firmware at {}", served.chip,
                    served.firmware_directory.empty() ? "stand-in" : "real", server->address());
    // The JSON object comes at the end, so whoever waits for the server to be ready is told on standard error.
    if (output.is_json()) fmt::print(stderr, "{}\n", greeting);
    output.say("{}", greeting);

    server->run(signals.descriptor());
    flush_trace();
    show(output, served.card.report());
    require_no_violation(served.card.report());
  }

private:
  std::unique_ptr<mock::Server> listen(mock::ServedCard& served) const {
    if (tcp_) return mock::serve_tcp(served, *tcp_);
    if (shm_) return mock::serve_shared_memory(served, *shm_);
    return mock::serve_vfio_user(served, *vfio_user_);
  }

  std::optional<std::string> tcp_;
  std::optional<std::string> shm_;
  std::optional<std::string> vfio_user_;
};

class Run final : public CardCommand {
public:
  void declare(Arguments& arguments) override {
    declare_card(arguments);
    arguments.optional("--junit", junit_, "Write the outcome to this file as JUnit XML");
    arguments.command_line("command", command_, "After --, a program that opens the device in BAREGPU_DEVICE");
  }

  void run(Output& output) override {
    if (command_.empty()) fail(ErrorKind::usage, "give the command to run after --");
    const StopSignals signals;
    mock::ServedCard served = make_card();
    // Containers may share /dev/shm and repeat each other's process IDs.
    const Duration start = host_clock().now();
    const auto server = mock::serve_shared_memory(served, fmt::format("run-{}-{:x}", ::getpid(), start.count()));

    ChildProcess child(command_, {"BAREGPU_DEVICE=" + server->address()},
                       output.is_json() ? ChildOutput::to_stderr : ChildOutput::shared);
    const Ending ending = child.wait_while(signals, [&](int stop) { server->run(stop); });
    flush_trace();

    const mock::Report& report = served.card.report();
    output.fields()["exit_status"] = ending.status;
    show(output, report);
    if (junit_) write_junit(*junit_, suite_of(served, ending, host_clock().now() - start));
    if (ending.status != 0) {
      output.set_failure_status(ending.status);
      fail(ErrorKind::check_failed, "{} {}", command_.front(), ending.description);
    }
    require_no_violation(report);
  }

private:
  JunitSuite suite_of(const mock::ServedCard& served, const Ending& ending, Duration time) const {
    JunitSuite suite{.name = "mock:" + served.chip, .time = time};
    suite.cases.push_back({join(command_, " "), "exit-status", ending.status != 0 ? ending.description : ""});
    const mock::Report& report = served.card.report();
    for (const mock::Finding& each : report.violations()) suite.cases.push_back({each.name, "violation", each.message});
    if (report.violations().empty()) suite.cases.push_back({"no violation"});
    for (const mock::Finding& each : report.warnings()) {
      suite.output += fmt::format("warning: {}: {}\n", each.name, each.message);
    }
    return suite;
  }

  std::optional<std::string> junit_;
  std::vector<std::string> command_;
};

} // namespace

std::unique_ptr<Command> make_mock_list() { return std::make_unique<MockList>(); }
std::unique_ptr<Command> make_mock_firmware() { return std::make_unique<Firmware>(); }
std::unique_ptr<Command> make_mock_serve() { return std::make_unique<Serve>(); }
std::unique_ptr<Command> make_mock_run() { return std::make_unique<Run>(); }

} // namespace baregpu::cli
