#pragma once

#include "drivers/cpu/kernel.hpp"
#include "drivers/cpu/thread_pool.hpp"

#include <deque>

namespace baregpu::cpu {

/// Runs commands on the thread that submits them. What comes after a poll that does not yet hold is parked, and runs
/// on the thread that makes it hold.
class HostQueue final : public hcq::QueueBackend {
public:
  /// `resume_all` is called after work has run, since that may have freed another queue.
  HostQueue(ThreadPool& threads, std::function<void()> resume_all)
      : threads_(threads), resume_all_(std::move(resume_all)) {}

  void poll(hcq::Encoding& out, hcq::Value address, hcq::Value value, hcq::Compare compare) override;
  void release(hcq::Encoding& out, hcq::Value address, hcq::Value value, bool interrupt) override;
  void timestamp(hcq::Encoding& out, hcq::Value address) override;
  void barrier(hcq::Encoding& /*out*/) override {}
  void dispatch(hcq::Encoding& out, const hcq::Dispatch& dispatch) override;
  void copy(hcq::Encoding& out, hcq::Value destination, hcq::Value source, std::uint64_t size) override;
  bool runs_indirectly(std::size_t /*word_count*/) const override { return false; }
  void submit(std::span<const std::uint32_t> words, std::uint64_t address) override;

  /// Runs parked work as far as it goes. True if any ran.
  bool resume();
  void drop_parked() { parked_.clear(); }

  static constexpr std::uint32_t max_shared_bytes = 64 << 20;

private:
  using Words = std::span<const std::uint32_t>;

  struct Parked {
    std::vector<std::uint32_t> words;
    std::size_t done = 0;
    std::vector<std::shared_ptr<const HostKernel>> kernels;
  };

  /// How many words it got through.
  std::size_t run(Words words);
  void run_dispatch(Words command);
  void run_copy(Words command);

  ThreadPool& threads_;
  std::function<void()> resume_all_;
  std::deque<Parked> parked_;
  std::vector<std::uint64_t> arguments_;
  std::optional<Mapping> shared_;
};

} // namespace baregpu::cpu
