#include "mock/amdgcn/emulator.hpp"

#include "base/bits.hpp"
#include "mock/amdgcn/workgroup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

/// Shares a dispatch's workgroups out. The shares and the order of atomic operations depend on the kernel alone, never
/// on the host's cores or timing, so a run repeats exactly.
namespace baregpu::amdgcn {
namespace {

constexpr unsigned unit_count = 4;
constexpr unsigned most_resident = 64;
constexpr unsigned most_threads_per_group = 1024;
/// What a resident workgroup runs, at most, before the work is shared out again.
constexpr u64 slice_instructions = 1 << 19;
/// Less work than this does not repay starting a thread.
constexpr u64 instructions_worth_threads = 1 << 15;

Target target_of(Isa isa, const Dispatch& dispatch) {
  const unsigned granule = is_cdna(isa) || dispatch.wave_size == 32 ? 8 : 4;
  const unsigned vgprs = (extract_bits(dispatch.rsrc1, 0, 6) + 1) * granule;
  const unsigned first_agpr = is_cdna(isa) ? (extract_bits(dispatch.rsrc3, 0, 6) + 1) * 4 : vgprs;
  return {isa, static_cast<u8>(dispatch.wave_size), static_cast<u16>(vgprs),
          static_cast<u16>(std::min(first_agpr, vgprs))};
}

Launch launch_of(Isa isa, const Dispatch& dispatch) {
  if (dispatch.wave_size != 64 && (dispatch.wave_size != 32 || is_cdna(isa)))
    stop(FaultKind::bad_dispatch, fmt::format("this chip has no waves of {} lanes", dispatch.wave_size));
  u64 threads = 1;
  for (unsigned axis = 0; axis < 3; ++axis)
    threads *= std::min(std::max(dispatch.block[axis], dispatch.last_block[axis]), most_threads_per_group + 1);
  if (std::ranges::count(dispatch.block, 0) > 0 || threads > most_threads_per_group) {
    stop(FaultKind::bad_dispatch,
         fmt::format("a workgroup of {} x {} x {} threads; from 1 to {} fit", dispatch.block[0], dispatch.block[1],
                     dispatch.block[2], most_threads_per_group));
  }
  const Launch launch{.dispatch = dispatch,
                      .target = target_of(isa, dispatch),
                      .shared_bytes = low32(extract_bits(dispatch.rsrc2, 15, 9)) * (isa == Isa::cdna4 ? 1280 : 512),
                      .waves_per_group = low32(ceil_div(threads, dispatch.wave_size)),
                      .has_scratch = bit(dispatch.rsrc2, 0) && dispatch.scratch_wave_bytes > 0};
  const u64 shared_limit = isa == Isa::cdna4 ? 160_KiB : 64_KiB;
  if (launch.shared_bytes > shared_limit) {
    stop(FaultKind::bad_dispatch,
         fmt::format("{} bytes of shared memory; a workgroup has at most {}", launch.shared_bytes, shared_limit));
  }
  if (launch.has_scratch && dispatch.scratch_waves < launch.waves_per_group) {
    stop(FaultKind::bad_dispatch, fmt::format("scratch memory for {} waves, but a workgroup has {}",
                                              dispatch.scratch_waves, launch.waves_per_group));
  }
  if (dispatch.die >= dispatch.die_count) stop(FaultKind::bad_dispatch, "the compute die is not one of the dispatch's");
  return launch;
}

/// A resident workgroup, and the ones that will follow it there.
struct Resident {
  Resident(const Launch& launch, ComputeUnit& unit, unsigned slot) : group(launch, unit, slot) {}

  Workgroup group;
  u64 next = 0;
  u64 end = 0;
  u64 completed = 0;
};

class Run final : public Execution {
public:
  Run(Isa isa, const Dispatch& dispatch, std::array<UnitCaches, unit_count>& caches) {
    for (unsigned index = 0; index < unit_count; ++index) units_[index].caches = &caches[index];
    try {
      launch_ = launch_of(isa, dispatch);
    } catch (const Stop& stop) {
      fault_ = Fault{.kind = stop.kind, .site = {.pc = dispatch.program}, .message = "cannot launch " + stop.cause};
      return;
    }
    u64 groups = 1;
    for (unsigned axis = 0; axis < 3; ++axis) {
      extent_[axis] = dispatch.groups[axis] - std::min(dispatch.first_group[axis], dispatch.groups[axis]);
      if (__builtin_mul_overflow(groups, extent_[axis], &groups)) groups = ~u64{0};
    }
    total_ = groups > dispatch.die ? ceil_div(groups - dispatch.die, dispatch.die_count) : 0;
  }

  Progress run(Memory& memory, u64 budget) override {
    for (ComputeUnit& unit : units_) {
      unit.memory.attach(memory, memory_lock_);
      unit.caches->code.start_run(launch_.target);
    }
    const u64 start = counters_.instructions;
    while (!fault_ && completed_ < total_) {
      const u64 used = counters_.instructions - start;
      if (used >= budget) return Progress::running;
      run_round(budget - used);
    }
    return fault_ ? Progress::faulted : Progress::finished;
  }

  const Fault& fault() const override { return *fault_; }
  const Counters& counters() const override { return counters_; }
  std::vector<Finding> take_findings() override { return std::exchange(findings_, {}); }

