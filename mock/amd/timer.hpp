#pragma once

#include "mock/core/card.hpp"

namespace baregpu::mock::amd {

/// The pending actions of one part of the chip, which can be dropped without touching the others.
class Timer {
public:
  explicit Timer(Card& card) : card_(card) {}

  template <typename Action> void after(Duration shortest, Duration longest, Action action) {
    card_.after(shortest, longest, guarded(std::move(action)));
  }
  template <typename Action> void when_memory_may_change(Action action) {
    card_.when_memory_may_change(guarded(std::move(action)));
  }
  void cancel() { ++round_; }

private:
  // The timer outlives its actions: a reset of the chip drops them all before it drops the parts.
  template <typename Action> auto guarded(Action action) {
    return [this, round = round_, action = std::move(action)] {
      if (round == round_) action();
    };
  }

  Card& card_;
  std::uint64_t round_ = 0;
};

} // namespace baregpu::mock::amd
