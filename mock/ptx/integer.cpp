// Integer arithmetic. The common forms have vector handlers, and Scalar functions serve the rest.
#include "mock/ptx/decoder.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

__extension__ using s128 = __int128;
__extension__ using u128 = unsigned __int128;

enum Half : u8 { low, high, wide };

s128 value_of(u64 bits, Type type) {
  return type.is_signed() ? s128{static_cast<s64>(extend(bits, type))} : s128{extend(bits, type)};
}

u64 clamp_to_s32(s128 value) { return static_cast<u64>(std::clamp<s128>(value, INT32_MIN, INT32_MAX)); }

u64 product(u64 a, u64 b, const Mode& mode) {
  const u128 whole = static_cast<u128>(value_of(a, mode.type)) * static_cast<u128>(value_of(b, mode.type));
  return static_cast<u64>(mode.variant == high ? whole >> mode.type.bits : whole);
}

u64 add_last(u64 value, u64 c, const Mode& mode) {
  return mode.sat ? clamp_to_s32(value_of(value, type::s32) + value_of(c, type::s32)) : value + c;
}

Split split_sum(Split a, Split b) { return {a.low + b.low, a.high + b.high + (a.low + b.low < a.low)}; }
Split subtract(Split a, Split b) { return {a.low - b.low, a.high - b.high - (a.low < b.low)}; }

Type take_integer_type(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (type.is_float() || type.bits < 16 || type.bits > 64) decoder.unsupported();
  return type;
}

/// The variant's bit 0 says that the carry is added, bit 1 that it is set, and bit 2 that this subtracts.
void run_with_carry(Warp& warp, const Step& step) {
  const Type type{Format::untyped, step.mode.type.bits};
  for (const unsigned lane : LanesOf{warp.active}) {
    const auto read = [&](Reg reg) -> u128 { return type.bits == 64 ? warp.read64(reg, lane) : warp.at(reg)[lane]; };
    u32& carry = warp.at(fixed::carry)[lane];
    const u128 second = read(step.in[1]) + (carry & step.mode.variant & 1);
    const u128 result = (step.mode.variant & 4) != 0 ? read(step.in[0]) - second : read(step.in[0]) + second;
    if ((step.mode.variant & 2) != 0) carry = result >> type.bits & 1;
    if (type.bits == 64)
      warp.write64(step.out, lane, result);
    else
      warp.at(step.out)[lane] = result;
  }
}

void emit_with_carry(Decoder& decoder, Type type, Reg a, Reg b, bool sets_carry) {
  const bool adds_carry = decoder.opcode().ends_with('c');
  const bool subtracts = decoder.opcode().starts_with("sub");
  Step& step = decoder.emit(run_with_carry, decoder.destination(0, type), {a, b});
  step.mode = {.type = type, .variant = static_cast<u8>(u32{adds_carry} | sets_carry << 1 | subtracts << 2)};
}

void decode_add(Decoder& decoder) {
  const Type type = take_integer_type(decoder);
  const bool subtracts = decoder.opcode().starts_with("sub");
  const bool sets_carry = decoder.take("cc");
  if (sets_carry || decoder.opcode().ends_with('c')) {
    decoder.expect_operands(3);
    return emit_with_carry(decoder, type, decoder.source(1, type), decoder.source(2, type), sets_carry);
  }
  if (decoder.take("sat")) {
    const Scalar scalar = [](u64 a, u64 b, u64, u64, const Mode& mode) {
      return clamp_to_s32(value_of(a, type::s32) + (value_of(b, type::s32) * (mode.variant != 0 ? -1 : 1)));
    };
    return decoder.apply(scalar, {.variant = subtracts}, type, {type, type});
  }
  Handler run = nullptr;
  if (type.count == 2) {
    if (subtracts) decoder.unsupported();
    run = lanes([](u32 a, u32 b) { return ((a + b) & 0xffff) | ((a & 0xffff0000) + (b & 0xffff0000)); });
  } else if (type.bits == 64) {
    run = subtracts ? lanes([](Split a, Split b) { return subtract(a, b); })
                    : lanes([](Split a, Split b) { return split_sum(a, b); });
  } else {
    run = subtracts ? lanes([](u32 a, u32 b) { return a - b; }) : lanes([](u32 a, u32 b) { return a + b; });
  }
  decoder.apply(run, type, {type, type});
}

