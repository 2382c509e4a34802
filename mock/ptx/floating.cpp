// Floating-point arithmetic. Narrow formats are computed in double, exactly or rounded to odd, and then rounded once.
#include "mock/ptx/decoder.hpp"

#include <cfenv>
#include <cmath>

namespace baregpu::mock::ptx {
namespace {

enum FloatOperation : u8 { add, sub, mul, fma, div, quick_div, rcp, sqrt, rsqrt, sin, cos, lg2, ex2, tanh };

double sum(double a, double b, const Mode& mode) {
  if (mode.type.format == Format::f64) return a + b;
  // An exact zero takes its sign from the rounding direction.
  return mode.rounding == Rounding::down ? -add_to_odd(-a, -b) : add_to_odd(a, b);
}

double evaluate(double a, double b, double c, const Mode& mode) {
  switch (static_cast<FloatOperation>(mode.variant)) {
  case add: return sum(a, b, mode);
  case sub: return sum(a, -b, mode);
  case mul: return a * b;
  case fma: return mode.type.format == Format::f64 ? std::fma(a, b, c) : sum(a * b, c, mode);
  case div: return a / b;
  case quick_div: return std::fabs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
  case rcp: return 1 / a;
  case sqrt: return std::sqrt(a);
  case rsqrt: return 1 / std::sqrt(a);
  case sin: return std::sin(a);
  case cos: return std::cos(a);
  case lg2: return std::log2(a);
  case ex2: return std::exp2(a);
  case tanh: return std::tanh(a);
  }
  return 0;
}

/// Nothing is wider than f64, so the host rounds it. The volatile values keep the work between the two changes of mode.
double evaluate_directed(double a, double b, double c, const Mode& mode) {
  static constexpr int directions[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST};
  const volatile double sources[] = {a, b, c};
  std::fesetround(directions[static_cast<int>(mode.rounding)]);
  const volatile double result = evaluate(sources[0], sources[1], sources[2], mode);
  std::fesetround(FE_TONEAREST);
  return result;
}

double read(u64 bits, Format format, const Mode& mode) {
  return mode.ftz ? flush(widen(bits, format), format) : widen(bits, format);
}

u64 write(double value, const Mode& mode) {
  const Format format = mode.type.format;
  if (mode.sat) value = saturate(value);
  if (mode.relu && value <= 0) value = 0;
  const u64 bits = narrow(value, format, mode.rounding);
  return mode.ftz ? narrow(flush(widen(bits, format), format), format) : bits;
}

u64 arithmetic(u64 a, u64 b, u64 c, u64 /*d*/, const Mode& mode) {
  const Format format = mode.type.format;
  const bool is_directed = format == Format::f64 && mode.rounding != Rounding::nearest_even;
  u64 result = 0;
  for (unsigned shift = 0; shift < mode.type.bits * mode.type.count; shift += mode.type.bits) {
    // In the mixed forms, all sources but the last are narrower.
    const double x = read(a >> shift, mode.from.format, mode);
    const double y = read(b >> shift, mode.variant == fma ? mode.from.format : format, mode);
    const double z = read(c >> shift, format, mode);
    result |= write(is_directed ? evaluate_directed(x, y, z, mode) : evaluate(x, y, z, mode), mode) << shift;
  }
  return result;
}

template <typename T> Handler native_handler(FloatOperation operation) {
  switch (operation) {
  case add: return lanes([](T a, T b) { return a + b; });
  case sub: return lanes([](T a, T b) { return a - b; });
  case mul: return lanes([](T a, T b) { return a * b; });
  case fma: return lanes([](T a, T b, T c) { return std::fma(a, b, c); });
  case div: return lanes([](T a, T b) { return a / b; });
  case rcp: return lanes([](T a) { return 1 / a; });
  case sqrt: return lanes([](T a) { return std::sqrt(a); });
  default: return nullptr;
  }
}

/// For the forms that the host has, with .ftz as steps of its own. False if this is not one.
bool emit_native(Decoder& decoder, const Mode& mode, unsigned sources) {
  const Type type = mode.type;
  if (mode.rounding != Rounding::nearest_even || mode.sat || mode.relu || mode.from != type) return false;
  const auto operation = static_cast<FloatOperation>(mode.variant);
  Handler run = nullptr;
  if (type == type::f32) run = native_handler<float>(operation);
  if (type == type::f64 && !mode.ftz) run = native_handler<double>(operation);
  if (run == nullptr) return false;

  const Handler flush_row = lanes([](u32 a) { return flush_f32(a); });
  std::array<Reg, 3> in{};
  for (unsigned index = 0; index < sources; ++index) {
    in[index] = decoder.source(index + 1, type);
    if (mode.ftz) in[index] = decoder.compute(flush_row, type, {in[index]});
  }
  const Reg out = decoder.emit(run, decoder.destination(0, type), {in[0], in[1], in[2]}).out;
  if (mode.ftz) decoder.emit(flush_row, out, {out});
  return true;
}

Type take_float_type(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (!type.is_float() || type.bits < 16 || type.format == Format::tf32) decoder.unsupported();
  return type;
}

void decode_operation(Decoder& decoder, FloatOperation operation) {
  Mode mode{.type = take_float_type(decoder)};
  mode.from = decoder.peek_type() ? take_float_type(decoder) : mode.type;
  mode.rounding = decoder.take_rounding().value_or(Rounding::nearest_even);
  mode.ftz = decoder.take("ftz");
  mode.sat = decoder.take("sat");
  mode.relu = decoder.take("relu");
  const std::optional<unsigned> approximation = decoder.take_one({"approx", "full"});
  if (approximation) decoder.note_approximate();
  mode.variant = operation == div && approximation == 0U ? quick_div : operation;

  const unsigned sources = operation == fma ? 3 : operation <= div ? 2 : 1;
  decoder.expect_operands(1 + sources);
  if (emit_native(decoder, mode, sources)) return;
  if (sources == 1)
    decoder.apply(arithmetic, mode, mode.type, {mode.type});
  else if (sources == 2)
    decoder.apply(arithmetic, mode, mode.type, {mode.from, mode.type});
  else
    decoder.apply(arithmetic, mode, mode.type, {mode.from, mode.from, mode.type});
}

template <FloatOperation Which> void decode_arithmetic(Decoder& decoder) { decode_operation(decoder, Which); }

enum ExtremeFlags : u8 { is_max = 1, keeps_nan = 2, takes_absolute = 4, xors_sign = 8, has_third = 16 };

u64 extreme(u64 a, u64 b, u64 c, u64 /*d*/, const Mode& mode) {
  const auto has = [&](ExtremeFlags flag) { return (mode.variant & flag) != 0; };
  const auto choose = [&](double x, double y) -> double {
    if (has(takes_absolute)) {
      x = std::fabs(x);
      y = std::fabs(y);
    }
    if (std::isnan(x) || std::isnan(y)) return has(keeps_nan) ? NAN : std::isnan(x) ? y : x;
    const bool is_less = x == y ? std::signbit(x) : x < y;
    return is_less != has(is_max) ? x : y;
  };
  u64 result = 0;
  for (unsigned shift = 0; shift < mode.type.bits * mode.type.count; shift += mode.type.bits) {
    const double x = read(a >> shift, mode.type.format, mode);
    const double y = read(b >> shift, mode.type.format, mode);
    double value = choose(x, y);
    if (has(has_third)) value = choose(value, read(c >> shift, mode.type.format, mode));
    if (has(xors_sign) && std::signbit(x) != std::signbit(y)) value = -value;
    result |= narrow(value, mode.type.format) << shift;
  }
  return result;
}

/// A NaN loses to a number, and -0 is less than +0.
template <bool IsMax> float extreme_f32(float a, float b) {
  const u32 x = std::bit_cast<u32>(a);
  const u32 y = std::bit_cast<u32>(b);
  const float chosen = (IsMax ? a > b : a < b) || std::isnan(b) ? a : b;
  return a == b ? std::bit_cast<float>(IsMax ? x & y : x | y) : chosen;
}

void decode_extreme(Decoder& decoder) {
  const Type type = take_float_type(decoder);
  Mode mode{.type = type, .ftz = decoder.take("ftz")};
  mode.variant = (decoder.opcode() == "max" ? is_max : 0) | (decoder.take("NaN") ? keeps_nan : 0) |
                 (decoder.take("abs") ? takes_absolute : 0) | (decoder.take("xorsign") ? xors_sign : 0);
  if (decoder.operand_count() == 4) {
    mode.variant |= has_third;
    decoder.apply(extreme, mode, type, {type, type, type});
  } else if (type != type::f32 || mode.ftz || mode.variant > is_max) {
    decoder.apply(extreme, mode, type, {type, type});
  } else if (mode.variant == is_max) {
    decoder.apply(lanes([](float a, float b) { return extreme_f32<true>(a, b); }), type, {type, type});
  } else {
    decoder.apply(lanes([](float a, float b) { return extreme_f32<false>(a, b); }), type, {type, type});
  }
}

u64 sign_bits(Type type) {
  const u64 sign = u64{1} << (type.bits - 1);
  return type.count == 2 ? sign | sign << type.bits : sign;
}

/// The bits of `a` under `mask`, and the others of `b`.
Handler merge_handler(Type type) {
  if (type.words() == 2) return lanes([](u64 a, u64 b, u64 mask) { return (a & mask) | (b & ~mask); });
  return lanes([](u32 a, u32 b, u32 mask) { return (a & mask) | (b & ~mask); });
}

void decode_sign(Decoder& decoder) {
  const Type type = take_float_type(decoder);
  const bool negates = decoder.opcode() == "neg";
  if (decoder.take("ftz")) {
    const Mode mode{.type = type, .variant = negates, .ftz = true};
    const Scalar scalar = [](u64 a, u64, u64, u64, const Mode& own) {
      const u64 flushed = extreme(a, a, 0, 0, {.type = own.type, .ftz = true});
      return own.variant != 0 ? flushed ^ sign_bits(own.type) : flushed & ~sign_bits(own.type);
    };
    return decoder.apply(scalar, mode, type, {type});
  }
  const Reg signs = decoder.constant(sign_bits(type), type.words());
  Handler run = nullptr;
  if (type.words() == 2) {
    run = negates ? lanes([](u64 a, u64 sign) { return a ^ sign; }) : lanes([](u64 a, u64 sign) { return a & ~sign; });
  } else {
    run = negates ? lanes([](u32 a, u32 sign) { return a ^ sign; }) : lanes([](u32 a, u32 sign) { return a & ~sign; });
  }
  decoder.apply(run, type, {type}).in[1] = signs;
}

void decode_copy_sign(Decoder& decoder) {
  const Type type = take_float_type(decoder);
  const Reg signs = decoder.constant(sign_bits(type), type.words());
  decoder.apply(merge_handler(type), type, {type, type}).in[2] = signs;
}

void decode_test(Decoder& decoder) {
  const u8 variant = decoder.require_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = take_float_type(decoder);
  const Handler run = [](Warp& warp, const Step& step) {
    u32 mask = 0;
    for (const unsigned lane : LanesOf{warp.active}) {
      const Format format = step.mode.type.format;
      const double value =
          widen(format == Format::f64 ? warp.read64(step.in[0], lane) : warp.at(step.in[0])[lane], format);
      const bool is_finite = std::isfinite(value);
      const bool is_subnormal = is_finite && flush(value, format) != value;
      // The ISA counts zero as normal.
      const bool answers[] = {is_finite,         std::isinf(value),          !std::isnan(value),
                              std::isnan(value), is_finite && !is_subnormal, is_subnormal};
      mask |= u32{answers[step.mode.variant]} << lane;
    }
    warp.write_predicate(step.out, mask);
  };
  decoder.apply(run, type::pred, {type}).mode = {.type = type, .variant = variant};
}

} // namespace

void add_float_opcodes(Opcodes& opcodes) {
  opcodes["add"] = decode_arithmetic<add>;
  opcodes["sub"] = decode_arithmetic<sub>;
  opcodes["mul"] = decode_arithmetic<mul>;
  opcodes["fma"] = opcodes["mad"] = decode_arithmetic<fma>;
  opcodes["div"] = decode_arithmetic<div>;
  opcodes["rcp"] = decode_arithmetic<rcp>;
  opcodes["sqrt"] = decode_arithmetic<sqrt>;
  opcodes["rsqrt"] = decode_arithmetic<rsqrt>;
  opcodes["sin"] = decode_arithmetic<sin>;
  opcodes["cos"] = decode_arithmetic<cos>;
  opcodes["lg2"] = decode_arithmetic<lg2>;
  opcodes["ex2"] = decode_arithmetic<ex2>;
  opcodes["tanh"] = decode_arithmetic<tanh>;
  opcodes["min"] = opcodes["max"] = decode_extreme;
  opcodes["neg"] = opcodes["abs"] = decode_sign;
  opcodes["copysign"] = decode_copy_sign;
  opcodes["testp"] = decode_test;
}

} // namespace baregpu::mock::ptx
