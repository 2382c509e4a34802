#include "mock/amdgcn/wait_checker.hpp"

#include "mock/amdgcn/workgroup.hpp"

#include <fmt/core.h>

namespace baregpu::amdgcn {
namespace {

/// A wave stalls rather than let a counter pass this.
constexpr unsigned largest_count = 63;
constexpr std::size_t most_states = 1 << 16;

using Load = Pending::Load;

bool overlap(const Load& load, const Effect& effect) {
  return load.first < effect.first + effect.count && effect.first < load.first + load.count;
}

bool is_completed_by(const Load& load, const Effect& wait) {
  // A flat load may come from LDS, and a compiler that knows so waits for that alone.
  if (load.kind == Effect::issue_flat && wait.counter == Counter::shared) return wait.count == 0;
  return load.counter == wait.counter && load.followers >= wait.count;
}

void issue(std::vector<Load>& loads, const Effect& effect) {
  // Scalar loads return in any order: only a count of zero says anything about them.
  for (Load& load : loads)
    if (load.counter == effect.counter && load.counter != Counter::scalar) ++load.followers;
  std::erase_if(loads,
                [&](const Load& load) { return load.followers >= largest_count || load.pc == effect.origin->pc; });
  if (effect.count > 0)
    loads.push_back({effect.origin->pc, effect.first, effect.count, effect.kind, effect.counter, 0});
}

void use(std::vector<Load>& loads, const Effect& effect, Wave& wave) {
  std::erase_if(loads, [&](const Load& load) {
    if (!overlap(load, effect) || (load.kind == Effect::issue_half && effect.kind != Effect::read)) return false;
    const unsigned code = std::max(load.first, effect.first);
    const u64 exec = wave.mask(operand::exec);
    wave.group->report(
        "missing-waitcnt", *effect.origin, (wave.index * wave.size) + (exec == 0 ? 0 : std::countr_zero(exec)),
        fmt::format("{} {}{} before waiting for the load at {:#x} that fills it",
                    effect.kind == Effect::write ? "overwrites" : "uses", "sva"[code / 256], code % 256, load.pc));
    return true;
  });
}

} // namespace

const Pending* WaitChecker::follow(const Block& block, Wave& wave) {
  Pending state = *wave.pending;
  for (const Effect& effect : block.effects) {
    if (effect.kind == Effect::wait)
      std::erase_if(state.loads, [&](const Load& load) { return is_completed_by(load, effect); });
    else if (effect.kind >= Effect::issue)
      issue(state.loads, effect);
    else
      use(state.loads, effect, wave);
  }
  if (states_.size() >= most_states && !states_.contains(state)) return idle_;
  return &*states_.insert(std::move(state)).first;
}

} // namespace baregpu::amdgcn
