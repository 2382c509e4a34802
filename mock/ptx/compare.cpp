// Comparisons, and choices between values.
#include "mock/ptx/decoder.hpp"

#include <cmath>

namespace baregpu::mock::ptx {
namespace {

enum Test : u8 { equal, less, less_or_equal, different, unordered };

/// Each comparison is one of a few tests, with its operands swapped or its result inverted.
struct Comparison {
  Test test;
  bool swaps = false;
  bool inverts = false;
};

Comparison take_comparison(Decoder& decoder) {
  static constexpr Comparison comparisons[] = {
      {equal},                      // eq
      {different},                  // ne
      {less},                       // lt
      {less_or_equal},              // le
      {less, true},                 // gt
      {less_or_equal, true},        // ge
      {less},                       // lo
      {less_or_equal},              // ls
      {less, true},                 // hi
      {less_or_equal, true},        // hs
      {different, false, true},     // equ
      {equal, false, true},         // neu
      {less_or_equal, true, true},  // ltu
      {less, true, true},           // leu
      {less_or_equal, false, true}, // gtu
      {less, false, true},          // geu
      {unordered, false, true},     // num
      {unordered},                  // nan
  };
  return comparisons[decoder.require_one({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs", "equ", "neu",
                                          "ltu", "leu", "gtu", "geu", "num", "nan"})];
}

template <typename T> Handler float_handler(Test test) {
  switch (test) {
  case equal: return lanes([](T a, T b) { return a == b; });
  case less: return lanes([](T a, T b) { return a < b; });
  case less_or_equal: return lanes([](T a, T b) { return a <= b; });
  case different: return lanes([](T a, T b) -> bool { return (a < b) | (a > b); });
  default: return lanes([](T a, T b) { return std::isunordered(a, b); });
  }
}

Handler integer_handler(Type type, Test test) {
  if (type.bits == 64) {
    if (test == equal) return lanes([](Split a, Split b) { return ((a.low ^ b.low) | (a.high ^ b.high)) == 0; });
    return type.is_signed() ? lanes([](s64 a, s64 b) { return a < b; }) : lanes([](u64 a, u64 b) { return a < b; });
  }
  if (test == equal) return lanes([](u32 a, u32 b) { return a == b; });
  return type.is_signed() ? lanes([](s32 a, s32 b) { return a < b; }) : lanes([](u32 a, u32 b) { return a < b; });
}

/// Element `index` of a register, in a form that can be compared.
Reg comparable(Decoder& decoder, Reg reg, Type type, unsigned index, bool ftz) {
  if (!type.is_float()) return decoder.extended(reg, type);
  if (type.bits == 64 || (type.bits == 32 && !ftz)) return reg;
  Step& step = decoder.emit(run_scalar, decoder.temporary(type::f32), {reg});
  step.mode = {.type = type, .variant = static_cast<u8>(index * type.bits), .ftz = ftz};
  step.scalar = [](u64 a, u64, u64, u64, const Mode& mode) {
    const double value = widen(a >> mode.variant, mode.type.format);
    return narrow(mode.ftz ? flush(value, mode.type.format) : value, Format::f32);
  };
  return step.out;
}

/// What `set` and `setp` share.
class Condition {
public:
  Condition(Decoder& decoder, Type type)
      : decoder_(decoder), type_(type), comparison_(take_comparison(decoder)),
        combination_(decoder.take_one({"and", "or", "xor"})), ftz_(decoder.take("ftz")) {
    if (type.bits < 16 || type.bits > 64 || (type.count == 2 && type.bits != 16)) decoder.unsupported();
    decoder.expect_operands(combination_ ? 4 : 3);
    a_ = decoder.source(1, type);
    b_ = decoder.source(2, type);
    // The results may overwrite it.
    if (combination_)
      third_ = decoder.compute(combine, type::pred, {decoder.source(3, type::pred), decoder.constant(all_lanes)});
    if (type.is_float()) return;
    if (comparison_.test == unordered) decoder.unsupported();
    if (comparison_.test == different) comparison_ = {equal, false, !comparison_.inverts};
    if (comparison_.test == less_or_equal) comparison_ = {less, !comparison_.swaps, !comparison_.inverts};
  }

