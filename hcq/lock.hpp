#pragma once

#include "base/pinned.hpp"

#include <atomic>
#include <mutex>
#include <thread>

namespace baregpu::hcq {

/// A recursive lock that a polling thread can hand over. A plain unlock and lock would starve the others.
class Lock : Pinned {
public:
  void lock() {
    if (!mutex_.try_lock()) {
      ++contenders_;
      mutex_.lock();
      --contenders_;
    }
    ++depth_;
    turns_.store(turns_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  void unlock() {
    --depth_;
    mutex_.unlock();
  }

  /// Gives a waiting thread its turn, unless this one is in the middle of an outer call.
  void let_others_in() {
    if (depth_ > 1 || contenders_ == 0) return;
    const unsigned turn = turns_;
    unlock();
    while (turns_ == turn) std::this_thread::yield();
    lock();
  }

private:
  std::recursive_mutex mutex_;
  unsigned depth_ = 0;
  std::atomic<unsigned> contenders_ = 0;
  std::atomic<unsigned> turns_ = 0;
};

} // namespace baregpu::hcq
