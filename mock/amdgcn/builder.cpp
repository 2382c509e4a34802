#include "mock/amdgcn/builder.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/half.hpp"
#include "mock/amdgcn/lanes.hpp"
#include "mock/amdgcn/operations.hpp"

#include <algorithm>

namespace baregpu::amdgcn {
namespace {

void broadcast(Wave& wave, const Step& step) {
  const u32 value = *wave.at(step.in[0]);
  std::fill_n(wave.at(step.out), row_lanes, value);
}

void test_mask_is_zero(Wave& wave, const Step& step) {
  wave.at(step.out)[0] = wave.mask(step.exec) == 0 ? 1 : 0;
  wave.at(step.out)[1] = 0;
}

Step step_for(Slot out, const Operation& operation, std::initializer_list<Slot> sources) {
  Step step{.run = operation.run, .out = out, .flag = {sgpr::sink, Bank::scalars}};
  std::ranges::copy(sources, step.in.begin());
  return step;
}

} // namespace

Handler broadcast_step() { return widest<broadcast>(); }

Builder::Builder(Block& block, const Instruction& instruction)
    : block_(block), instruction_(instruction),
      origin_(&block.origins.emplace_back(Origin{block.end - instruction.size, instruction.name})) {}

Slot Builder::temporary(unsigned rows) {
  const Slot slot = Slot{}.row(rows_used_);
  rows_used_ += rows;
  BAREGPU_ASSERT(rows_used_ <= temporary_rows);
  return slot;
}

Slot Builder::scalar_temporary(Bank bank) {
  const Slot slot = Slot{sgpr::temporaries, bank}.plus(scalars_used_);
  scalars_used_ += 2;
  BAREGPU_ASSERT(sgpr::temporaries + scalars_used_ <= sgpr::count);
  return slot;
}

Slot Builder::constant(u32 value) {
  Row row;
  row.lane.fill(value);
  auto& rows = block_.constants;
  const auto index = std::ranges::find(rows, row.lane, &Row::lane) - rows.begin();
  if (index == std::ssize(rows)) rows.push_back(row);
  return Slot{0, Bank::constants}.row(index);
}

Slot Builder::literal(u64 value) {
  const Slot slot = Slot{0, Bank::literals}.plus(block_.literals.size());
  block_.literals.insert(block_.literals.end(), {low32(value), high32(value)});
  return slot;
}

Slot Builder::table(FunctionRef<u32(unsigned)> value_of_lane) {
  const Slot slot = Slot{0, Bank::tables}.row(block_.constants.size());
  for (unsigned half = 0; half < target().halves(); ++half) {
    Row& row = block_.constants.emplace_back();
    for (unsigned lane = 0; lane < row_lanes; ++lane) row.lane[lane] = value_of_lane((half * row_lanes) + lane);
  }
  return slot;
}

Slot Builder::vgprs(u16 first, unsigned count, std::optional<Effect::Kind> use) {
  if (first < operand::vgpr || first == operand::none)
    stop(FaultKind::illegal_instruction, "an operand must be a vector register");
  const bool accumulator = first >= operand::agpr;
  const unsigned number = first - (accumulator ? operand::agpr : operand::vgpr);
  const unsigned available = accumulator ? target().vgprs - target().first_agpr : target().first_agpr;
  if (number + count > available) {
    stop(FaultKind::illegal_instruction, fmt::format("{}{} is past the {} registers that the dispatch allocated",
                                                     accumulator ? 'a' : 'v', number + count - 1, available));
  }
  if (use) record({.kind = *use, .first = first, .count = static_cast<u16>(count)});
  const Slot slot = Slot{}.row(temporary_rows + number + (accumulator ? target().first_agpr : 0));
  return saved && saved->first == slot ? saved->second : slot;
}

Slot Builder::sgprs(u16 first, unsigned count, std::optional<Effect::Kind> use) {
  if (first == operand::null) return {sgpr::sink, Bank::scalars};
  if (first + count > operand::zero) stop(FaultKind::illegal_instruction, "an operand must be a scalar register");
  if (use) record({.kind = *use, .first = first, .count = static_cast<u16>(count)});
  return {first, Bank::scalars};
}

std::optional<u64> Builder::constant_value(u16 code, Type type) const {
  constexpr u16 largest = 192;
  constexpr u16 most_negative = 208;
  constexpr u16 first_float = 240;
  constexpr std::array floats{0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0x1.45f306dc9c882p-3};
  if (code == operand::null) return 0;
  if (code >= operand::zero && code <= largest) return code - operand::zero;
  if (code > largest && code <= most_negative) return static_cast<u64>(i64{largest} - code);
  if (code == operand::literal) {
    if (type == Type::f64) return u64{instruction_.literal} << 32;
    if (type == Type::i64) return static_cast<u64>(i64{static_cast<i32>(instruction_.literal)});
    return instruction_.literal;
  }
  if (code < first_float || code >= first_float + floats.size()) return {};
  const double value = floats[code - first_float];
  const u32 single = std::bit_cast<u32>(static_cast<float>(value));
  if (type == Type::f16 || type == Type::b16 || type == Type::f16_pair) return to_f16(value);
  if (type == Type::bf16 || type == Type::bf16_pair) return single >> 16;
  return words_in(type) == 2 ? std::bit_cast<u64>(value) : single;
}

Slot Builder::scalar_source(u16 code, Type type) {
  if (const auto value = constant_value(code, type)) return literal(*value);
  if (code < operand::zero) return sgprs(code, words_in(type), Effect::read);
  if (code == operand::scc) return {sgpr::scc, Bank::scalars};
  if (code >= operand::shared_base && code <= operand::private_limit)
    return Slot{sgpr::apertures, Bank::scalars}.plus(2 * (code - operand::shared_base));
  if (code != operand::vccz && code != operand::execz)
    stop(FaultKind::illegal_instruction, fmt::format("operand {} is not a scalar source", code));
  const Slot result = scalar_temporary();
  emit({.run = test_mask_is_zero, .out = result, .exec = code == operand::vccz ? operand::vcc : operand::exec});
  return result;
}

Slot Builder::source(u16 code, Type type) {
  const unsigned words = words_in(type);
  if (code >= operand::vgpr) return vgprs(code, words, is_16_bit(type) ? Effect::read_half : Effect::read);
  if (const auto value = constant_value(code, type)) {
    if (words == 1) return constant(low32(*value));
    const Slot slot = Slot{0, Bank::constants}.row(block_.constants.size());
    for (const u32 word : {low32(*value), high32(*value)}) block_.constants.emplace_back().lane.fill(word);
    return slot;
  }
  const Slot scalar = scalar_source(code, type);
  const Slot rows{temporary(words).offset, Bank::uniform};
  for (unsigned word = 0; word < words; ++word)
    emit({.run = broadcast_step(), .out = rows.row(word), .in = {scalar.plus(word)}});
  return rows;
}

Slot Builder::mask_source(u16 code) {
  const Slot value = scalar_source(code, target().wave_size == 64 ? Type::u64 : Type::b32);
  if (value.bank == Bank::scalars) return {value.offset, Bank::masks};
  const Slot copy = scalar_temporary(Bank::masks);
  assign_scalar(copy, "s_mov_b64", {value});
  return copy;
}

Slot Builder::mask_destination(u16 code) { return {sgprs(code, target().halves(), Effect::write).offset, Bank::masks}; }

void Builder::emit(Step step) {
  step.origin = origin_;
  block_.steps.push_back(step);
}

void Builder::emit_lanes(Step step) {
  emit(step);
  if (target().wave_size == row_lanes) return;
  step.half = 1;
  step.exec += 1;
  step.out = step.out.half(1);
  step.flag = step.flag.half(1);
  for (Slot& slot : step.in) slot = slot.half(1);
  emit(step);
}

Slot Builder::compute(std::string_view name, std::initializer_list<Slot> sources) {
  const Operation& found = operation(name);
  Step step = step_for(temporary(words_in(static_cast<Type>(found.signature[0]))), found, sources);
  step.exec = sgpr::ones;
  emit_lanes(step);
  return step.out;
}

void Builder::assign(Slot out, std::string_view name, std::initializer_list<Slot> sources) {
  Step step = step_for(out, operation(name), sources);
  step.exec = enabled;
  emit_lanes(step);
}

void Builder::assign_scalar(Slot out, std::string_view name, std::initializer_list<Slot> sources) {
  emit(step_for(out, operation(name), sources));
}

Slot Builder::field(Slot value, unsigned shift, unsigned width, bool is_signed) {
  if (width == 32) return value;
  return compute(is_signed ? "v_bfe_i32" : "v_bfe_u32", {value, constant(shift), constant(width)});
}

void Builder::insert(Slot out, Slot value, unsigned shift, unsigned width) {
  assign(out, "insert", {value, constant(shift), constant(low32(low_mask(width) << shift)), out});
}

PatternUse Builder::pattern_for(u16 address) {
  auto& sources = block_.pattern_sources;
  if (const auto* known = std::ranges::find(sources, address); known != sources.end())
    return {static_cast<u16>(known - sources.begin()), 0};
  const u16 index = block_.next_pattern++ % pattern_count;
  sources[index] = address == operand::none ? 0 : address;
  return {index, 1};
}

void Builder::record(Effect effect) {
  // Half of a register is written as well as read under read_half.
  for (u16& source : block_.pattern_sources)
    if (effect.kind != Effect::read && source >= effect.first && source < effect.first + effect.count) source = 0;
  effect.origin = origin_;
  block_.effects.push_back(effect);
}

} // namespace baregpu::amdgcn