/// For a * b + c; null if there is none.
Handler multiply_handler(Type type, Half half) {
  if (half == low && type.bits == 64) return lanes([](u64 a, u64 b, u64 c) { return (a * b) + c; });
  if (half == low) return lanes([](u32 a, u32 b, u32 c) { return (a * b) + c; });
  if (type.bits != 32) return nullptr;
  if (half == wide) {
    return type.is_signed() ? lanes([](s32 a, s32 b, u64 c) { return static_cast<u64>(s64{a} * b) + c; })
                            : lanes([](u32 a, u32 b, u64 c) { return (u64{a} * b) + c; });
  }
  return type.is_signed() ? lanes([](s32 a, s32 b, u32 c) { return high32(s64{a} * b) + c; })
                          : lanes([](u32 a, u32 b, u32 c) { return high32(u64{a} * b) + c; });
}

void decode_multiply(Decoder& decoder) {
  const auto half = static_cast<Half>(decoder.require_one({"lo", "hi", "wide"}));
  const Type type = take_integer_type(decoder);
  if (half == wide && type.bits == 64) decoder.unsupported();
  const Type result{type.format, static_cast<u8>(half == wide ? 2 * type.bits : type.bits)};
  const Mode mode{.type = type, .variant = half, .sat = decoder.take("sat")};
  const bool sets_carry = decoder.take("cc");
  const bool has_carry = sets_carry || decoder.opcode() == "madc";
  const bool adds = decoder.opcode() != "mul";
  decoder.expect_operands(adds ? 4 : 3);

  const Reg a = decoder.source(1, type);
  const Reg b = decoder.source(2, type);
  const Reg c = adds ? decoder.source(3, result) : fixed::zero;
  const Reg out = has_carry ? decoder.temporary(result) : decoder.destination(0, result);
  const Handler run = mode.sat ? nullptr : multiply_handler(type, half);
  Step& step = decoder.emit(run != nullptr ? run : run_scalar, out, {a, b, has_carry ? fixed::zero : c});
  step.scalar = [](u64 x, u64 y, u64 z, u64, const Mode& own) { return add_last(product(x, y, own), z, own); };
  step.mode = mode;
  step.wide = (type.bits == 64 ? 0b11 : 0) | (result.bits == 64 ? 0b10100 : 0);
  if (has_carry) emit_with_carry(decoder, result, out, c, sets_carry);
}

void decode_multiply24(Decoder& decoder) {
  const u8 half = decoder.require_one({"lo", "hi"});
  const Type type = take_integer_type(decoder);
  const Mode mode{.type = {type.format, 24}, .variant = half, .sat = decoder.take("sat")};
  const Scalar scalar = [](u64 a, u64 b, u64 c, u64, const Mode& own) {
    return add_last(extend(a, own.type) * extend(b, own.type) >> (own.variant == high ? 16 : 0), c, own);
  };
  if (decoder.opcode() == "mul24")
    decoder.apply(scalar, mode, type, {type, type});
  else
    decoder.apply(scalar, mode, type, {type, type, type});
}

/// The ISA leaves division by zero to the machine; here it gives all ones.
u64 divide(u64 a, u64 b, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  a = extend(a, mode.type);
  b = extend(b, mode.type);
  if (b == 0) return UINT64_MAX;
  u64 quotient = 0;
  if (!mode.type.is_signed())
    quotient = a / b;
  else
    quotient = b == UINT64_MAX ? -a : static_cast<s64>(a) / static_cast<s64>(b);
  return mode.variant != 0 ? a - (quotient * b) : quotient;
}

void decode_divide(Decoder& decoder) {
  const Type type = take_integer_type(decoder);
  decoder.apply(divide, {.type = type, .variant = decoder.opcode() == "rem"}, type, {type, type});
}

