#pragma once

#include "base/function_ref.hpp"
#include "base/pinned.hpp"

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace baregpu::cpu {

/// Shares a range of indices between the calling thread and some others. One caller at a time.
class ThreadPool : Pinned {
public:
  /// Gets the number of the thread, 0 for the caller, and a range to work through.
  using Task = FunctionRef<void(unsigned thread, std::uint64_t begin, std::uint64_t end)>;

  explicit ThreadPool(unsigned thread_count) : thread_count_(thread_count) {}
  ~ThreadPool();

  unsigned thread_count() const { return thread_count_; }
  /// Returns when all of [0, count) is done.
  void run(std::uint64_t count, Task task);

private:
  void serve(unsigned thread);
  void await_job_after(std::uint32_t job);
  void work(unsigned thread);

  unsigned thread_count_;
  std::vector<std::thread> workers_;

  const Task* task_ = nullptr;
  std::uint64_t count_ = 0;
  /// Odd while a job is open. The caller never waits for a worker to wake, only for those that have joined.
  alignas(64) std::atomic<std::uint32_t> job_ = 0;
  std::atomic<unsigned> sleeping_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<unsigned> joined_ = 0;
  std::atomic<std::uint64_t> next_ = 0;
};

} // namespace baregpu::cpu
