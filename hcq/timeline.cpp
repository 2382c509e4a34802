#include "hcq/timeline.hpp"

#include "hcq/engine.hpp"

#include <algorithm>

namespace baregpu::hcq {
namespace {

bool needs_host(const Timeline& timeline) { return timeline.failure || timeline.counter.spans_epochs(); }

} // namespace

Timeline::Timeline(std::shared_ptr<Engine> owner, std::uint64_t initial_value)
    : engine(std::move(owner)), counter(engine->cells(), initial_value) {}

Timeline::~Timeline() {
  const std::lock_guard guard(engine->lock());
  if (engine->is_open()) counter.give_back_cells();
}

void Ledger::add(Queue queue, std::shared_ptr<Timeline> timeline, std::uint64_t value, bool is_wait) {
  needs_tending_ |= needs_host(*timeline);
  if (!is_wait) timeline->promised[queue] = value;
  if (entries_.size() == entries_.capacity()) {
    forget_finished();
    // Sweeping again after only a few more entries would take quadratic time.
    entries_.reserve(2 * entries_.size());
  }
  entries_.push_back({std::move(timeline), value, progress_.submitted[queue], queue, is_wait});
}

void Ledger::forget_finished() {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.submission <= progress_.finished[entry.queue]; });
}

void Ledger::tend() {
  if (!needs_tending_) return;
  forget_finished();
  needs_tending_ = false;
  for (const Entry& entry : entries_) {
    Timeline& timeline = *entry.timeline;
    if (!entry.is_wait || !needs_host(timeline)) continue;
    needs_tending_ = true;
    if (timeline.failure) {
      // Each time, because a signal that was already queued may have lowered the cell again.
      timeline.counter.release_waiters();
    } else {
      timeline.read();
    }
  }
}

void Ledger::fail(Timeline& timeline, const Error& cause) {
  if (timeline.failure) return;
  timeline.read();
  timeline.failure = cause;
  // Every dependent signal is frozen before any queue is let go.
  while (spread_failure(Queue::compute) || spread_failure(Queue::copy)) {
  }
  needs_tending_ = true;
  tend();
}

bool Ledger::spread_failure(Queue queue) {
  const Error* cause = nullptr;
  bool spread = false;
  for (const Entry& entry : entries_) {
    if (entry.queue != queue || entry.submission <= progress_.finished[queue]) continue;
    Timeline& timeline = *entry.timeline;
    if (entry.is_wait) {
      if (cause == nullptr && timeline.will_never_reach(entry.value)) cause = &*timeline.failure;
    } else if (cause != nullptr && !timeline.failure) {
      timeline.read();
      timeline.failure = *cause;
      spread = true;
    }
  }
  return spread;
}

void Ledger::abandon(const Error& cause) {
  for (const Entry& entry : entries_) {
    // What the device signalled after the host last found it healthy cannot be trusted, so it is not read again.
    Timeline& timeline = *entry.timeline;
    const bool dropped = entry.submission > progress_.finished[entry.queue] && entry.value > timeline.counter.known();
    if (!entry.is_wait && dropped && !timeline.failure) timeline.failure = cause;
  }
  entries_.clear();
}

bool Ledger::waits_for_host() {
  forget_finished();
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    Timeline& timeline = *entry.timeline;
    return entry.is_wait && !timeline.failure && !timeline.is_shared &&
           entry.value > std::ranges::max(timeline.promised.values) && entry.value > timeline.read();
  });
}

} // namespace baregpu::hcq
