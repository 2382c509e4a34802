// Schedules the lanes of one warp. Of the paths that can run, the deepest in calls and then the lowest in rank goes
// first, so lanes that part meet again where their paths join. Lanes that poll memory step aside for the others.
#include "mock/ptx/lanes.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

constexpr u32 polls_per_turn = 16;
/// After this many full turns in a row, lanes that never poll are also made to step aside.
constexpr u32 max_long_turns = 256;

const Step& step_at(const Warp& warp, u32 pc) { return warp.machine->program.steps[pc]; }

u64 priority(const Warp& warp, u32 pc, u32 depth) { return join32(~depth, step_at(warp, pc).rank); }

void park(Warp& warp, u32 pc, Path::State state) {
  add_path(warp, {std::exchange(warp.active, 0), pc, warp.depth, state});
}

/// Makes the best path the running one. False if none can run.
bool resume(Warp& warp) {
  const auto is_ready = [](const Path& path) { return path.state == Path::ready; };
  if (std::ranges::none_of(warp.paths, is_ready)) {
    for (Path& path : warp.paths) {
      if (path.state == Path::sleeping) path.state = Path::ready;
    }
  }
  u64 best = UINT64_MAX;
  for (const Path& path : warp.paths) {
    if (is_ready(path)) best = std::min(best, priority(warp, path.pc, path.depth));
  }
  warp.rival = UINT64_MAX;
  std::erase_if(warp.paths, [&](const Path& path) {
    if (!is_ready(path)) return false;
    const u64 own = priority(warp, path.pc, path.depth);
    if (own != best) {
      warp.rival = std::min(warp.rival, own);
      return false;
    }
    warp.active |= path.lanes;
    warp.pc = path.pc;
    warp.depth = path.depth;
    return true;
  });
  return warp.active != 0;
}

void show_operand(Warp& warp, const Step& step, u32 lanes) {
  copy_lanes(reinterpret_cast<u32*>(&warp.exchanged), warp.at(step.in[0]), lanes, 1 + (step.wide & 1));
}

/// The converging lanes whose partners have all come to the same kind of step with the same mask.
u32 find_converged(const Warp& warp) {
  std::array<const Step*, warp_size> steps{};
  u32 waiting = 0;
  for (const Path& path : warp.paths) {
    if (path.state != Path::converging) continue;
    waiting |= path.lanes;
    for (const unsigned lane : LanesOf{path.lanes}) steps[lane] = &step_at(warp, path.pc);
  }
  const auto members = [&](unsigned lane) { return warp.at(steps[lane]->in[3])[lane] & warp.alive; };
  const auto match = [&](unsigned a, unsigned b) {
    if (members(a) != members(b)) return false;
    return steps[a]->flow == Flow::aligned ? steps[a] == steps[b] : steps[a]->run == steps[b]->run;
  };
  u32 converged = 0;
  for (const unsigned lane : LanesOf{waiting}) {
    if ((converged >> lane & 1) != 0 || (members(lane) & ~waiting) != 0) continue;
    bool all_match = true;
    for (const unsigned other : LanesOf{members(lane)}) all_match = all_match && match(lane, other);
    if (all_match) converged |= members(lane) | 1U << lane;
  }
  return converged;
}

/// Runs the steps that lanes have converged on. No lanes may be running.
void release_converged(Warp& warp) {
  const u32 converged = find_converged(warp);
  if (converged == 0) return;
  std::vector<Path> released;
  for (Path& path : warp.paths) {
    if ((path.lanes & converged) == 0) continue;
    released.push_back({path.lanes & converged, path.pc, path.depth});
    path.lanes &= ~converged;
    show_operand(warp, step_at(warp, path.pc), released.back().lanes);
  }
  std::erase_if(warp.paths, [](const Path& path) { return path.lanes == 0; });
  for (const Path& path : released) {
    warp.active = path.lanes;
    step_at(warp, path.pc).run(warp, step_at(warp, path.pc));
    add_path(warp, {path.lanes, path.pc + 1, path.depth});
  }
  warp.active = 0;
}

void converge(Warp& warp, const Step& step) {
  u32 needed = 0;
  if (warp.active != warp.alive) {
    for (const unsigned lane : LanesOf{warp.active}) needed |= warp.at(step.in[3])[lane];
  }
  if ((needed & warp.alive & ~warp.active) == 0) {
    if (step.flow == Flow::exchange) show_operand(warp, step, warp.active);
    step.run(warp, step);
  } else {
    park(warp, warp.pc - 1, Path::converging);
    release_converged(warp);
  }
}

