#include "cli/device_command.hpp"
#include "runtime/target.hpp"
#include "workbench/guard.hpp"
#include "workbench/stages.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

class Boot final : public DeviceCommand {
  void declare_more(Arguments& arguments) override {
    arguments.optional("--until", until_, "Stop after this stage; any other word lists the stages");
  }

  void prepare() override {
    if (until_) workbench::require_known_stage(*until_);
  }

  void run_on(runtime::Target& target, Output& output) override {
    const std::optional<Device> device = until_ ? boot_part(target, output) : boot_showing_stages(target, output);
    if (device) device->close();
    output.say("{}", device ? "closed cleanly" : "stopped; the next boot starts afresh");
  }

  std::optional<Device> boot_part(runtime::Target& target, Output& output) const {
    workbench::require_card(target);
    output.fields()["stages"] = Json::array();
    const auto boot = [&](const bus::StageObserver& observer) { return target.boot(target.open_function(), observer); };
    const auto show = [&](std::string_view stage, std::string_view detail) { show_stage(output, stage, detail); };
    std::optional<Device> device = workbench::boot_until(*until_, boot, show, [](std::string_view) {});
    const std::string last = output.fields()["stages"].back()["name"];
    output.fields()["stopped_after"] = last;
    if (last != *until_) output.say("this boot needed no {}", *until_);
    return device;
  }

  std::optional<std::string> until_;
};

} // namespace

std::unique_ptr<Command> make_boot() { return std::make_unique<Boot>(); }

} // namespace baregpu::cli
