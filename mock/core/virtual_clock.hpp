#pragma once

#include "base/clock.hpp"

#include <functional>
#include <map>
#include <optional>

namespace baregpu::mock {

/// Time that passes only when it is told to, and the events that wait for it. Those due together run in the order
/// in which they were scheduled.
class VirtualClock final : public Clock {
public:
  Duration now() override { return now_; }
  /// Runs every event that falls due. Inside an event it does nothing, so events never nest.
  void sleep(Duration duration) override;
  void idle(Duration waited, Duration remaining) override;

  void schedule(const void* owner, Duration delay, std::function<void()> action);
  /// Runs `action` once, after the next event or when time next passes: whenever memory may have changed.
  void watch(const void* owner, std::function<void()> action);
  void cancel(const void* owner);
  std::optional<Duration> until_next_event() const;

private:
  struct Event {
    const void* owner;
    std::function<void()> action;
  };

  void run(const Event& event);
  void run_watchers();

  Duration now_{};
  std::multimap<Duration, Event> events_;
  std::map<std::uint64_t, Event> watchers_;
  std::uint64_t next_watcher_ = 0;
  bool in_event_ = false;
};

} // namespace baregpu::mock