u64 integer_extreme(u64 a, u64 b, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  u64 result = 0;
  for (unsigned shift = 0; shift < mode.type.bits * mode.type.count; shift += mode.type.bits) {
    const s128 x = value_of(a >> shift, mode.type);
    const s128 y = value_of(b >> shift, mode.type);
    const s128 chosen = mode.variant != 0 ? std::max(x, y) : std::min(x, y);
    result |= (static_cast<u64>(mode.relu && chosen < 0 ? 0 : chosen) & low_mask(mode.type.bits)) << shift;
  }
  return result;
}

void decode_integer_extreme(Decoder& decoder) {
  const Type type = take_integer_type(decoder);
  const bool is_max = decoder.opcode() == "max";
  const Mode mode{.type = type, .variant = is_max, .relu = decoder.take("relu")};
  if (type.bits != 32 || mode.relu) return decoder.apply(integer_extreme, mode, type, {type, type});
  Handler run = nullptr;
  if (type.is_signed()) {
    run =
        is_max ? lanes([](s32 a, s32 b) { return a > b ? a : b; }) : lanes([](s32 a, s32 b) { return a < b ? a : b; });
  } else {
    run =
        is_max ? lanes([](u32 a, u32 b) { return a > b ? a : b; }) : lanes([](u32 a, u32 b) { return a < b ? a : b; });
  }
  decoder.apply(run, type, {type, type});
}

void decode_negate(Decoder& decoder) {
  const Type type = take_integer_type(decoder);
  decoder.apply(type.bits == 64 ? lanes([](Split a) { return subtract({}, a); }) : lanes([](u32 a) { return -a; }),
                type, {type});
}

void decode_absolute(Decoder& decoder) {
  const Type type = take_integer_type(decoder);
  const Scalar scalar = [](u64 a, u64, u64, u64, const Mode& mode) { return value_of(a, mode.type) < 0 ? -a : a; };
  decoder.apply(scalar, {.type = type}, type, {type});
}

void decode_difference(Decoder& decoder) {
  const Type type = take_integer_type(decoder);
  const Scalar scalar = [](u64 a, u64 b, u64 c, u64, const Mode& mode) {
    return c + (value_of(a, mode.type) < value_of(b, mode.type) ? b - a : a - b);
  };
  decoder.apply(scalar, {.type = type}, type, {type, type, type});
}

void decode_dot_product(Decoder& decoder) {
  const bool has_bytes = decoder.opcode() == "dp4a";
  const u8 first_byte = has_bytes ? 0 : 2 * decoder.require_one({"lo", "hi"});
  const Type left{take_integer_type(decoder).format, static_cast<u8>(has_bytes ? 8 : 16)};
  const Type right{take_integer_type(decoder).format, 8};
  const Scalar scalar = [](u64 a, u64 b, u64 c, u64, const Mode& mode) {
    for (unsigned index = 0; index * mode.type.bits < 32; ++index) {
      c += extend(a >> (index * mode.type.bits), mode.type) * extend(b >> (8 * (mode.variant + index)), mode.from);
    }
    return c;
  };
  decoder.apply(scalar, {.type = left, .from = right, .variant = first_byte}, type::b32,
                {type::b32, type::b32, type::b32});
}

} // namespace

void add_integer_opcodes(Opcodes& opcodes) {
  opcodes["add"] = opcodes["addc"] = opcodes["sub"] = opcodes["subc"] = decode_add;
  opcodes["mul"] = opcodes["mad"] = opcodes["madc"] = decode_multiply;
  opcodes["mul24"] = opcodes["mad24"] = decode_multiply24;
  opcodes["div"] = opcodes["rem"] = decode_divide;
  opcodes["min"] = opcodes["max"] = decode_integer_extreme;
  opcodes["neg"] = decode_negate;
  opcodes["abs"] = decode_absolute;
  opcodes["sad"] = decode_difference;
  opcodes["dp4a"] = opcodes["dp2a"] = decode_dot_product;
}

} // namespace baregpu::mock::ptx
