// Logic, shifts and bit fields.
#include "mock/ptx/decoder.hpp"

#include <algorithm>
#include <functional>

namespace baregpu::mock::ptx {
namespace {

Type take_bit_type(Decoder& decoder) {
  const Type type = decoder.take_type();
  if (type.is_float() || type.count != 1 || type.bits < 16 || type.bits > 64) decoder.unsupported();
  return type;
}

template <typename Operation> void decode_logic(Decoder& decoder) {
  const Type type = decoder.peek_type() == type::pred ? decoder.take_type() : take_bit_type(decoder);
  Handler run = [](Warp& warp, const Step& step) {
    warp.write_predicate(step.out, Operation{}(*warp.at(step.in[0]), *warp.at(step.in[1])));
  };
  if (type.bits == 64) {
    run = lanes([](Split a, Split b) { return Split{Operation{}(a.low, b.low), Operation{}(a.high, b.high)}; });
  } else if (!type.is_pred()) {
    run = lanes([](u32 a, u32 b) { return Operation{}(a, b); });
  }
  if (decoder.opcode() != "not") {
    decoder.apply(run, type, {type, type});
    return;
  }
  const Reg ones = decoder.constant(UINT64_MAX, 2);
  decoder.apply(run, type, {type}).in[1] = ones;
}

void decode_shift(Decoder& decoder) {
  const Type type = take_bit_type(decoder);
  const bool is_left = decoder.opcode() == "shl";
  Handler run = nullptr;
  if (type.bits == 64) {
    if (is_left)
      run = lanes([](u64 a, u32 by) { return by < 64 ? a << (by & 63) : 0; });
    else if (type.is_signed())
      run = lanes([](s64 a, u32 by) { return a >> std::min(by, 63U); });
    else
      run = lanes([](u64 a, u32 by) { return by < 64 ? a >> (by & 63) : 0; });
  } else {
    if (is_left)
      run = lanes([](u32 a, u32 by) { return by < 32 ? a << (by & 31) : 0; });
    else if (type.is_signed())
      run = lanes([](s32 a, u32 by) { return a >> std::min(by, 31U); });
    else
      run = lanes([](u32 a, u32 by) { return by < 32 ? a >> (by & 31) : 0; });
  }
  decoder.expect_operands(3);
  const Reg value = is_left ? decoder.source(1, type) : decoder.extended(decoder.source(1, type), type);
  const Reg amount = decoder.source(2, type::b32);
  decoder.emit(run, decoder.destination(0, type), {value, amount});
}

void decode_funnel_shift(Decoder& decoder) {
  const u8 variant = decoder.require_one({"l", "r"}) | decoder.require_one({"wrap", "clamp"}) << 1;
  decoder.require_one({"b32"});
  const Scalar scalar = [](u64 a, u64 b, u64 c, u64, const Mode& mode) {
    const u64 by = (mode.variant & 2) != 0 ? std::min<u64>(c, 32) : c & 31;
    return (mode.variant & 1) != 0 ? join32(b, a) >> by : join32(b, a) << by >> 32;
  };
  decoder.apply(scalar, {.variant = variant}, type::b32, {type::b32, type::b32, type::b32});
}

void decode_lookup(Decoder& decoder) {
  decoder.require_one({"b32"});
  const auto look_up = [](u32 a, u32 b, u32 c, u32 table) {
    const auto entry = [&](unsigned index) { return -(table >> index & 1); };
    const auto choose = [](u32 by, u32 clear, u32 set) { return (by & set) | (~by & clear); };
    return choose(a, choose(b, choose(c, entry(0), entry(1)), choose(c, entry(2), entry(3))),
                  choose(b, choose(c, entry(4), entry(5)), choose(c, entry(6), entry(7))));
  };
  decoder.apply(lanes(look_up), type::b32, {type::b32, type::b32, type::b32, type::b32});
}

u64 permute(u64 a, u64 b, u64 c, u64 /*d*/, const Mode& mode) {
  // Each mode is four fixed selectors: f4e, b4e, rc8, ecl, ecr and rc16.
  static constexpr u16 selectors[6][4] = {{0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
                                          {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
                                          {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  if (mode.variant != 0) c = selectors[mode.variant - 1][c & 3];
  u64 result = 0;
  for (unsigned index = 0; index < 4; ++index, c >>= 4) {
    const u64 byte = extract_bits(join32(b, a), 8 * (c & 7), 8);
    result |= ((c & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * index);
  }
  return result;
}

void decode_permute(Decoder& decoder) {
  decoder.require_one({"b32"});
  const std::optional<unsigned> mode = decoder.take_one({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  decoder.apply(permute, {.variant = static_cast<u8>(mode ? *mode + 1 : 0)}, type::b32,
                {type::b32, type::b32, type::b32});
}

u64 extract_field(u64 a, u64 b, u64 c, u64 /*d*/, const Mode& mode) {
  const unsigned start = b & 0xff;
  const unsigned length = c & 0xff;
  if (length == 0) return 0;
  a = extend(a, mode.type);
  if (mode.type.is_signed())
    a = static_cast<s64>(a) >> std::min(start, 63U);
  else
    a = start < 64 ? a >> start : 0;
  return extend(a, {mode.type.format, static_cast<u8>(length)});
}

u64 insert_field(u64 a, u64 b, u64 c, u64 d, const Mode& /*mode*/) {
  const unsigned start = c & 0xff;
  if (start >= 64) return b;
  const u64 mask = low_mask(d & 0xff) << start;
  return (b & ~mask) | (a << start & mask);
}

u64 find_top_bit(u64 a, u64 /*b*/, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  a = extend(a, mode.type);
  if (mode.type.is_signed() && static_cast<s64>(a) < 0) a = ~a;
  if (a == 0) return UINT32_MAX;
  const unsigned width = std::bit_width(a);
  return mode.variant != 0 ? mode.type.bits - width : width - 1;
}

u64 find_nth_bit(u64 mask, u64 base, u64 c, u64 /*d*/, const Mode& /*mode*/) {
  const s64 offset = static_cast<s32>(c);
  if (offset == 0) return base < 32 && (mask >> base & 1) != 0 ? base : UINT32_MAX;
  s64 left = std::abs(offset);
  for (u64 position = base; position < 32; position += offset > 0 ? 1 : -1) {
    if ((mask >> position & 1) != 0 && --left == 0) return position;
  }
  return UINT32_MAX;
}

u64 reverse(u64 a, u64 /*b*/, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  u64 result = 0;
  for (unsigned bit = 0; bit < mode.type.bits; ++bit) result = result << 1 | (a >> bit & 1);
  return result;
}

/// A bit count under .wrap (variant 0) or .clamp.
unsigned limited(u64 count, const Mode& mode) { return mode.variant != 0 ? std::min<u64>(count, 32) : count & 31; }

template <Scalar Operation> void decode_limited(Decoder& decoder) {
  const u8 variant = decoder.require_one({"wrap", "clamp"});
  decoder.apply(Operation, {.type = take_bit_type(decoder), .variant = variant}, type::b32, {type::b32, type::b32});
}

u64 extend_field(u64 a, u64 b, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  return extract_field(a, 0, limited(b, mode), 0, mode);
}

u64 make_mask(u64 a, u64 b, u64 /*c*/, u64 /*d*/, const Mode& mode) {
  return low_mask(limited(b, mode)) << limited(a, mode);
}

void apply_unary(Decoder& decoder, Scalar scalar, bool yields_count, u8 variant = 0) {
  const Type type = take_bit_type(decoder);
  decoder.apply(scalar, {.type = type, .variant = variant}, yields_count ? type::b32 : type, {type});
}

} // namespace

void add_bit_opcodes(Opcodes& opcodes) {
  opcodes["and"] = decode_logic<std::bit_and<u32>>;
  opcodes["or"] = decode_logic<std::bit_or<u32>>;
  opcodes["xor"] = opcodes["not"] = decode_logic<std::bit_xor<u32>>;
  opcodes["shl"] = opcodes["shr"] = decode_shift;
  opcodes["shf"] = decode_funnel_shift;
  opcodes["lop3"] = decode_lookup;
  opcodes["prmt"] = decode_permute;
  opcodes["szext"] = decode_limited<extend_field>;
  opcodes["bmsk"] = decode_limited<make_mask>;
  opcodes["brev"] = [](Decoder& decoder) { apply_unary(decoder, reverse, false); };
  opcodes["bfind"] = [](Decoder& decoder) { apply_unary(decoder, find_top_bit, true, decoder.take("shiftamt")); };
  opcodes["cnot"] = [](Decoder& decoder) {
    apply_unary(
        decoder, [](u64 a, u64, u64, u64, const Mode& mode) -> u64 { return extend(a, mode.type) == 0; }, false);
  };
  opcodes["popc"] = [](Decoder& decoder) {
    apply_unary(decoder, [](u64 a, u64, u64, u64, const Mode&) -> u64 { return std::popcount(a); }, true);
  };
  opcodes["clz"] = [](Decoder& decoder) {
    const Scalar count = [](u64 a, u64, u64, u64, const Mode& mode) -> u64 {
      return mode.type.bits - std::bit_width(a);
    };
    apply_unary(decoder, count, true);
  };
  opcodes["bfe"] = [](Decoder& decoder) {
    const Type type = take_bit_type(decoder);
    decoder.apply(extract_field, {.type = type}, type, {type, type::b32, type::b32});
  };
  opcodes["bfi"] = [](Decoder& decoder) {
    const Type type = take_bit_type(decoder);
    decoder.apply(insert_field, {}, type, {type, type, type::b32, type::b32});
  };
  opcodes["fns"] = [](Decoder& decoder) {
    decoder.require_one({"b32"});
    decoder.apply(find_nth_bit, {}, type::b32, {type::b32, type::b32, type::b32});
  };
}

} // namespace baregpu::mock::ptx
