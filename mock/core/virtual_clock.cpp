#include "mock/core/virtual_clock.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::mock {

void VirtualClock::run(const Event& event) {
  in_event_ = true;
  try {
    event.action();
  } catch (...) {
    in_event_ = false;
    throw;
  }
  in_event_ = false;
}

void VirtualClock::run_watchers() {
  // Those that are added meanwhile wait for the next round.
  const std::uint64_t end = next_watcher_;
  while (!in_event_ && !watchers_.empty() && watchers_.begin()->first < end) {
    run(watchers_.extract(watchers_.begin()).mapped());
  }
}

void VirtualClock::sleep(Duration duration) {
  if (in_event_) return;
  const Duration end = now_ + std::clamp(duration, Duration{}, (Duration::max() - now_) / 2);
  run_watchers();
  while (!events_.empty() && events_.begin()->first <= end) {
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    run(event.mapped());
    run_watchers();
  }
  now_ = end;
}

void VirtualClock::idle(Duration waited, Duration remaining) {
  run_watchers();
  // Some registers change with time alone, so do not leap to the deadline. Growing steps reach it in a dozen tries.
  const Duration step = std::min(std::max<Duration>(3 * waited, 100us), remaining);
  sleep(std::min(step, until_next_event().value_or(step)));
}

void VirtualClock::schedule(const void* owner, Duration delay, std::function<void()> action) {
  // An event that reschedules itself at once must not stop time.
  events_.emplace(now_ + std::max(delay, Duration{1}), Event{owner, std::move(action)});
}

void VirtualClock::watch(const void* owner, std::function<void()> action) {
  watchers_.emplace(next_watcher_++, Event{owner, std::move(action)});
}

void VirtualClock::cancel(const void* owner) {
  const auto is_owned = [&](const auto& entry) { return entry.second.owner == owner; };
  std::erase_if(events_, is_owned);
  std::erase_if(watchers_, is_owned);
}

std::optional<Duration> VirtualClock::until_next_event() const {
  if (events_.empty()) return std::nullopt;
  return events_.begin()->first - now_;
}

} // namespace baregpu::mock
