#include "cli/inspect_command.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/checks.hpp"
#include "workbench/guard.hpp"
#include "workbench/stages.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

using workbench::CardState;

/// The first error, if there is one.
std::optional<Error> run_checks(const Device& device) {
  for (const auto checks : {queue_checks(), compute_checks()}) {
    for (const Check& check : checks) {
      try {
        Random random(1);
        check.run(device, random);
      } catch (const Error& error) {
        return error.within(check.name);
      }
    }
  }
  return std::nullopt;
}

} // namespace

void InspectCommand::declare_more(Arguments& arguments) {
  declare_own(arguments);
  arguments.flag("--boot", boot_, "Boot first, even if that destroys what an earlier owner left");
  arguments.flag("--no-boot", no_boot_, "Take the card as it is, even if it is cold");
  arguments.optional("--until", until_, "Boot first, as far as this stage");
  arguments.flag("--after-selftest", selftest_, "Boot and run selftest's checks first, up to the first that fails");
  arguments.flag(workbench::allow_writes_flag, allow_writes_, workbench::allow_writes_help);
}

void InspectCommand::prepare() {
  if (no_boot_ && is_boot_asked_for())
    fail(ErrorKind::usage, "--no-boot contradicts --boot, --until and --after-selftest");
  if (until_ && selftest_) fail(ErrorKind::usage, "--after-selftest needs a whole boot, and --until stops it");
  if (until_) workbench::require_known_stage(*until_);
}

std::unique_ptr<workbench::Session> InspectCommand::open(runtime::Target& target) const {
  if (!change().empty()) workbench::require_writes_allowed(target, allow_writes_, change());
  if (is_boot_asked_for()) workbench::require_writes_allowed(target, allow_writes_, "a boot");
  return std::make_unique<workbench::Session>(target, allow_writes_);
}

void InspectCommand::run_on(runtime::Target& target, Output& output) { visit(*open(target), output); }

bool InspectCommand::decide_on_boot(workbench::Session& session) {
  const bool is_needed = needs_boot(session);
  if (!is_boot_asked_for()) {
    if (!is_needed || no_boot_) return false;
    if (session.state() == CardState::dirty || session.state() == CardState::foreign) {
      fail(ErrorKind::usage, "this needs a boot, which would destroy what the card's last owner left: add --boot");
    }
  }
  if (!session.may_write()) {
    fail(ErrorKind::usage, "the card is {}, so this needs a boot, which changes it: add {} to go ahead",
         to_string(session.state()), workbench::allow_writes_flag);
  }
  return true;
}

void InspectCommand::visit(workbench::Session& session, Output& output) {
  show_card(session, output);
  const bool should_boot = decide_on_boot(session);
  output.fields()["booted"] = should_boot;
  if (should_boot) {
    boot_and_inspect(session, output);
  } else {
    inspect(session, output);
  }
}

void InspectCommand::boot_and_inspect(workbench::Session& session, Output& output) {
  output.fields()["stages"] = Json::array();
  std::string last_stage;
  const auto on_stage = [&](std::string_view stage, std::string_view detail) {
    output.fields()["stages"].push_back({{"name", stage}, {"detail", detail}});
    last_stage = stage;
  };
  bool has_looked = false;
  const auto look = [&](bool has_failed) {
    has_looked = true;
    if (!has_failed) {
      output.say("boot   stopped after {}", last_stage);
      return inspect(session, output);
    }
    output.say("boot   failed{}", last_stage.empty() ? "" : " after " + last_stage);
    inspect_failed_boot(session, output);
  };
  try {
    session.boot(until_, on_stage, look);
  } catch (const Error&) {
    if (!has_looked) look(true);
    throw;
  }
  if (session.device() == nullptr) return;

  const std::optional<Error> failure = selftest_ ? run_checks(*session.device()) : std::nullopt;
  output.say("boot   done{}", !selftest_ ? "" : failure ? ", and selftest failed" : ", and selftest passed");
  try {
    inspect(session, output);
    session.close();
  } catch (const Error& error) {
    if (!failure || (failure->kind() == ErrorKind::check_failed && is_card_failure(error))) throw;
  }
  if (failure) throw Error(*failure);
}

bool is_card_failure(const Error& error) {
  const ErrorKind kind = error.kind();
  return kind == ErrorKind::device_lost || kind == ErrorKind::timeout || kind == ErrorKind::device_fault;
}

void show_card(workbench::Session& session, Output& output) {
  const workbench::Identity identity = session.probe().identity();
  output.fields()["vendor"] = identity.vendor;
  output.fields()["chip"] = identity.chip;
  const CardState state = session.state();
  output.fields()["state"] = to_string(state);
  output.say("card   {}, found {}: {}", identity.chip, to_string(state), describe(state));
}

std::uint64_t number_argument(std::string_view what, std::string_view text, std::uint64_t largest) {
  const auto number = parse_unsigned(text);
  if (!number || *number > largest)
    fail(ErrorKind::usage, "{} is a number up to {:#x}, and '{}' is not", what, largest, text);
  return *number;
}

} // namespace baregpu::cli
