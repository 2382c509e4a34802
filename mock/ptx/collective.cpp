// Instructions in which the threads of a warp see each other's values: shuffles, votes, matches and reductions.
#include "mock/ptx/decoder.hpp"

#include <algorithm>
#include <cmath>

namespace baregpu::mock::ptx {
namespace {

u32 members_of(const Warp& warp, const Step& step, unsigned lane) { return warp.at(step.in[3])[lane] & warp.alive; }

/// Takes the mask from the last operand. Old forms without .sync act on whichever lanes are running.
Reg take_members(Decoder& decoder, std::size_t other_operands) {
  const bool has_mask = decoder.take("sync");
  decoder.expect_operands(other_operands + (has_mask ? 1 : 0));
  if (has_mask) return decoder.source(other_operands, type::b32);
  const Handler run = [](Warp& warp, const Step& step) {
    for (const unsigned lane : LanesOf{warp.active}) warp.at(step.out)[lane] = warp.active;
  };
  return decoder.compute(run, type::b32, {});
}

/// The first operand is `d` or `d|p`; `p` goes to data[0].
Step& emit_exchange(Decoder& decoder, Handler run, Type result, std::initializer_list<Reg> in) {
  const std::span<const Operand> results = Decoder::elements(decoder.operand(0));
  if (results.empty()) decoder.malformed("expected a register for the result");
  const Reg flag = results.size() > 1 ? decoder.destination(results[1], type::pred) : decoder.temporary(type::pred);
  Step& step = decoder.emit(run, decoder.destination(results[0], result), in);
  step.flow = Flow::exchange;
  step.data[0] = flag;
  return step;
}

enum ShuffleMode : u8 { up, down, butterfly, indexed };

template <ShuffleMode Direction> void run_shuffle(Warp& warp, const Step& step) {
  const u32* distances = warp.at(step.in[1]);
  const u32* limits = warp.at(step.in[2]);
  u32 in_range = 0;
  for (s32 lane = 0; lane < s32{warp_size}; ++lane) {
    const s32 b = distances[lane] & 31;
    const s32 segment = limits[lane] >> 8 & 31;
    const s32 bound = (lane & segment) | (limits[lane] & 31 & ~segment);
    const s32 sources[] = {lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)};
    const bool is_inside = Direction == up ? sources[up] >= bound : sources[Direction] <= bound;
    in_range |= -u32{is_inside} & lane_bits.lanes[lane];
    warp.staging[1].lanes[lane] = is_inside ? sources[Direction] : lane;
  }
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    warp.staging[0].lanes[lane] = warp.exchanged[0].lanes[warp.staging[1].lanes[lane]];
  }
  copy_lanes(warp.at(step.out), warp.staging[0].lanes.data(), warp.active);
  warp.write_predicate(step.data[0], in_range);
}

void decode_shuffle(Decoder& decoder) {
  const Handler handlers[] = {fastest<run_shuffle<up>>(), fastest<run_shuffle<down>>(),
                              fastest<run_shuffle<butterfly>>(), fastest<run_shuffle<indexed>>()};
  const Handler run = handlers[decoder.require_one({"up", "down", "bfly", "idx"})];
  decoder.require_one({"b32"});
  const Reg members = take_members(decoder, 4);
  emit_exchange(decoder, run, type::b32,
                {decoder.source(1, type::b32), decoder.source(2, type::b32), decoder.source(3, type::b32), members});
}

enum VoteMode : u8 { all, any, uniform, ballot };

void run_vote(Warp& warp, const Step& step) {
  u32 votes = 0;
  for (unsigned lane = 0; lane < warp_size; ++lane) votes |= warp.exchanged[0].lanes[lane] << 31 >> (31 - lane);
  u32 mask = 0;
  for (const unsigned lane : LanesOf{warp.active}) {
    const u32 members = members_of(warp, step, lane);
    const u32 in_favour = votes & members;
    const bool answers[] = {in_favour == members, in_favour != 0, in_favour == members || in_favour == 0};
    if (step.mode.variant == ballot)
      warp.at(step.out)[lane] = in_favour;
    else
      mask |= u32{answers[step.mode.variant]} << lane;
  }
  if (step.mode.variant != ballot) warp.write_predicate(step.out, mask);
}

