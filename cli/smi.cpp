#include "base/clock.hpp"
#include "base/fail.hpp"
#include "cli/inspect_command.hpp"
#include "cli/inspect_output.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>

namespace baregpu::cli {
namespace {

using namespace workbench;

volatile std::sig_atomic_t is_interrupted = 0;

/// Lets both the card's time, which may be virtual, and the host's pass. False if interrupted.
bool pause_for(Clock& card, Duration interval) {
  constexpr Duration slice = 50ms;
  const Duration end = host_clock().now() + interval;
  for (Duration left = interval; left > 0ns && is_interrupted == 0; left -= slice) card.sleep(std::min(left, slice));
  while (is_interrupted == 0 && host_clock().now() < end) host_clock().sleep(std::min(end - host_clock().now(), slice));
  return is_interrupted == 0;
}

class Smi final : public InspectCommand {
  void declare_own(Arguments& arguments) override {
    arguments.flag("--live", live_, "Go on until interrupted");
    arguments.optional("--count", count_text_, "Take this many samples");
    arguments.number("--interval", milliseconds_, "Milliseconds between two samples");
  }

  std::string_view change() const override { return may_boot() ? "the boot that its sensors need" : ""; }

  void prepare() override {
    InspectCommand::prepare();
    count_ = count_text_ ? number_argument("--count", *count_text_) : live_ ? UINT64_MAX : 1;
    if (count_ == 0) fail(ErrorKind::usage, "--count is at least 1");
    if (milliseconds_ == 0 || milliseconds_ > 3'600'000) fail(ErrorKind::usage, "--interval is from 1 to 3600000");
  }

  bool needs_boot(Session& session) override {
    return session.state() != CardState::dirty && session.state() != CardState::foreign;
  }

  void inspect(Session& session, Output& output) override {
    if (session.device() == nullptr) output.say("the sensors need a whole boot, which --boot would do");
    if (count_ > 1) {
      // The card is then closed as usual.
      for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { is_interrupted = 1; });
    }
    output.fields()["samples"] = Json::array();
    for (std::uint64_t taken = 0; taken < count_; ++taken) {
      if (taken != 0 && !pause_for(session.function().clock(), std::chrono::milliseconds(milliseconds_))) break;
      const Readings readings = session.probe().readings(session.device());
      if (output.is_json()) output.fields()["samples"].push_back(json_of(readings));
      if (count_ == 1) {
        show_readings(output, readings);
      } else {
        show_readings_row(output, readings, taken == 0);
      }
    }
  }

  bool live_ = false;
  std::optional<std::string> count_text_;
  std::uint64_t count_ = 1;
  std::uint64_t milliseconds_ = 1000;
};

} // namespace

std::unique_ptr<Command> make_smi() { return std::make_unique<Smi>(); }

} // namespace baregpu::cli
