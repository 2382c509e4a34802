#include "base/bits.hpp"
#include "mock/amdgcn/bit_tricks.hpp"
#include "mock/amdgcn/builder.hpp"
#include "mock/amdgcn/lanes.hpp"

#include <algorithm>

/// Instructions that move values between lanes, or between registers chosen at run time.
namespace baregpu::amdgcn {
namespace {

constexpr u32 no_lane = 64;

/// What a shuffle does for a lane whose source is disabled or does not exist. By default the lane is not written.
enum ShuffleOption : u8 { fetch_inactive = 1, read_zero = 2 };

/// Each lane of `out` gets the lane of in[0] that in[1] names. `flag` gets the lanes to write, within `immediate`.
void shuffle(Wave& wave, const Step& step) {
  const u64 exec = wave.mask(operand::exec);
  const u64 readable = (step.option & fetch_inactive) != 0 ? low_mask(wave.size) : exec;
  u64 found = 0;
  for (unsigned lane = 0; lane < wave.size; ++lane) {
    const u32 from = wave.lane(step.in[1], lane);
    const bool exists = from < no_lane && bit(readable, from);
    wave.lane(step.out, lane) = exists ? wave.lane(step.in[0], from) : 0;
    found |= u64{exists} << lane;
  }
  const u64 written = exec & step.immediate & ((step.option & read_zero) != 0 ? ~u64{0} : found);
  wave.at(step.flag)[0] = low32(written);
  wave.at(step.flag)[1] = high32(written);
}

Slot emit_shuffle(Builder& builder, Slot rows, unsigned count, Slot from, u8 option, u64 writable = ~u64{0}) {
  const Slot out = builder.temporary(count);
  const Slot enabled = builder.scalar_temporary();
  for (unsigned row = 0; row < count; ++row) {
    builder.emit({.run = shuffle,
                  .out = out.row(row),
                  .in = {rows.row(row), from},
                  .flag = enabled,
                  .option = option,
                  .immediate = static_cast<i64>(writable)});
  }
  builder.enabled = enabled.offset;
  return out;
}

u32 dpp_source(u32 control, unsigned lane, bool cdna) {
  const unsigned row = lane & ~15U;
  const unsigned column = lane & 15;
  const unsigned amount = control & 15;
  if (control < 0x100) return (lane & ~3U) | ((control >> (2 * (lane & 3))) & 3);
  switch (control >> 4) {
  case 0x10: return column + amount < 16 ? lane + amount : no_lane;
  case 0x11: return column >= amount ? lane - amount : no_lane;
  case 0x12: return row | ((column - amount) & 15);
  case 0x15: return row | amount;
  case 0x16: return row | (column ^ amount);
  default: break;
  }
  if (control == 0x140) return lane ^ 15;
  if (control == 0x141) return lane ^ 7;
  switch (cdna ? control : 0) {
  case 0x130: return lane + 1;
  case 0x134: return (lane + 1) & 63;
  case 0x138: return lane > 0 ? lane - 1 : no_lane;
  case 0x13c: return (lane - 1) & 63;
  case 0x142: return row > 0 ? row - 1 : no_lane;
  case 0x143: return lane >= 32 ? 31 : no_lane;
  default: stop(FaultKind::illegal_instruction, "the DPP control is not one of this chip's");
  }
}

u32 swizzle_source(u32 pattern, unsigned lane) {
  const u32 mask = pattern & 31;
  const u32 middle = (pattern >> 5) & 31;
  u32 from = ((lane & mask) | middle) ^ ((pattern >> 10) & 31);
  if (pattern >= 0xe000)
    from = (reverse_bits(u32{lane}) >> 27 >> std::popcount(mask)) | (lane & mask);
  else if (pattern >= 0xc000)
    from = (lane & mask) | ((bit(pattern, 10) ? lane - middle : lane + middle) & ~mask);
  else if (pattern >= 0x8000)
    from = (lane & ~3U) | ((pattern >> (2 * (lane & 3))) & 3);
  return (lane & 32) | (from & 31);
}

/// Each enabled lane sends in[0] to the lane that in[1] names; the highest sender wins.
void scatter(Wave& wave, const Step& step) {
  for (unsigned lane = 0; lane < wave.size; ++lane) wave.lane(step.out, lane) = 0;
  for (unsigned lane = 0; lane < wave.size; ++lane)
    if (bit(wave.mask(operand::exec), lane))
      wave.lane(step.out, wave.lane(step.in[1], lane)) = wave.lane(step.in[0], lane);
}

void lower_permute(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  const Slot first = builder.vgprs(instruction.src[0], 1, Effect::read);
  Slot result;
  if (name == "ds_swizzle_b32") {
    const Slot from = builder.table([&](unsigned lane) { return swizzle_source(instruction.immediate, lane); });
    result = emit_shuffle(builder, first, 1, from, read_zero);
  } else {
    // RDNA3 permutes each half of a wave of 64 apart.
    const bool whole_wave = builder.target().wave_size == 64 && builder.isa() != Isa::rdna3;
    const Slot address = builder.compute("v_add_nc_u32", {first, builder.constant(instruction.immediate)});
    const Slot half = builder.table([&](unsigned lane) { return whole_wave ? 0 : lane & 32; });
    const Slot other = builder.compute("v_or_b32", {builder.field(address, 2, whole_wave ? 6 : 5, false), half});
    const Slot data = builder.vgprs(instruction.src[1], 1, Effect::read);
    if (name == "ds_permute_b32") {
      result = builder.temporary();
      builder.emit({.run = scatter, .out = result, .in = {data, other}});
    } else {
      result = emit_shuffle(builder, data, 1, other, contains(name, "_fi_") ? fetch_inactive : read_zero);
    }
  }
  builder.assign(builder.vgprs(instruction.dst, 1, {}), "v_mov_b32", {result});
  builder.record({.kind = Effect::issue, .counter = Counter::shared, .first = instruction.dst, .count = 1});
}

void lower_permlane(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  const Slot data = builder.vgprs(instruction.src[0], 1, Effect::read);
  const Slot out = builder.vgprs(instruction.dst, 1, Effect::write);
  if (name == "v_permlane64_b32") {
    if (builder.target().wave_size == 32) return;
    const Slot from = builder.table([](unsigned lane) { return lane ^ 32; });
    return builder.assign(out, "v_mov_b32", {emit_shuffle(builder, data, 1, from, fetch_inactive)});
  }
  Slot selectors = builder.source(instruction.src[1], Type::b32);
  if (!contains(name, "_var_")) {
    const Slot upper = builder.table([](unsigned lane) { return bit(lane, 3) ? ~0U : 0; });
    selectors = builder.compute("v_bfi_b32", {upper, builder.source(instruction.src[2], Type::b32), selectors});
    selectors =
        builder.compute("v_lshrrev_b32", {builder.table([](unsigned lane) { return 4 * (lane & 7); }), selectors});
  }
  const Slot rows = builder.table([&](unsigned lane) { return (lane & ~15U) ^ (contains(name, "x16") ? 16 : 0); });
  const Slot from = builder.compute("v_and_or_b32", {selectors, builder.constant(15), rows});
  builder.assign(out, "v_mov_b32", {emit_shuffle(builder, data, 1, from, instruction.opsel & 3)});
}

/// Swaps the lower lanes of in[0] with the upper lanes of `out`, in groups of twice `option`.
void swap_rows(Wave& wave, const Step& step) {
  for (unsigned lane = 0; lane < wave.size; ++lane) {
    if ((lane & step.option) != 0) continue;
    u32& lower = wave.lane(step.in[0], lane);
    u32& upper = wave.lane(step.out, lane + step.option);
    const std::array before{lower, upper};
    if (bit(wave.mask(operand::exec), lane)) lower = before[1];
    if (bit(wave.mask(operand::exec), lane + step.option)) upper = before[0];
  }
}

void read_first_lane(Wave& wave, const Step& step) {
  const u64 exec = wave.mask(operand::exec);
  *wave.at(step.out) = wave.lane(step.in[0], exec == 0 ? 0 : std::countr_zero(exec));
}
void read_lane(Wave& wave, const Step& step) {
  *wave.at(step.out) = wave.lane(step.in[0], *wave.at(step.in[1]) % wave.size);
}
void write_lane(Wave& wave, const Step& step) {
  wave.lane(step.out, *wave.at(step.in[1]) % wave.size) = *wave.at(step.in[0]);
}

enum RelativeOption : u8 { relative_source = 1, relative_destination = 2, two_offsets = 4, swaps = 8 };

/// `immediate` is the offset just past the wave's last register.
void move_relative(Wave& wave, const Step& step) {
  const u32 m0 = wave.sgprs[operand::m0];
  const bool split = (step.option & two_offsets) != 0;
  const u64 from = (step.option & relative_source) == 0 ? 0 : (split ? m0 & 0x3ff : m0);
  const u64 to = (step.option & relative_destination) == 0 ? 0 : (split ? (m0 >> 16) & 0x3ff : m0);
  const auto inside = [&](Slot slot, u64 shift) {
    return shift == 0 || slot.offset + (shift * row_lanes) < static_cast<u64>(step.immediate);
  };
  // As on hardware, a source out of range reads the first register and a destination out of range is dropped.
  if (!inside(step.out, to)) return;
  u32* source = wave.at(inside(step.in[0], from) ? step.in[0].row(from) : Slot{}.row(temporary_rows).half(step.half));
  u32* destination = wave.at(step.out.row(to));
  for (unsigned lane = 0; lane < row_lanes; ++lane) {
    if (!bit(wave.sgprs[step.exec], lane)) continue;
    if ((step.option & swaps) != 0)
      std::swap(source[lane], destination[lane]);
    else
      destination[lane] = source[lane];
  }
}

void lower_move_relative(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  if (instruction.dpp) unsupported();
  u8 option = relative_source | relative_destination;
  if (name == "v_movreld_b32") option = relative_destination;
  if (name == "v_movrels_b32") option = relative_source;
  if (name == "v_movrelsd_2_b32") option |= two_offsets;
  if (name == "v_swaprel_b32") option |= two_offsets | swaps;
  if (name == "v_swap_b32") option = swaps;
  const Slot source = name == "v_movreld_b32" ? builder.source(instruction.src[0], Type::b32)
                                              : builder.vgprs(instruction.src[0], 1, Effect::read);
  builder.emit_lanes({.run = move_relative,
                      .out = builder.vgprs(instruction.dst, 1, Effect::write),
                      .in = {source},
                      .option = option,
                      .immediate = Slot{}.row(builder.target().rows_per_half()).offset});
  // Any register may have changed.
  builder.block().pattern_sources = {};
}

void lower_swap_halves(Builder& builder, const Instruction& instruction) {
  const std::array codes{instruction.dst, instruction.src[0]};
  std::array<Slot, 2> registers;
  std::array<Slot, 2> values;
  for (unsigned side = 0; side < 2; ++side) {
    registers[side] = builder.vgprs(codes[side] & ~128, 1, Effect::read_half);
    values[side] = builder.field(registers[side], bit(codes[side], 7) ? 16 : 0, 16, false);
  }
  for (unsigned side = 0; side < 2; ++side)
    builder.insert(registers[side], values[1 - side], bit(codes[side], 7) ? 16 : 0, 16);
}

} // namespace

Slot apply_dpp(Builder& builder, const Dpp& dpp, Slot rows, unsigned count) {
  u64 writable = 0;
  for (unsigned lane = 0; lane < 64; ++lane)
    writable |= u64{bit(dpp.row_mask, lane / 16) && bit(dpp.bank_mask, (lane / 4) % 4)} << lane;
  const Slot from = builder.table([&](unsigned lane) -> u32 {
    if (dpp.eight) return (lane & ~7U) | extract_bits(dpp.control, 3 * (lane & 7), 3);
    return dpp_source(dpp.control, lane, is_cdna(builder.isa()));
  });
  const u8 option = (dpp.fetch_inactive ? fetch_inactive : 0) | (dpp.bound_control ? read_zero : 0);
  return emit_shuffle(builder, rows, count, from, option, writable);
}

bool lower_cross_lane(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  const auto vector = [&](u16 code, Effect::Kind use) { return builder.vgprs(code, 1, use); };
  const auto scalar = [&](unsigned index) { return builder.scalar_source(instruction.src[index], Type::b32); };
  if (name == "v_readfirstlane_b32" || name == "v_readlane_b32") {
    const bool first = name == "v_readfirstlane_b32";
    builder.emit({.run = first ? read_first_lane : read_lane,
                  .out = builder.sgprs(instruction.dst, 1, Effect::write),
                  .in = {vector(instruction.src[0], Effect::read), first ? Slot{} : scalar(1)}});
  } else if (name == "v_writelane_b32") {
    builder.emit({.run = write_lane, .out = vector(instruction.dst, Effect::write), .in = {scalar(0), scalar(1)}});
  } else if (name == "v_permlane16_swap_b32" || name == "v_permlane32_swap_b32") {
    builder.emit({.run = swap_rows,
                  .out = vector(instruction.dst, Effect::write),
                  .in = {vector(instruction.src[0], Effect::read_half)},
                  .option = static_cast<u8>(contains(name, "16") ? 16 : 32)});
  } else if (name.starts_with("v_permlane")) {
    lower_permlane(builder, instruction);
  } else if (name == "v_swap_b16") {
    lower_swap_halves(builder, instruction);
  } else if (name.starts_with("v_movrel") || name.starts_with("v_swap")) {
    lower_move_relative(builder, instruction);
  } else if (instruction.format == Format::ds && (name == "ds_swizzle_b32" || contains(name, "permute"))) {
    lower_permute(builder, instruction);
  } else {
    return false;
  }
  return true;
}

} // namespace baregpu::amdgcn