  void emit(Reg out, unsigned element, bool inverts) {
    Reg a = comparable(decoder_, a_, type_, element, ftz_);
    Reg b = comparable(decoder_, b_, type_, element, ftz_);
    if (comparison_.swaps) std::swap(a, b);
    Handler run = nullptr;
    if (!type_.is_float())
      run = integer_handler(type_, comparison_.test);
    else
      run = type_.bits == 64 ? float_handler<double>(comparison_.test) : float_handler<float>(comparison_.test);
    decoder_.emit(run, out, {a, b}).immediate = comparison_.inverts != inverts ? all_lanes : 0;
    if (combination_) decoder_.emit(combine, out, {out, third_}).mode.variant = *combination_;
  }

private:
  static void combine(Warp& warp, const Step& step) {
    const u32 a = *warp.at(step.in[0]);
    const u32 b = *warp.at(step.in[1]);
    const u32 results[] = {a & b, a | b, a ^ b};
    warp.write_predicate(step.out, results[step.mode.variant]);
  }

  Decoder& decoder_;
  Type type_;
  Comparison comparison_;
  std::optional<unsigned> combination_;
  bool ftz_;
  Reg a_ = 0;
  Reg b_ = 0;
  Reg third_ = 0;
};

Handler select_handler(Type type) {
  if (type.words() == 1) return lanes([](u32 a, u32 b, bool first) { return first ? a : b; });
  return lanes([](Split a, Split b, bool first) { return Split{first ? a.low : b.low, first ? a.high : b.high}; });
}

void decode_set_predicate(Decoder& decoder) {
  const Type type = decoder.take_type();
  Condition condition(decoder, type);
  const std::span<const Operand> results = Decoder::elements(decoder.operand(0));
  if (results.empty() || results.size() > 2) decoder.malformed("expected one or two predicates");
  condition.emit(decoder.destination(results[0], type::pred), 0, false);
  // The second result is the opposite of the first, or for a packed type that of the upper half.
  if (results.size() == 2) condition.emit(decoder.destination(results[1], type::pred), type.count - 1, type.count == 1);
}

void decode_set(Decoder& decoder) {
  const Type result = decoder.take_type();
  const Type type = decoder.take_type();
  if (result.words() != 1 || result.is_pred()) decoder.unsupported();
  Condition condition(decoder, type);
  const u64 truth = result.is_float() ? narrow(1, result.format) : low_mask(32 / type.count);
  const Reg holds = decoder.temporary(type::pred);
  condition.emit(holds, 0, false);
  Reg value = decoder.compute(select_handler(result), type::b32, {decoder.constant(truth), fixed::zero, holds});
  if (type.count == 2) {
    condition.emit(holds, 1, false);
    const auto add_upper = [](u32 lower, u32 upper, bool is_true) { return is_true ? lower | upper : lower; };
    value = decoder.compute(lanes(add_upper), type::b32, {value, decoder.constant(truth << 16), holds});
  }
  decoder.emit(move_handler(1), decoder.destination(0, result), {value});
}

Type take_selected_type(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (type.is_pred() || type.words() > 2) decoder.unsupported();
  return type;
}

void decode_select_by_sign(Decoder& decoder) {
  const Type type = take_selected_type(decoder);
  const Type tested = decoder.require_one({"s32", "f32"}) == 0 ? type::s32 : type::f32;
  const Reg value = comparable(decoder, decoder.source(3, tested), tested, 0, decoder.take("ftz"));
  const Handler test = tested.is_float() ? lanes([](float c) { return c >= 0; }) : lanes([](s32 c) { return c >= 0; });
  const Reg holds = decoder.compute(test, type::pred, {value});
  decoder.apply(select_handler(type), type, {type, type, tested}).in[2] = holds;
}

} // namespace

void add_comparison_opcodes(Opcodes& opcodes) {
  opcodes["setp"] = decode_set_predicate;
  opcodes["set"] = decode_set;
  opcodes["slct"] = decode_select_by_sign;
  opcodes["selp"] = [](Decoder& decoder) {
    const Type type = take_selected_type(decoder);
    decoder.apply(select_handler(type), type, {type, type, type::pred});
  };
}

} // namespace baregpu::mock::ptx
