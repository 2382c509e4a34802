#include "drivers/cpu/thread_pool.hpp"

#include "base/clock.hpp"

#include <algorithm>

namespace baregpu::cpu {
namespace {

/// Kernels come in bursts, and waking a thread takes longer than many of them run.
constexpr Duration spin_time = 200us;

/// Spins until `done`, and after a while lets a thread that shares this processor run.
bool spin(Duration limit, FunctionRef<bool()> done) {
  for (int tries = 0; tries < 2000; ++tries) {
    if (done()) return true;
  }
  const Duration start = host_clock().now();
  while (!done()) {
    if (host_clock().now() - start > limit) return false;
    std::this_thread::yield();
  }
  return true;
}

} // namespace

ThreadPool::~ThreadPool() {
  stopping_ = true;
  job_ += 2;
  job_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(std::uint64_t count, Task task) {
  if (count == 1 || thread_count_ == 1) {
    task(0, 0, count);
    return;
  }
  // Started late, so that a program with only small kernels never pays for them.
  while (workers_.size() + 1 < thread_count_) {
    workers_.emplace_back([this, thread = static_cast<unsigned>(workers_.size() + 1)] { serve(thread); });
  }
  task_ = &task;
  count_ = count;
  next_.store(0, std::memory_order_relaxed);
  ++job_;
  if (sleeping_ != 0) job_.notify_all();
  work(0);
  ++job_;
  spin(Duration::max(), [&] { return joined_ == 0; });
}

void ThreadPool::work(unsigned thread) {
  // Pieces shrink as the end nears: few trips to the counter, and no thread is left with a long last piece.
  std::uint64_t begin = next_.load(std::memory_order_relaxed);
  while (begin < count_) {
    const std::uint64_t end = begin + std::max<std::uint64_t>((count_ - begin) / (2 * thread_count_), 1);
    if (!next_.compare_exchange_weak(begin, end, std::memory_order_relaxed)) continue;
    (*task_)(thread, begin, end);
    begin = next_.load(std::memory_order_relaxed);
  }
}

void ThreadPool::await_job_after(std::uint32_t job) {
  if (spin(spin_time, [&] { return job_ != job; })) return;
  ++sleeping_;
  job_.wait(job);
  --sleeping_;
}

void ThreadPool::serve(unsigned thread) {
  for (std::uint32_t job = job_; !stopping_; job = job_) {
    if (job % 2 == 1) {
      ++joined_;
      if (job_ == job) work(thread);
      --joined_;
    }
    await_job_after(job);
  }
}

} // namespace baregpu::cpu
