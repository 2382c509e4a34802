#include "mock/amdgcn/workgroup.hpp"

#include "base/bits.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baregpu::amdgcn {
namespace {

/// How long a wave runs before the next has a turn, so that one that spins cannot starve the one it waits for.
constexpr u64 turn_instructions = 1 << 14;

/// What LDS holds at first: a NaN in every float format, and a large integer.
constexpr std::byte unwritten{0xff};

std::string cause_of(const Stop& stop) {
  if (stop.kind != FaultKind::page_fault && stop.kind != FaultKind::memory_violation) return stop.cause;
  static constexpr std::array<std::string_view, 3> verbs{"reading", "writing", "fetching code from"};
  return fmt::format("{} {} {:#x}", stop.cause, verbs.at(static_cast<std::size_t>(stop.access)), stop.address);
}

u64 initial_mode(const Launch& launch) {
  const u32 rsrc1 = launch.dispatch.rsrc1;
  const u64 mode = extract_bits(rsrc1, 12, 8) | extract_bits(rsrc1, 26, 1) << mode::f16_overflow;
  // DX10_CLAMP and IEEE, which RDNA4 dropped.
  return launch.target.isa == Isa::rdna4 ? mode
                                         : mode | extract_bits(rsrc1, 21, 1) << 8 | extract_bits(rsrc1, 23, 1) << 9;
}

} // namespace

std::string describe(const Site& site, u64 program) {
  const auto offset = static_cast<i64>(site.pc - program);
  return fmt::format("{}{}at {:#x} (entry{:+#x}), workgroup ({}, {}, {}), thread ({}, {}, {})", site.instruction,
                     site.instruction.empty() ? "" : " ", site.pc, offset, site.group[0], site.group[1], site.group[2],
                     site.thread[0], site.thread[1], site.thread[2]);
}

Workgroup::Workgroup(const Launch& launch, ComputeUnit& unit, unsigned slot)
    : launch_(launch), unit_(unit), waves_(launch.waves_per_group), shared_(launch.shared_bytes, unwritten),
      shared_checker_(*this, launch.shared_bytes, unit.caches->clean_shared_logs) {
  const std::size_t rows_per_half = launch.target.rows_per_half();
  registers_.resize(waves_.size() * launch.target.halves() * rows_per_half);
  for (unsigned index = 0; index < waves_.size(); ++index) {
    Wave& wave = waves_[index];
    Row* lower = &registers_[index * launch.target.halves() * rows_per_half];
    Row* upper = lower + ((launch.target.halves() - 1) * rows_per_half);
    wave.bank(Bank::lanes) = wave.bank(Bank::uniform) = lower->lane.data();
    wave.bank(Bank::upper_lanes) = upper->lane.data();
    wave.bank(Bank::scalars) = wave.bank(Bank::masks) = wave.sgprs.data();
    wave.size = launch.target.wave_size;
    wave.index = index;
    wave.group = this;
    wave.scratch = dispatch().scratch_base + (((u64{slot} * waves_.size()) + index) * dispatch().scratch_wave_bytes);
    wave.sgprs[sgpr::ones] = wave.sgprs[sgpr::ones + 1] = all_lanes;
    const u32 shared_base = dispatch().sh_mem_bases & 0xffff0000;
    const u32 private_base = dispatch().sh_mem_bases << 16;
    std::ranges::copy(std::array<u32, 8>{0, shared_base, ~0U, shared_base, 0, private_base, ~0U, private_base},
                      &wave.sgprs[sgpr::apertures]);
  }
}

void Workgroup::start(const std::array<u32, 3>& id) {
  id_ = id;
  for (unsigned axis = 0; axis < 3; ++axis) {
    const bool partial = id[axis] + 1 == dispatch().groups[axis] && dispatch().last_block[axis] != 0;
    size_[axis] = partial ? dispatch().last_block[axis] : dispatch().block[axis];
  }
  const unsigned threads = size_[0] * size_[1] * size_[2];
  live_waves_ = ceil_div(threads, dispatch().wave_size);
  next_wave_ = waves_at_barrier_ = 0;
  barriers_passed_ = 0;
  first_ended_.reset();
  shared_checker_.start_workgroup();

  // The first register holds the thread's position, with ten bits for each axis that the dispatch asks for.
  const u32 axes = low_mask(10 * (std::min<u64>(extract_bits(dispatch().rsrc2, 11, 2), 2) + 1));
  std::array<u32, 3> thread{};
  for (Wave& wave : waves_) {
    wave.state = WaveState::ended;
    if (wave.index >= live_waves_) continue;
    wave.launched = low_mask(std::min(threads - (wave.index * wave.size), wave.size));
    start_wave(wave);
    for (unsigned lane = 0; lane < wave.size; ++lane) {
      wave.lane(Slot{}.row(temporary_rows), lane) = (thread[0] | thread[1] << 10 | thread[2] << 20) & axes;
      if (++thread[0] < size_[0]) continue;
      thread[0] = 0;
      if (++thread[1] == size_[1]) thread = {0, 0, thread[2] + 1};
    }
  }
}

