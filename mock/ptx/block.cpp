// A thread block: its warps' first state, their turns, and the barriers between them.
#include "mock/ptx/machine.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

constexpr s64 steps_per_turn = 20'000;
/// Rounds in which every warp only polled, after which other blocks get to run.
constexpr unsigned patience = 4;

u32 thread_count(const Launch& launch) { return launch.block[0] * launch.block[1] * launch.block[2]; }

u64 variable_address(const Machine& machine, const Declaration* variable) {
  return variable->space == Space::shared ? machine.program.shared_offsets.at(variable)
                                          : machine.addresses.at(variable);
}

u64 preset_value(const Warp& warp, const Preset& preset, unsigned lane) {
  const Machine& machine = *warp.machine;
  switch (preset.kind) {
  case Preset::constant: return preset.value;
  case Preset::variable: return variable_address(machine, preset.declaration) + preset.value;
  case Preset::thread_id: return thread_id(warp, lane)[preset.value];
  case Preset::block_id: return warp.block->id[preset.value];
  case Preset::block_size: return machine.launch.block[preset.value];
  case Preset::grid_size: return machine.launch.grid[preset.value];
  case Preset::lane_id: return lane;
  case Preset::warp_id: return warp.index;
  case Preset::lane_mask:
    return low32(((preset.value & 1) * low_mask(lane)) | (preset.value >> 1 & 1) << lane |
                 ((preset.value >> 2) * ~low_mask(lane + 1)));
  case Preset::shared_size: return machine.shared_bytes;
  case Preset::dynamic_shared_size:
    return machine.shared_bytes - std::min(machine.shared_bytes, machine.program.dynamic_shared_offset);
  case Preset::window: return machine.window(static_cast<Space>(preset.value));
  }
  return 0;
}

void fill(Warp& warp, const Preset& preset) {
  const u64 first = preset_value(warp, preset, 0);
  std::fill_n(warp.at(preset.reg), warp_size, low32(first));
  if (preset.words == 2) std::fill_n(warp.at(preset.reg + row), warp_size, high32(first));
  if (preset.kind != Preset::thread_id && preset.kind != Preset::lane_id && preset.kind != Preset::lane_mask) return;
  for (unsigned lane = 1; lane < warp_size; ++lane) warp.at(preset.reg)[lane] = preset_value(warp, preset, lane);
}

const Step& waiting_step(const Warp& warp) { return warp.machine->program.steps[warp.paths.front().pc]; }
unsigned waiting_lane(const Warp& warp) { return std::countr_zero(warp.paths.front().lanes); }

u32 launched_lanes(const Warp& warp) {
  return low_mask(std::min(warp_size, thread_count(warp.machine->launch) - (warp.index * warp_size)));
}

/// A card counts threads that have exited as arrived. Leaving early, with nothing written, is common and harmless.
void report_absent_threads(const Block& block, const Step& step) {
  for (const bool is_error : {true, false}) {
    for (const Warp& warp : block.warps) {
      const u32 absent = launched_lanes(warp) & ~warp.alive & (is_error ? warp.have_written : all_lanes);
      if (absent == 0) continue;
      return report(warp, step, std::countr_zero(absent), "divergent-barrier",
                    "this thread exited without reaching the barrier, which others of its block do", is_error);
    }
  }
}

/// All the threads at an aligned barrier must be at the same instruction.
void check_alignment(const Warp& warp, const Step& first) {
  for (const Path& path : warp.paths) {
    const Step& step = warp.machine->program.steps[path.pc];
    if (&step == &first || step.immediate == 0) continue;
    report(warp, step, std::countr_zero(path.lanes), "divergent-barrier",
           fmt::format("other threads of the block wait at PTX line {}{} instead", first.instruction->line,
                       source_of(*warp.machine, first)));
  }
}

void complete_if_full(Block& block, Barrier& barrier) {
  const bool is_full = barrier.expected != 0 ? barrier.arrivals * warp_size >= barrier.expected
                                             : (block.live_warps & ~barrier.warps) == 0;
  // Warps that have exited no longer count, whatever number was asked for.
  if (barrier.arrivals == 0 || (!is_full && barrier.warps != block.live_warps)) return;
  if (block.has_lost_threads && barrier.expected == 0) report_absent_threads(block, *barrier.step);
  block.warps.front().machine->checker.check(block);
  for (const unsigned index : LanesOf{barrier.warps}) {
    Warp& warp = block.warps[index];
    const auto kind = static_cast<BarrierKind>(waiting_step(warp).mode.variant);
    warp.barrier_result = kind == BarrierKind::all ? barrier.votes == barrier.threads : barrier.votes;
    warp.have_written &= ~warp.alive;
    leave_barrier(warp);
  }
  barrier = {};
}