void decode_vote(Decoder& decoder) {
  const u8 mode = decoder.require_one({"all", "any", "uni", "ballot"});
  decoder.take_type();
  const Reg members = take_members(decoder, 2);
  const Reg vote = decoder.compute(lanes([](bool a) { return u32{a}; }), type::b32, {decoder.source(1, type::pred)});
  emit_exchange(decoder, run_vote, mode == ballot ? type::b32 : type::pred, {vote, 0, 0, members}).mode.variant = mode;
}

void run_match(Warp& warp, const Step& step) {
  const auto value = [&](unsigned lane) {
    return join32(step.wide != 0 ? warp.exchanged[1].lanes[lane] : 0, warp.exchanged[0].lanes[lane]);
  };
  u32 all_equal = 0;
  for (const unsigned lane : LanesOf{warp.active}) {
    const u32 members = members_of(warp, step, lane);
    u32 equal = 0;
    for (const unsigned other : LanesOf{members}) equal |= u32{value(other) == value(lane)} << other;
    all_equal |= u32{equal == members} << lane;
    warp.at(step.out)[lane] = step.mode.variant == any || equal == members ? equal : 0;
  }
  warp.write_predicate(step.data[0], all_equal);
}

void decode_match(Decoder& decoder) {
  const u8 mode = decoder.require_one({"all", "any"});
  const bool is_wide = decoder.require_one({"b32", "b64"}) == 1;
  const Reg members = take_members(decoder, 2);
  const Reg value = decoder.source(1, is_wide ? type::b64 : type::b32);
  Step& step = emit_exchange(decoder, run_match, type::b32, {value, 0, 0, members});
  step.mode.variant = mode;
  step.wide = is_wide;
}

/// The variants are in the order of decode_reduction's names.
u32 reduce(u32 a, u32 b, const Mode& mode) {
  const bool is_less = mode.type.is_signed() ? static_cast<s32>(a) < static_cast<s32>(b) : a < b;
  const u32 results[] = {a + b, is_less ? a : b, is_less ? b : a, a & b, a | b, a ^ b};
  return results[mode.variant];
}

void run_reduction(Warp& warp, const Step& step) {
  u32 known_members = 0;
  u32 result = 0;
  for (const unsigned lane : LanesOf{warp.active}) {
    const u32 members = members_of(warp, step, lane) | 1U << lane;
    if (members != std::exchange(known_members, members)) {
      result = warp.exchanged[0].lanes[lane];
      for (const unsigned other : LanesOf{members & ~(1U << lane)}) {
        result = reduce(result, warp.exchanged[0].lanes[other], step.mode);
      }
    }
    warp.at(step.out)[lane] = result;
  }
}

void decode_reduction(Decoder& decoder) {
  const u8 operation = decoder.require_one({"add", "min", "max", "and", "or", "xor"});
  const Type type = decoder.require_one({"s32", "u32", "b32"}) == 0 ? type::s32 : type::b32;
  const Reg members = take_members(decoder, 2);
  Step& step = emit_exchange(decoder, run_reduction, type, {decoder.source(1, type), 0, 0, members});
  step.mode = {.type = type, .variant = operation};
}

void decode_election(Decoder& decoder) {
  const Handler run = [](Warp& warp, const Step& step) {
    u32 leaders = 0;
    for (const unsigned lane : LanesOf{warp.active}) {
      const unsigned leader = std::countr_zero(members_of(warp, step, lane));
      leaders |= u32{leader == lane} << lane;
      warp.at(step.out)[lane] = leader;
    }
    warp.write_predicate(step.data[0], leaders);
  };
  emit_exchange(decoder, run, type::b32, {0, 0, 0, take_members(decoder, 1)});
}

} // namespace

void add_collective_opcodes(Opcodes& opcodes) {
  opcodes["shfl"] = decode_shuffle;
  opcodes["vote"] = decode_vote;
  opcodes["match"] = decode_match;
  opcodes["redux"] = decode_reduction;
  opcodes["elect"] = decode_election;
  opcodes["activemask"] = [](Decoder& decoder) {
    decoder.require_one({"b32"});
    const Reg running = take_members(decoder, 1);
    decoder.emit(move_handler(1), decoder.destination(0, type::b32), {running});
  };
}

} // namespace baregpu::mock::ptx