void Workgroup::start_wave(Wave& wave) {
  const u32 rsrc2 = dispatch().rsrc2;
  wave.state = WaveState::running;
  wave.pc = dispatch().program;
  wave.last_run = {wave.pc, {}};
  wave.mode = initial_mode(launch_);
  wave.barriers_signalled = 0;
  wave.pending = unit_.waits.idle();
  wave.sgprs[operand::exec] = low32(wave.launched);
  wave.sgprs[operand::exec + 1] = high32(wave.launched);

  u32* next = std::copy_n(dispatch().user_data.begin(), extract_bits(rsrc2, 1, 5), wave.sgprs.data());
  if (launch_.target.isa == Isa::rdna4) {
    wave.sgprs[operand::ttmp + 7] = (id_[1] & 0xffff) | id_[2] << 16;
    wave.sgprs[operand::ttmp + 8] = wave.index << 25;
    wave.sgprs[operand::ttmp + 9] = id_[0];
    return;
  }
  for (unsigned axis = 0; axis < 3; ++axis)
    if (bit(rsrc2, 7 + axis)) *next++ = id_[axis];
  const unsigned index_shift = launch_.target.isa == Isa::rdna3 ? 20 : 6;
  if (bit(rsrc2, 10)) *next = (wave.index == 0 ? 1U << 31 : 0) | wave.index << index_shift | live_waves_;
}

void Workgroup::run(u64 limit, bool alone) {
  while (live_waves_ > 0 && counters.instructions < limit && !fault) {
    Wave& wave = waves_[next_wave_];
    const bool released = wave.state == WaveState::at_barrier && wave.barriers_signalled <= barriers_passed_;
    if (released || wave.state == WaveState::yielded) wave.state = WaveState::running;
    if (wave.state == WaveState::running) {
      if (!run_wave(wave, std::min(limit, counters.instructions + turn_instructions), alone)) return;
    } else if (wave.state == WaveState::at_barrier) {
      // Waiting takes time too, so a barrier that never completes uses the budget up like any endless kernel.
      ++counters.instructions;
    }
    next_wave_ = next_wave_ + 1 == waves_.size() ? 0 : next_wave_ + 1;
  }
}

bool Workgroup::run_wave(Wave& wave, u64 limit, bool alone) {
  const Step* step = nullptr;
  try {
    Block* block = nullptr;
    while (wave.state == WaveState::running && counters.instructions < limit) {
      step = nullptr;
      block = &unit_.caches->code.find(wave, block, unit_.memory);
      if (block->has_atomics) {
        met_atomics = true;
        if (!alone) return false;
      }
      unit_.waits.enter(*block, wave);
      wave.bank(Bank::constants) = wave.bank(Bank::tables) = reinterpret_cast<u32*>(block->constants.data());
      wave.bank(Bank::literals) = block->literals.data();
      wave.pc = block->end;
      counters.instructions += block->instructions;
      counters.matrix_instructions += block->matrix_instructions;
      counters.transcendental_instructions += block->transcendental_instructions;
      const Step* const end = block->steps.data() + block->steps.size();
      for (step = block->steps.data(); step != end; ++step) step->run(wave, *step);
    }
    if (block != nullptr) wave.last_run = block->origins[block->instructions - 1];
  } catch (const Stop& stop) {
    const Origin origin = step != nullptr ? *step->origin : Origin{wave.pc, unit_.caches->code.failed_instruction()};
    const u64 exec = wave.mask(operand::exec);
    const unsigned lane =
        step != nullptr ? (step->half * row_lanes) + stop.lane : (exec == 0 ? 0 : std::countr_zero(exec));
    const Site site = site_of(origin, (wave.index * wave.size) + lane);
    fault =
        Fault{stop.kind, site, stop.address, stop.access, cause_of(stop) + ": " + describe(site, dispatch().program)};
  }
  return true;
}

bool Workgroup::signal_barrier(Wave& wave, const Origin& origin) {
  if (const u64 absent = wave.launched & ~wave.mask(operand::exec); absent != 0) {
    report("divergent-barrier", origin, (wave.index * wave.size) + std::countr_zero(absent),
           "this thread does not reach a barrier that others of its wave do");
  }
  if (wave.barriers_signalled > barriers_passed_) return false;
  ++wave.barriers_signalled;
  barrier_ = origin;
  const bool first = waves_at_barrier_++ == 0;
  if (waves_at_barrier_ == live_waves_) release_barrier();
  return first;
}

void Workgroup::end_wave(Wave& wave) {
  wave.state = WaveState::ended;
  --live_waves_;
  if (wave.barriers_signalled > barriers_passed_)
    --waves_at_barrier_;
  else if (!first_ended_)
    first_ended_ = wave.index;
  if (live_waves_ == 0)
    shared_checker_.judge();
  else if (waves_at_barrier_ == live_waves_)
    release_barrier();
}

/// Hardware does not wait for waves that have ended, which is how it hides this bug.
void Workgroup::release_barrier() {
  if (first_ended_) {
    report("divergent-barrier", barrier_, *first_ended_ * dispatch().wave_size,
           "this thread ended without reaching a barrier that others of its workgroup do");
  }
  ++barriers_passed_;
  waves_at_barrier_ = 0;
  shared_checker_.judge();
}

Site Workgroup::site_of(const Origin& origin, unsigned thread) const {
  return {origin.pc,
          std::string(origin.name),
          id_,
          {thread % size_[0], (thread / size_[0]) % size_[1], thread / (size_[0] * size_[1])}};
}

Site Workgroup::position() const {
  const auto live = std::ranges::find_if(waves_, [](const Wave& wave) { return wave.state != WaveState::ended; });
  const auto running = std::ranges::find(waves_, WaveState::running, &Wave::state);
  const Wave& wave = running != waves_.end() ? *running : *live;
  return site_of(wave.last_run, wave.index * wave.size);
}

void Workgroup::report(std::string_view rule, const Origin& origin, unsigned thread, std::string_view what) {
  if (!is_first_time(rule, origin)) return;
  const Site site = site_of(origin, thread);
  findings.push_back({std::string(rule), site, fmt::format("{}: {}", what, describe(site, dispatch().program))});
}

} // namespace baregpu::amdgcn
