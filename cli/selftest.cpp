#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/checks.hpp"
#include "cli/device_command.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

class Selftest final : public DeviceCommand {
  void declare_more(Arguments& arguments) override { arguments.number("--seed", seed_, "Of the random data"); }

  void run_on(runtime::Target& target, Output& output) override {
    const Device device = boot_showing_stages(target, output);
    output.fields()["checks"] = Json::array();
    for (const Check& check : queue_checks()) run_check(check, device, output);
    for (const Check& check : compute_checks()) run_check(check, device, output);
    device.close();
    if (!failed_.empty()) fail(ErrorKind::check_failed, "wrong results in: {}", join(failed_, ", "));
    output.say("all {} checks passed", output.fields()["checks"].size());
  }

  /// A wrong result lets the other checks run. Any other error ends the test.
  void run_check(const Check& check, const Device& device, Output& output) {
    const auto report = [&](bool ok, std::string_view detail) {
      output.fields()["checks"].push_back({{"name", check.name}, {"ok", ok}, {"detail", detail}});
      output.say("{:<6} {:<14} {}", ok ? "ok" : "FAILED", check.name, detail);
    };
    try {
      Random random(seed_);
      report(true, check.run(device, random));
    } catch (const Error& error) {
      report(false, error.what());
      if (error.kind() != ErrorKind::check_failed) throw error.within(check.name);
      failed_.emplace_back(check.name);
    }
  }

  std::uint64_t seed_ = 1;
  std::vector<std::string> failed_;
};

} // namespace

std::unique_ptr<Command> make_selftest() { return std::make_unique<Selftest>(); }

} // namespace baregpu::cli