  Site position() const override {
    for (const Resident& resident : residents_)
      if (!resident.group.finished()) return resident.group.position();
    return {.pc = launch_.dispatch.program};
  }

private:
  std::array<u32, 3> group_id(u64 index) const {
    const Dispatch& dispatch = launch_.dispatch;
    u64 ordinal = (index * dispatch.die_count) + dispatch.die;
    std::array<u32, 3> id{};
    for (unsigned axis = 0; axis < 3; ordinal /= extent_[axis++])
      id[axis] = dispatch.first_group[axis] + (ordinal % extent_[axis]);
    return id;
  }

  /// The first workgroup runs alone, to show how long they take and whether they use atomics. Workgroups that do not
  /// end may be waiting for later ones, so more and more are let in.
  void admit(u64 cost) {
    u64 wanted = std::max<u64>(residents_.size(), 1);
    if (!has_atomics_ && counters_.instructions > 0 && total_ - completed_ > instructions_worth_threads / cost)
      wanted = std::max<u64>(wanted, unit_count);
    if (stalled_instructions_ > slice_instructions * wanted) wanted *= 2;
    const u64 with_scratch =
        launch_.has_scratch ? launch_.dispatch.scratch_waves / launch_.waves_per_group : most_resident;
    wanted = std::min({wanted, with_scratch, u64{most_resident}, residents_.size() + (total_ - handed_out_)});
    while (residents_.size() < wanted)
      residents_.emplace_back(launch_, units_[residents_.size() % unit_count], residents_.size());
  }

  void run_round(u64 budget) {
    const bool first = counters_.instructions == 0;
    const u64 cost = std::max<u64>(counters_.instructions / std::max<u64>(completed_, 1), 1);
    admit(cost);
    const u64 slice =
        std::clamp<u64>(budget / residents_.size(), 1, first ? instructions_worth_threads / 4 : slice_instructions);
    const u64 fair = ceil_div(total_ - handed_out_, residents_.size());
    const u64 share = completed_ == 0 || has_atomics_ ? 1 : std::clamp<u64>(slice / cost, 1, std::max<u64>(fair, 1));
    for (Resident& resident : residents_) {
      if (resident.next < resident.end || (!resident.group.finished() && share == 1)) continue;
      resident.next = handed_out_;
      resident.end = handed_out_ += std::min(share, total_ - handed_out_);
    }
    if (has_atomics_ || residents_.size() == 1) {
      for (Resident& resident : residents_) run_slice(resident, slice, true);
    } else {
      run_in_parallel(slice);
    }
    collect();
  }

  void run_slice(Resident& resident, u64 slice, bool alone) const {
    Workgroup& group = resident.group;
    const u64 limit = group.counters.instructions + slice;
    while (!group.finished() || (resident.next < resident.end && group.counters.instructions < limit)) {
      if (group.finished()) group.start(group_id(resident.next++));
      group.run(limit, alone);
      if (!group.finished()) return;
      ++resident.completed;
    }
  }

  void run_in_parallel(u64 slice) {
    std::atomic<unsigned> next_unit = 0;
    const auto work = [&] {
      for (unsigned unit = next_unit++; unit < unit_count; unit = next_unit++)
        for (std::size_t index = unit; index < residents_.size(); index += unit_count)
          run_slice(residents_[index], slice, false);
    };
    static const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, unit_count);
    const bool worth_it = slice * residents_.size() >= instructions_worth_threads;
    std::vector<std::future<void>> helpers;
    // Either policy is allowed, so that a host that refuses threads still works.
    while (worth_it && helpers.size() + 1 < threads) helpers.push_back(std::async(work));
    work();
    for (auto& helper : helpers) helper.get();
  }

  void collect() {
    const u64 completed_before = std::exchange(completed_, 0);
    const u64 instructions_before = std::exchange(counters_, {}).instructions;
    for (Resident& resident : residents_) {
      Workgroup& group = resident.group;
      completed_ += resident.completed;
      has_atomics_ = has_atomics_ || group.met_atomics;
      for (const auto counter :
           {&Counters::instructions, &Counters::matrix_instructions, &Counters::transcendental_instructions,
            &Counters::global_read_bytes, &Counters::global_written_bytes, &Counters::shared_read_bytes,
            &Counters::shared_written_bytes, &Counters::scratch_bytes})
        counters_.*counter += group.counters.*counter;
      for (Finding& finding : std::exchange(group.findings, {}))
        if (reported_.emplace(finding.rule, finding.site.pc).second) findings_.push_back(std::move(finding));
      if (!fault_) fault_ = group.fault;
    }
    stalled_instructions_ =
        completed_ > completed_before ? 0 : stalled_instructions_ + counters_.instructions - instructions_before;
  }

  Launch launch_;
  std::array<u64, 3> extent_{};
  std::array<ComputeUnit, unit_count> units_;
  std::mutex memory_lock_;
  std::deque<Resident> residents_;

  u64 total_ = 0;
  u64 handed_out_ = 0;
  u64 completed_ = 0;
  u64 stalled_instructions_ = 0;
  bool has_atomics_ = false;

  Counters counters_;
  std::optional<Fault> fault_;
  std::vector<Finding> findings_;
  std::set<std::pair<std::string, u64>> reported_;
};

} // namespace

struct Emulator::State {
  Isa isa;
  std::array<UnitCaches, unit_count> caches;
};

Emulator::Emulator(Isa isa) : state_(std::make_unique<State>(isa)) {}
Emulator::~Emulator() = default;

std::unique_ptr<Execution> Emulator::start(const Dispatch& dispatch) {
  return std::make_unique<Run>(state_->isa, dispatch, state_->caches);
}

} // namespace baregpu::amdgcn