void arrive_if_all_wait(Warp& warp) {
  if (std::ranges::all_of(warp.paths, [](const Path& path) { return path.state == Path::at_barrier; }))
    arrive_at_barrier(warp);
}

void exit_lanes(Warp& warp) {
  warp.alive &= ~std::exchange(warp.active, 0);
  warp.block->has_lost_threads = true;
  if (warp.alive == 0) return retire(warp);
  release_converged(warp);
  arrive_if_all_wait(warp);
}

void branch_by_table(Warp& warp, const Step& step) {
  for (const unsigned lane : LanesOf{std::exchange(warp.active, 0)}) {
    const u32 index = warp.at(step.in[0])[lane];
    if (index >= step.list->size()) stop(warp, step, lane, FaultCause::trap, "the index is past the last target");
    add_path(warp, {1U << lane, (*step.list)[index], warp.depth});
  }
}

/// `warp.pc` is already past the step.
void steer(Warp& warp, const Step& step) {
  switch (step.flow) {
  case Flow::next:
  case Flow::join: break;
  case Flow::branch: {
    const u32 taken = (*warp.at(step.in[0]) ^ low32(step.immediate)) & warp.active;
    if (taken == warp.active) {
      warp.pc = step.target;
    } else if (taken != 0) {
      warp.active &= ~taken;
      add_path(warp, {taken, step.target, warp.depth});
    }
    break;
  }
  case Flow::branch_table: branch_by_table(warp, step); break;
  case Flow::call: call_function(warp, step); break;
  case Flow::leave: leave_function(warp); break;
  case Flow::exit: exit_lanes(warp); break;
  case Flow::barrier:
    warp.barrier_votes += std::popcount(*warp.at(step.in[2]) & warp.active);
    park(warp, warp.pc - 1, Path::at_barrier);
    arrive_if_all_wait(warp);
    break;
  case Flow::exchange:
  case Flow::aligned: converge(warp, step); break;
  }
}

Turn end_turn(Warp& warp) {
  const bool is_polling = warp.polls >= polls_per_turn;
  if (warp.active != 0 && (is_polling || ++warp.long_turns % max_long_turns == 0)) park(warp, warp.pc, Path::sleeping);
  if (is_polling) warp.block->log.has_own_ordering = true;
  return is_polling ? Turn::polling : Turn::out_of_time;
}

} // namespace

void add_path(Warp& warp, const Path& path) {
  if (path.state == Path::ready) warp.rival = std::min(warp.rival, priority(warp, path.pc, path.depth));
  for (Path& other : warp.paths) {
    if (other.pc == path.pc && other.depth == path.depth && other.state == path.state) {
      other.lanes |= path.lanes;
      return;
    }
  }
  warp.paths.push_back(path);
}

void leave_barrier(Warp& warp) {
  for (Path& path : warp.paths) {
    const Step& step = step_at(warp, path.pc++);
    path.state = Path::ready;
    warp.active = path.lanes;
    if (step.run != nullptr) step.run(warp, step);
  }
  warp.active = 0;
  warp.barrier_votes = 0;
  warp.has_arrived = false;
}

Turn run_warp(Warp& warp, s64& budget) {
  const Step* const steps = warp.machine->program.steps.data();
  warp.polls = 0;
  while (warp.active != 0 || resume(warp)) {
    const Step* step = steps + warp.pc;
    for (; step->flow == Flow::next; ++step) step->run(warp, *step);
    const u32 next = step - steps + 1;
    budget -= next - std::exchange(warp.pc, next);
    steer(warp, *step);
    if (warp.rival != UINT64_MAX && warp.active != 0 && priority(warp, warp.pc, warp.depth) >= warp.rival) {
      park(warp, warp.pc, Path::ready);
      resume(warp);
    }
    // Only a loop can be waiting, and stepping aside anywhere else would part lanes for nothing.
    const bool has_looped = step->flow == Flow::branch && steps[step->target].rank <= step->rank;
    if (!has_looped) {
      if (budget <= 0) return Turn::out_of_time;
    } else if (budget <= 0 || warp.polls >= polls_per_turn) {
      return end_turn(warp);
    }
  }
  return Turn::blocked;
}

} // namespace baregpu::mock::ptx