[[noreturn]] void stop_deadlocked(const Block& block) {
  for (const unsigned index : LanesOf{block.live_warps}) {
    const Warp& warp = block.warps[index];
    for (const Path& path : warp.paths) {
      if (path.state != Path::converging) continue;
      stop(warp, warp.machine->program.steps[path.pc], std::countr_zero(path.lanes), FaultCause::deadlock,
           "it waits for threads of its warp that wait elsewhere");
    }
  }
  const Warp& warp = block.warps[std::countr_zero(block.live_warps)];
  stop(warp, waiting_step(warp), waiting_lane(warp), FaultCause::deadlock, "the barrier can never complete");
}

} // namespace

Dim3 thread_id(const Warp& warp, unsigned lane) {
  const Dim3& size = warp.machine->launch.block;
  const u32 index = (warp.index * warp_size) + lane;
  return {index % size[0], index / size[0] % size[1], index / size[0] / size[1]};
}

void create_block(Block& block, Machine& machine) {
  block.shared = machine.random.bytes(machine.shared_bytes);
  block.warps.resize(ceil_div(thread_count(machine.launch), warp_size));
  for (u32 index = 0; index < block.warps.size(); ++index) {
    Warp& warp = block.warps[index];
    warp.machine = &machine;
    warp.block = &block;
    warp.index = index;
    warp.sites.resize(machine.program.address_sites);
    warp.registers.resize(machine.program.register_words / row);
    warp.words = reinterpret_cast<u32*>(warp.registers.data());
    for (const Preset& preset : machine.program.presets) fill(warp, preset);
    set_stack_top(warp, machine.program.steps.front(), 0, machine.program.frame_size);
  }
}

void start_block(Block& block, Dim3 id) {
  Machine& machine = *block.warps.front().machine;
  block.id = id;
  block.live_warps = low_mask(block.warps.size());
  block.turn = machine.random.below(block.warps.size());
  block.barriers = {};
  block.has_lost_threads = false;
  machine.checker.start(block.log);
  for (Warp& warp : block.warps) {
    warp.alive = warp.active = launched_lanes(warp);
    warp.pc = warp.depth = warp.long_turns = warp.have_written = 0;
    warp.rival = UINT64_MAX;
    std::fill_n(warp.at(fixed::frame), warp_size, 0);
    std::fill_n(warp.at(fixed::stack_top), warp_size, machine.program.frame_size);
    if (!machine.program.calls.empty()) warp.calls = {};
    warp.copies.clear();
    for (const Preset& preset : machine.program.presets) {
      if (preset.kind == Preset::block_id) fill(warp, preset);
    }
  }
}

void arrive_at_barrier(Warp& warp) {
  const Step& step = waiting_step(warp);
  const unsigned lane = waiting_lane(warp);
  const u32 number = warp.at(step.in[0])[lane];
  if (number >= warp.block->barriers.size()) stop(warp, step, lane, FaultCause::trap, "there are only 16 barriers");
  Barrier& barrier = warp.block->barriers[number];
  barrier.expected = warp.at(step.in[1])[lane];
  barrier.threads += std::popcount(warp.alive);
  barrier.votes += warp.barrier_votes;
  if (barrier.arrivals++ == 0) barrier.step = &step;
  check_alignment(warp, barrier.expected == 0 ? *barrier.step : step);
  if (static_cast<BarrierKind>(step.mode.variant) == BarrierKind::arrive) {
    leave_barrier(warp);
  } else {
    barrier.warps |= 1U << warp.index;
    warp.has_arrived = true;
  }
  complete_if_full(*warp.block, barrier);
}

void retire(Warp& warp) {
  Block& block = *warp.block;
  block.live_warps &= ~(1U << warp.index);
  for (Barrier& barrier : block.barriers) {
    if (barrier.warps != 0) complete_if_full(block, barrier);
  }
}

Turn run_block(Block& block, s64& budget) {
  const std::size_t count = block.warps.size();
  std::size_t idle_turns = 0;
  std::size_t polling_turns = 0;
  while (block.live_warps != 0) {
    if (budget <= 0) return Turn::out_of_time;
    if (idle_turns == count) stop_deadlocked(block);
    if (polling_turns == patience * count) return Turn::polling;
    Warp& warp = block.warps[block.turn];
    if (++block.turn == count) block.turn = 0;
    ++idle_turns;
    if (warp.alive == 0 || warp.has_arrived) continue;

    const s64 given = std::min(budget, steps_per_turn);
    s64 left = given;
    const Turn turn = run_warp(warp, left);
    budget -= given - left;
    warp.machine->clock += given - left;
    if (left != given) idle_turns = 0;
    if (turn == Turn::polling) ++polling_turns;
  }
  block.warps.front().machine->checker.check(block);
  return Turn::blocked;
}

} // namespace baregpu::mock::ptx
