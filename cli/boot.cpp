#include "cli/device_command.hpp"

namespace baregpu::cli {
namespace {

class Boot final : public DeviceCommand {
  void run_on(runtime::Target& target, Output& output) override {
    boot_showing_stages(target, output).close();
    output.say("closed cleanly");
  }
};

} // namespace

std::unique_ptr<Command> make_boot() { return std::make_unique<Boot>(); }

} // namespace baregpu::cli
