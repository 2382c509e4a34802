#include "mock/amdgcn/fusion.hpp"

#include "mock/amdgcn/builder.hpp"
#include "mock/amdgcn/gather.hpp"
#include "mock/amdgcn/operations.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace baregpu::amdgcn {
namespace {

using Steps = std::span<const Step>;

/// The table of a fused step.
struct Fused {
  /// What it stands for, and falls back on unless every lane is enabled.
  std::vector<Step> steps;
  /// For multiply-adds: the result and the sources, in dwords from the wave's first row.
  std::vector<std::array<u32, 4>> rows;
};

[[gnu::noinline]] void run_apart(Wave& wave, const Fused& fused) {
  for (const Step& step : fused.steps) step.run(wave, step);
}

void multiply_adds(Wave& wave, const Step& step) {
  const auto& fused = *static_cast<const Fused*>(step.table);
  if ((wave.sgprs[operand::exec] & wave.sgprs[step.exec]) != all_lanes) return run_apart(wave, fused);
  u32* first = wave.bank(Bank::lanes);
  for (const auto& rows : fused.rows) {
    u32* out = first + rows[0];
    const std::array<const u32*, 3> in{first + rows[1], first + rows[2], first + rows[3]};
    BAREGPU_EACH_LANE
    for (unsigned lane = 0; lane < row_lanes; ++lane) {
      const auto value = [&](unsigned index) { return std::bit_cast<float>(in[index][lane]); };
      out[lane] = std::bit_cast<u32>(std::fma(value(0), value(1), value(2)));
    }
  }
}

std::size_t fuse_multiply_adds(const Target& target, Steps steps, Step& result, Fused& fused) {
  static const Handler fma = operation("v_fma_f32").run;
  for (const Step& step : steps) {
    const std::array slots{step.out, step.in[0], step.in[1], step.in[2]};
    const auto in_wave = [](Slot slot) { return slot.bank <= Bank::uniform; };
    if (step.run != fma || step.exec != operand::exec + step.half || !std::ranges::all_of(slots, in_wave)) break;
    std::ranges::transform(slots, fused.rows.emplace_back().begin(), [&](Slot slot) {
      return slot.offset + (slot.bank == Bank::upper_lanes ? target.rows_per_half() * row_lanes : 0);
    });
  }
  result = {.run = widest<multiply_adds>(), .exec = static_cast<u16>(operand::exec + target.halves() - 1)};
  return fused.rows.size() > 1 ? fused.rows.size() : 0;
}

/// Adds in[0] to in[1] into `out`, and in[2], in[3] and the carry into `flag`. The immediate is the carry's register.
template <bool ScalarFirst> void add_wide(Wave& wave, const Step& step) {
  using namespace gather;
  if (wave.sgprs[operand::exec] != all_lanes) return run_apart(wave, *static_cast<const Fused*>(step.table));
  const std::array<const u32*, 4> in{wave.at(step.in[0]), wave.at(step.in[1]), wave.at(step.in[2]),
                                     wave.at(step.in[3])};
  const std::array out{eights(wave.at(step.out)), eights(wave.at(step.flag))};
  const std::array scalars{*in[0], *in[2]};
  Eight carries{};
#pragma GCC unroll 4
  for (unsigned group = 0; group < groups; ++group) {
    const Eight second = eights(in[1])[group];
    const Eight low = ScalarFirst ? second + scalars[0] : second + eights(in[0])[group];
    const Eight carry = low < second;
    out[0][group] = low;
    const Eight high = eights(in[3])[group] - carry;
    out[1][group] = ScalarFirst ? high + scalars[1] : high + eights(in[2])[group];
    carries |= carry & eights(lane_bits.lane.data())[group];
  }
  const Four four =
      __builtin_shufflevector(carries, carries, 0, 1, 2, 3) | __builtin_shufflevector(carries, carries, 4, 5, 6, 7);
  const Four two = four | __builtin_shufflevector(four, four, 2, 3, 0, 1);
  wave.sgprs[step.immediate] = two[0] | two[1];
}

std::size_t fuse_wide_sum(Steps steps, Step& result) {
  static const Handler add_low = operation("v_add_co_u32").run;
  static const Handler add_high = operation("v_add_co_ci_u32").run;
  const bool scalar = steps[0].run == broadcast_step();
  const std::size_t count = scalar ? 4 : 2;
  if (steps.size() < count) return 0;
  const Step& low = steps[(count / 2) - 1];
  const Step& high = steps[count - 1];
  if (low.run != add_low || high.run != add_high || low.exec != operand::exec || high.exec != operand::exec ||
      high.in[2] != low.flag || high.flag.offset != sgpr::sink)
    return 0;
  if (scalar && (steps[2].run != broadcast_step() || low.in[0] != steps[0].out || high.in[0] != steps[2].out ||
                 steps[2].in[0].offset == low.flag.offset))
    return 0;
  result = {.run = scalar ? widest<add_wide<true>>() : widest<add_wide<false>>(),
            .out = low.out,
            .in = {scalar ? steps[0].in[0] : low.in[0], low.in[1], scalar ? steps[2].in[0] : high.in[0], high.in[1]},
            .flag = high.out,
            .immediate = low.flag.offset};
  return count;
}

} // namespace

void fuse_steps(Block& block) {
  std::vector<Step> result;
  result.reserve(block.steps.size());
  for (Steps rest = block.steps; !rest.empty();) {
    Step step;
    Fused fused;
    std::size_t count = fuse_multiply_adds(block.target, rest, step, fused);
    if (count == 0) count = fuse_wide_sum(rest, step);
    if (count > 0) {
      fused.steps.assign(rest.begin(), rest.begin() + count);
      step.origin = rest[0].origin;
      step.table = block.tables.emplace_back(std::make_shared<Fused>(std::move(fused))).get();
    }
    result.push_back(count > 0 ? step : rest[0]);
    rest = rest.subspan(std::max<std::size_t>(count, 1));
  }
  block.steps = std::move(result);
}

} // namespace baregpu::amdgcn
