#pragma once

#include "mock/amdgcn/code_cache.hpp"
#include "mock/amdgcn/shared_checker.hpp"
#include "mock/amdgcn/wait_checker.hpp"

#include <span>

namespace baregpu::amdgcn {

/// What a compute unit keeps from one dispatch to the next.
struct UnitCaches {
  CodeCache code;
  SharedChecker::Verdicts clean_shared_logs;
};

/// What one host thread uses to run workgroups.
struct ComputeUnit {
  UnitCaches* caches = nullptr;
  AddressCache memory;
  WaitChecker waits;
};

/// What the registers of a dispatch amount to.
struct Launch {
  Dispatch dispatch;
  Target target;
  u32 shared_bytes = 0;
  unsigned waves_per_group = 0;
  bool has_scratch = false;
};

/// Room for one resident workgroup, which is used for one after another.
class Workgroup : Pinned {
public:
  /// `slot` tells it from the others that are resident, and so chooses its scratch memory.
  Workgroup(const Launch& launch, ComputeUnit& unit, unsigned slot);

  void start(const std::array<u32, 3>& id);
  bool finished() const { return live_waves_ == 0; }

  /// Runs until it has finished or faulted, or the counters reach `limit` instructions. With `alone` unset, other
  /// threads are running too, and it stops short of any atomic operation so that their order stays repeatable.
  void run(u64 limit, bool alone);
  Site position() const;

  const Launch& launch() const { return launch_; }
  const Dispatch& dispatch() const { return launch_.dispatch; }
  AddressCache& memory() { return unit_.memory; }
  std::span<std::byte> shared() { return shared_; }
  SharedChecker& shared_checker() { return shared_checker_; }

  /// Returns whether the wave is the first to arrive.
  bool signal_barrier(Wave& wave, const Origin& origin);
  void end_wave(Wave& wave);
  /// Whether this is the first call for a subject and an instruction.
  bool is_first_time(std::string_view subject, const Origin& origin) {
    return reported_.emplace(subject, origin.pc).second;
  }
  /// `thread` counts through the workgroup.
  Site site_of(const Origin& origin, unsigned thread) const;
  void report(std::string_view rule, const Origin& origin, unsigned thread, std::string_view what);

  Counters counters;

  std::vector<Finding> findings;
  std::optional<Fault> fault;
  bool met_atomics = false;

private:
  void start_wave(Wave& wave);
  /// False if it stopped short of an atomic operation.
  bool run_wave(Wave& wave, u64 limit, bool alone);
  void release_barrier();

  const Launch& launch_;
  ComputeUnit& unit_;
  std::vector<Row> registers_;
  std::vector<Wave> waves_;
  std::vector<std::byte> shared_;
  SharedChecker shared_checker_;

  std::array<u32, 3> id_{};
  std::array<u32, 3> size_{};
  unsigned live_waves_ = 0;
  unsigned next_wave_ = 0;
  u64 barriers_passed_ = 0;
  unsigned waves_at_barrier_ = 0;
  Origin barrier_{};
  std::optional<unsigned> first_ended_;
  std::set<std::pair<std::string_view, u64>> reported_;
};

} // namespace baregpu::amdgcn
