#include "base/clock.hpp"

#include "base/fail.hpp"

#include <algorithm>
#include <thread>

namespace baregpu {
namespace {

class HostClock final : public Clock {
public:
  Duration now() override { return std::chrono::steady_clock::now().time_since_epoch(); }
  void sleep(Duration duration) override { std::this_thread::sleep_for(duration); }

  void idle(Duration waited, Duration remaining) override {
    // Most waits end sooner than the shortest sleep would. Later, oversleep by an eighth of the wait at most.
    constexpr Duration spin_limit = 500us;
    constexpr Duration longest_sleep = 5ms;
    if (waited < spin_limit) {
      std::this_thread::yield();
    } else {
      sleep(std::min({waited / 8, longest_sleep, remaining}));
    }
  }
};

} // namespace

Clock& host_clock() {
  static HostClock clock;
  return clock;
}

bool try_poll(Clock& clock, Duration timeout, FunctionRef<bool()> done) {
  if (done()) return true;
  const Duration start = clock.now();
  for (Duration waited{}; waited < timeout;) {
    clock.idle(waited, timeout - waited);
    // Read the time first, so that a thread that was descheduled past the deadline still gets its last try.
    waited = clock.now() - start;
    if (done()) return true;
  }
  return false;
}

void poll(Clock& clock, Duration timeout, std::string_view what, FunctionRef<bool()> done) {
  if (!try_poll(clock, timeout, done)) fail_timeout(timeout, what);
}

void fail_timeout(Duration timeout, std::string_view what) {
  fail(ErrorKind::timeout, "timed out after {:g} s waiting for {}", std::chrono::duration<double>(timeout).count(),
       what);
}

} // namespace baregpu
