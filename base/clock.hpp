#pragma once

#include "base/function_ref.hpp"
#include "base/pinned.hpp"

#include <chrono>
#include <string_view>

namespace baregpu {

using Duration = std::chrono::nanoseconds;
using namespace std::chrono_literals;

/// The time that a device lives in: the host's for a card, virtual for a model of one.
class Clock : Pinned {
public:
  virtual ~Clock() = default;

  /// The time since an arbitrary start. Never falls.
  virtual Duration now() = 0;

  /// Lets at least `duration` pass, for delays that the hardware requires.
  virtual void sleep(Duration duration) = 0;

  /// Called between two tries of a poll that began `waited` ago. Lets some time pass, at most `remaining`.
  /// The host's clock spins at first and then sleeps; a virtual clock jumps to its next event.
  virtual void idle(Duration waited, Duration remaining) = 0;
};

Clock& host_clock();

/// Tries `done` until it holds. False if `timeout` passed first; `done` is always tried once after the deadline.
[[nodiscard]] bool try_poll(Clock& clock, Duration timeout, FunctionRef<bool()> done);

/// Like try_poll, but a missed deadline is ErrorKind::timeout: "timed out after 2 s waiting for <what>".
void poll(Clock& clock, Duration timeout, std::string_view what, FunctionRef<bool()> done);

[[noreturn]] void fail_timeout(Duration timeout, std::string_view what);

} // namespace baregpu
