#include "cli/inspect_command.hpp"
#include "workbench/guard.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

using namespace workbench;

class Reset final : public DeviceCommand {
  void declare_more(Arguments& arguments) override {
    arguments.flag(allow_writes_flag, allow_writes_, allow_writes_help);
  }

  void run_on(runtime::Target& target, Output& output) override {
    require_writes_allowed(target, allow_writes_, "a reset");
    Session session(target, true);
    show_card(session, output);
    const std::string method = session.reset();
    output.fields()["method"] = method;
    output.fields()["verified"] = true;
    output.say("reset  by a {}; the card answers, and {}", method, describe(session.state()));
  }

  bool allow_writes_ = false;
};

} // namespace

std::unique_ptr<Command> make_reset() { return std::make_unique<Reset>(); }

} // namespace baregpu::cli
