// cvt, in all its forms.
#include "mock/ptx/decoder.hpp"

#include <algorithm>
#include <cmath>

namespace baregpu::mock::ptx {
namespace {

/// Mode::variant says whether a float is rounded to a whole number.
constexpr u8 to_whole = 1;

u64 largest(Type type) { return low_mask(type.bits - (type.is_signed() ? 1 : 0)); }

u64 clamp_integer(u64 value, Type from, Type to) {
  value = extend(value, from);
  if (!from.is_signed() || static_cast<s64>(value) >= 0) return std::min(value, largest(to));
  return to.is_signed() ? std::max(value, ~largest(to)) : 0;
}

double round_to_whole(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::toward_zero: return std::trunc(value);
  case Rounding::down: return std::floor(value);
  case Rounding::up: return std::ceil(value);
  default: return std::nearbyint(value);
  }
}

double read_float(u64 bits, const Mode& mode) {
  double value = widen(bits, mode.from.format);
  if (mode.ftz && mode.from.format == Format::f32) value = flush(value, Format::f32);
  return mode.variant == to_whole ? round_to_whole(value, mode.rounding) : value;
}

u64 write_float(double value, const Mode& mode) {
  if (mode.sat) value = saturate(value);
  if (mode.relu && value <= 0) value = 0;
  const u64 bits = narrow(value, mode.type.format, mode.rounding, mode.satfinite);
  return mode.ftz && mode.type.format == Format::f32 ? std::bit_cast<u32>(flush_f32(bits)) : bits;
}

u64 integer_to_integer(u64 a, u64 /*b*/, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  return clamp_integer(a, mode.from, mode.type);
}

u64 float_to_integer(u64 a, u64 /*b*/, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  const double value = read_float(a, mode);
  const Type to = mode.type;
  if (std::isnan(value)) return mode.from.bits == 64 || to.bits == 64 ? extend(u64{1} << (to.bits - 1), to) : 0;
  if (value >= static_cast<double>(largest(to))) return largest(to);
  if (!to.is_signed()) return value <= 0 ? 0 : static_cast<u64>(value);
  return static_cast<s64>(std::max(value, static_cast<double>(static_cast<s64>(~largest(to)))));
}

u64 integer_to_float(u64 a, u64 /*b*/, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  a = extend(a, mode.from);
  const bool is_negative = mode.from.is_signed() && static_cast<s64>(a) < 0;
  const u64 magnitude = is_negative ? -a : a;
  // Each part is exact, so their sum is the only rounding.
  const int extra_bits = std::max(static_cast<int>(std::bit_width(magnitude)) - 53, 0);
  const auto rest = static_cast<double>(magnitude & low_mask(extra_bits));
  const auto top = static_cast<double>(magnitude & ~low_mask(extra_bits));
  double value = top;
  if (mode.type.format != Format::f64)
    value = add_to_odd(top, rest);
  else if (mode.rounding == Rounding::nearest_even)
    value = top + rest;
  else if (rest != 0 && mode.rounding == (is_negative ? Rounding::down : Rounding::up))
    value += 1 << extra_bits;
  return write_float(is_negative ? -value : value, mode);
}

u64 float_to_float(u64 a, u64 b, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  if (mode.type.count == 1) return write_float(read_float(a, mode), mode);
  const u64 upper = mode.from.count == 2 ? a >> mode.from.bits : a;
  const u64 lower = mode.from.count == 2 ? a : b;
  return write_float(read_float(upper, mode), mode) << mode.type.bits | write_float(read_float(lower, mode), mode);
}

void decode_pack(Decoder& decoder) {
  decoder.require_one({"sat"});
  const Type type = decoder.take_type();
  decoder.require_one({"s32"});
  if (type.is_float() || type.bits > 16) decoder.unsupported();
  const Scalar scalar = [](u64 a, u64 b, u64 c, u64, const Mode& mode) {
    const auto field = [&](u64 value) { return clamp_integer(value, type::s32, mode.type) & low_mask(mode.type.bits); };
    return ((c << mode.type.bits | field(a)) << mode.type.bits) | field(b);
  };
  if (decoder.take("b32"))
    decoder.apply(scalar, {.type = type}, type::b32, {type::s32, type::s32, type::b32});
  else
    decoder.apply(scalar, {.type = type}, type::b32, {type::s32, type::s32});
}

void emit_resize(Decoder& decoder, Type to, Type from) {
  decoder.expect_operands(2);
  Reg value = decoder.source(1, from);
  if (from.bits < to.bits) value = decoder.extended(value, from);
  value = decoder.extended(value, to);
  Handler run = move_handler(to.words());
  if (to.words() > from.words()) {
    run = from.is_signed() ? lanes([](s32 a) { return Split{static_cast<u32>(a), static_cast<u32>(a >> 31)}; })
                           : lanes([](u32 a) { return Split{a, 0}; });
  }
  decoder.emit(run, decoder.destination(0, to), {value});
}

/// Null if there is none.
Handler vector_handler(const Mode& mode) {
  if (mode.ftz || mode.sat || mode.relu || mode.satfinite) return nullptr;
  const auto is = [&](Type to, Type from) { return mode.type == to && mode.from == from; };
  if (is(type::s32, type::f32) && mode.rounding == Rounding::toward_zero) {
    return lanes([](float a) {
      const float inside = a > -0x1p31F ? (a < 0x1p31F ? a : 0) : (a < 0 ? -0x1p31F : 0);
      return a >= 0x1p31F ? INT32_MAX : static_cast<s32>(inside);
    });
  }
  if (mode.rounding != Rounding::nearest_even || mode.variant == to_whole) return nullptr;
  if (is(type::f32, type::s32)) return lanes([](s32 a) { return static_cast<float>(a); });
  if (is(type::f64, type::f32)) return lanes([](float a) { return static_cast<double>(a); });
  if (is(type::f32, type::f64)) return lanes([](double a) { return static_cast<float>(a); });
  if (is(type::f32, type::f16)) return lanes([](u32 a) { return widen_f16(a); });
  if (is(type::f16, type::f32)) return lanes([](u32 a) { return narrow_to_f16(a); });
  if (is(type::f32, type::bf16)) return lanes([](u32 a) { return a << 16; });
  if (is(type::bf16, type::f32)) return lanes([](u32 a) { return narrow_to_bf16(a); });
  return nullptr;
}

void decode_convert(Decoder& decoder) {
  if (decoder.take("pack")) return decode_pack(decoder);
  const Type to = decoder.take_type();
  const Type from = decoder.take_type();
  for (const Type type : {to, from}) {
    if (type.bits < 8 || type.bits > 64 || (type.count == 2 && (type.bits > 16 || !type.is_float()))) {
      decoder.unsupported();
    }
  }
  Mode mode{.type = to, .from = from, .rounding = decoder.take_rounding().value_or(Rounding::nearest_even)};
  if (const std::optional<unsigned> whole = decoder.take_one({"rni", "rzi", "rmi", "rpi"})) {
    mode.rounding = static_cast<Rounding>(*whole);
    mode.variant = to_whole;
  }
  mode.ftz = decoder.take("ftz");
  mode.sat = decoder.take("sat");
  mode.relu = decoder.take("relu");
  mode.satfinite = decoder.take("satfinite");

  if (!to.is_float() && !from.is_float() && !mode.sat) return emit_resize(decoder, to, from);
  if (const Handler run = vector_handler(mode)) {
    decoder.apply(run, to, {from});
    return;
  }
  Scalar scalar = from.is_float() ? float_to_integer : integer_to_integer;
  if (to.is_float()) scalar = from.is_float() ? float_to_float : integer_to_float;
  if (to.count > from.count)
    decoder.apply(scalar, mode, to, {from, from});
  else
    decoder.apply(scalar, mode, to, {from});
}

} // namespace

void add_conversion_opcodes(Opcodes& opcodes) { opcodes["cvt"] = decode_convert; }

} // namespace baregpu::mock::ptx
