#include "base/bits.hpp"
#include "mock/amdgcn/bit_tricks.hpp"
#include "mock/amdgcn/lanes.hpp"
#include "mock/amdgcn/operations.hpp"

#include <algorithm>

namespace baregpu::amdgcn {
namespace {

template <typename T> constexpr T least(T a, T b) { return a < b ? a : b; }
template <typename T> constexpr T most(T a, T b) { return a > b ? a : b; }
template <typename T> constexpr T median(T a, T b, T c) { return most(least(a, b), least(most(a, b), c)); }

constexpr u32 to_u32(i64 value) { return median<i64>(value, 0, UINT32_MAX); }
constexpr i32 to_i32(i64 value) { return median<i64>(value, INT32_MIN, INT32_MAX); }
constexpr u32 clamp_to_u16(i64 value) { return median<i64>(value, 0, UINT16_MAX); }
constexpr u32 clamp_to_i16(i64 value) { return median<i64>(value, INT16_MIN, INT16_MAX) & 0xffff; }
constexpr u32 to_u8(i64 value) { return median<i64>(value, 0, UINT8_MAX); }
constexpr u32 to_i8(i64 value) { return median<i64>(value, INT8_MIN, INT8_MAX) & 0xff; }
constexpr u32 u24(u32 value) { return value & 0xffffff; }
constexpr i64 i24(u32 value) { return sign_extend(value, 24); }
constexpr u32 byte(u64 value, unsigned index) { return (value >> (8 * index)) & 0xff; }
constexpr u32 distance(u32 a, u32 b) { return most(a, b) - least(a, b); }

constexpr Flagged<u32> add(u32 a, u32 b, bool carry) {
  const u32 sum = a + b + static_cast<u32>(carry);
  return {sum, static_cast<i32>((a & b) | ((a | b) & ~sum)) < 0};
}
constexpr Flagged<u32> subtract(u32 a, u32 b, bool borrow) {
  const u32 difference = a - b - static_cast<u32>(borrow);
  return {difference, static_cast<i32>((~a & b) | ((~a | b) & difference)) < 0};
}
constexpr Flagged<u32> saturated(Flagged<u32> result, u32 limit) {
  return {result.flag ? limit : result.value, result.flag};
}

constexpr Halves shift_left(Halves value, u32 count) {
  const u32 low = value.low << (count & 31);
  const u32 high = value.high << (count & 31) | (value.low >> 1) >> (~count & 31);
  const u32 far = -((count >> 5) & 1);
  return {low & ~far, (high & ~far) | (low & far)};
}
constexpr Halves add(Halves a, Halves b) {
  const u32 low = a.low + b.low;
  return {low, a.high + b.high + static_cast<u32>(low < a.low)};
}

u32 permute_bytes(u64 bytes, u32 selectors) {
  u32 result = 0;
  for (unsigned index = 0; index < 4; ++index) {
    const u32 select = byte(selectors, index);
    const u32 sign = bit(bytes, (16 * (select & 3)) + 15) ? 0xff : 0;
    const u32 fixed = select == 12 ? 0 : 0xff;
    result |= (select < 8 ? byte(bytes, select & 7) : (select < 12 ? sign : fixed)) << (8 * index);
  }
  return result;
}

/// With `masked`, bytes that are zero in the reference `b` do not count.
u32 byte_distances(u32 a, u32 b, bool masked) {
  u32 sum = 0;
  for (unsigned index = 0; index < 4; ++index)
    if (!masked || byte(b, index) != 0) sum += distance(byte(a, index), byte(b, index));
  return sum;
}

u64 sliding_distances(u64 a, u32 b, u64 sums, bool masked) {
  u64 result = 0;
  for (unsigned index = 0; index < 4; ++index)
    result |= ((byte_distances(low32(a >> (8 * index)), b, masked) + (sums >> (16 * index))) & 0xffff) << (16 * index);
  return result;
}

u32 average_bytes(u32 a, u32 b, u32 round) {
  u32 result = 0;
  for (unsigned index = 0; index < 4; ++index)
    result |= ((byte(a, index) + byte(b, index) + (byte(round, index) & 1)) >> 1) << (8 * index);
  return result;
}

constexpr u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  const auto entry = [&](unsigned index) { return -((table >> index) & 1); };
  const auto pick = [](u32 select, u32 one, u32 zero) { return (select & one) | (~select & zero); };
  return pick(a, pick(b, pick(c, entry(7), entry(6)), pick(c, entry(5), entry(4))),
              pick(b, pick(c, entry(3), entry(2)), pick(c, entry(1), entry(0))));
}

/// `control` says whether a's (bit 0) and b's (bit 1) elements are signed, and whether the sum saturates (bit 2).
template <unsigned Width> u32 dot(u32 a, u32 b, u32 c, u32 control, bool signed_sum) {
  const auto element = [](u32 packed, unsigned shift, bool is_signed) -> i64 {
    return is_signed ? i64{sign_extend(packed >> shift, Width)} : static_cast<i64>(extract_bits(packed, shift, Width));
  };
  i64 sum = signed_sum ? i64{static_cast<i32>(c)} : i64{c};
  for (unsigned shift = 0; shift < 32; shift += Width)
    sum += element(a, shift, bit(control, 0)) * element(b, shift, bit(control, 1));
  if (!bit(control, 2)) return static_cast<u32>(sum);
  return signed_sum ? static_cast<u32>(to_i32(sum)) : to_u32(sum);
}

Operations sums() {
  const Handler plus = lanes([](u32 a, u32 b) { return a + b; });
  const Handler minus = lanes([](u32 a, u32 b) { return a - b; });
  const Handler minus_reversed = lanes([](u32 a, u32 b) { return b - a; });
  return {
      {"v_add_nc_u32 v_add_u32", "u:uu", plus, plain_lanes([](u32 a, u32 b) { return to_u32(i64{a} + b); })},
      {"v_add_nc_i32 v_add_i32", "u:uu", plus, plain_lanes([](i32 a, i32 b) { return to_i32(i64{a} + b); })},
      {"v_add_nc_u16 v_add_u16", "w:ww", plus, plain_lanes([](i32 a, i32 b) { return clamp_to_u16(a + b); })},
      {"v_add_nc_i16 v_add_i16", "w:WW", plus, plain_lanes([](i32 a, i32 b) { return clamp_to_i16(a + b); })},
      {"v_sub_nc_u32 v_sub_u32", "u:uu", minus, plain_lanes([](u32 a, u32 b) { return to_u32(i64{a} - b); })},
      {"v_sub_nc_i32 v_sub_i32", "u:uu", minus, plain_lanes([](i32 a, i32 b) { return to_i32(i64{a} - b); })},
      {"v_sub_nc_u16 v_sub_u16", "w:ww", minus, plain_lanes([](i32 a, i32 b) { return clamp_to_u16(a - b); })},
      {"v_sub_nc_i16 v_sub_i16", "w:WW", minus, plain_lanes([](i32 a, i32 b) { return clamp_to_i16(a - b); })},
      {"v_subrev_nc_u32 v_subrev_u32", "u:uu", minus_reversed,
       plain_lanes([](u32 a, u32 b) { return to_u32(i64{b} - a); })},
      {"v_subrev_u16", "w:ww", minus_reversed, plain_lanes([](i32 a, i32 b) { return clamp_to_u16(b - a); })},
      {"v_add_co_u32", "uc:uu", lanes([](u32 a, u32 b) { return add(a, b, false); }),
       plain_lanes([](u32 a, u32 b) { return saturated(add(a, b, false), ~0U); })},
      {"v_sub_co_u32", "uc:uu", lanes([](u32 a, u32 b) { return subtract(a, b, false); }),
       plain_lanes([](u32 a, u32 b) { return saturated(subtract(a, b, false), 0); })},
      {"v_subrev_co_u32", "uc:uu", lanes([](u32 a, u32 b) { return subtract(b, a, false); }),
       plain_lanes([](u32 a, u32 b) { return saturated(subtract(b, a, false), 0); })},
      {"v_add_co_ci_u32 v_addc_co_u32", "uc:uum", lanes([](u32 a, u32 b, bool c) { return add(a, b, c); }),
       plain_lanes([](u32 a, u32 b, bool c) { return saturated(add(a, b, c), ~0U); })},
      {"v_sub_co_ci_u32 v_subb_co_u32", "uc:uum", lanes([](u32 a, u32 b, bool c) { return subtract(a, b, c); }),
       plain_lanes([](u32 a, u32 b, bool c) { return saturated(subtract(a, b, c), 0); })},
      {"v_subrev_co_ci_u32 v_subbrev_co_u32", "uc:uum", lanes([](u32 a, u32 b, bool c) { return subtract(b, a, c); }),
       plain_lanes([](u32 a, u32 b, bool c) { return saturated(subtract(b, a, c), 0); })},
      {"v_add3_u32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return a + b + c; })},
      {"v_xad_u32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return (a ^ b) + c; })},
      {"v_lshl_add_u32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return (a << (b & 31)) + c; })},
      {"v_add_lshl_u32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return (a + b) << (c & 31); })},
      {"v_lshl_add_u64", "q:quq", lanes([](Halves a, u32 b, Halves c) { return add(shift_left(a, b & 7), c); })},

      {"v_sad_u8", "u:uuu", plain_lanes([](u32 a, u32 b, u32 c) { return byte_distances(a, b, false) + c; })},
      {"v_sad_hi_u8", "u:uuu",
       plain_lanes([](u32 a, u32 b, u32 c) { return (byte_distances(a, b, false) << 16) + c; })},
      {"v_msad_u8", "u:uuu", plain_lanes([](u32 a, u32 b, u32 c) { return byte_distances(a, b, true) + c; })},
      {"v_sad_u16", "u:uuu", plain_lanes([](u32 a, u32 b, u32 c) {
         return distance(a & 0xffff, b & 0xffff) + distance(a >> 16, b >> 16) + c;
       })},
      {"v_sad_u32", "u:uuu", plain_lanes([](u32 a, u32 b, u32 c) { return distance(a, b) + c; })},
      {"v_qsad_pk_u16_u8", "q:quq", plain_lanes([](u64 a, u32 b, u64 c) { return sliding_distances(a, b, c, false); })},
      {"v_mqsad_pk_u16_u8", "q:quq", plain_lanes([](u64 a, u32 b, u64 c) { return sliding_distances(a, b, c, true); })},
      {"v_lerp_u8", "u:uuu", plain_lanes([](u32 a, u32 b, u32 c) { return average_bytes(a, b, c); })},
  };
}

Operations products() {
  const Handler times = lanes([](u32 a, u32 b) { return a * b; });
  const Handler times_plus = lanes([](u32 a, u32 b, u32 c) { return (a * b) + c; });
  return {
      {"v_mul_lo_u32", "u:uu", times},
      {"v_mul_lo_u16", "w:ww", times},
      {"v_mul_hi_u32", "u:uu", lanes([](u32 a, u32 b) { return high32(u64{a} * b); })},
      {"v_mul_hi_i32", "u:uu", lanes([](i32 a, i32 b) { return high32(i64{a} * b); })},
      {"v_mul_u32_u24", "u:uu", lanes([](u32 a, u32 b) { return u24(a) * u24(b); }),
       plain_lanes([](u32 a, u32 b) { return to_u32(i64{u24(a)} * u24(b)); })},
      {"v_mul_i32_i24", "u:uu", lanes([](u32 a, u32 b) { return low32(i24(a)) * low32(i24(b)); }),
       plain_lanes([](u32 a, u32 b) { return to_i32(i24(a) * i24(b)); })},
      {"v_mul_hi_u32_u24", "u:uu", plain_lanes([](u32 a, u32 b) { return high32(u64{u24(a)} * u24(b)); })},
      {"v_mul_hi_i32_i24", "u:uu", plain_lanes([](u32 a, u32 b) { return high32(i24(a) * i24(b)); })},
      {"v_mad_u32_u24", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return (u24(a) * u24(b)) + c; }),
       plain_lanes([](u32 a, u32 b, u32 c) { return to_u32((i64{u24(a)} * u24(b)) + c); })},
      {"v_mad_i32_i24", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return (low32(i24(a)) * low32(i24(b))) + c; }),
       plain_lanes([](u32 a, u32 b, i32 c) { return to_i32((i24(a) * i24(b)) + c); })},
      {"v_mad_u16 v_mad_legacy_u16", "w:www", times_plus,
       plain_lanes([](u32 a, u32 b, u32 c) { return clamp_to_u16((i64{a} * b) + c); })},
      {"v_mad_i16 v_mad_legacy_i16", "w:WWW", times_plus,
       plain_lanes([](i32 a, i32 b, i32 c) { return clamp_to_i16((i64{a} * b) + c); })},
      {"v_mad_u32_u16", "u:wwu", times_plus, plain_lanes([](u32 a, u32 b, u32 c) { return to_u32((i64{a} * b) + c); })},
      {"v_mad_i32_i16", "u:WWu", times_plus, plain_lanes([](i32 a, i32 b, i32 c) { return to_i32((i64{a} * b) + c); })},
      {"v_mad_u64_u32 v_mad_co_u64_u32", "qc:uuq", lanes([](u32 a, u32 b, Halves c) {
         const u32 high = high32(u64{a} * b);
         const Halves sum = add({a * b, high}, c);
         return Flagged<Halves>{sum, static_cast<i32>((high & c.high) | ((high | c.high) & ~sum.high)) < 0};
       })},
      // The flag is bit 64 of the signed 65-bit sum.
      {"v_mad_i64_i32 v_mad_co_i64_i32", "qc:uuQ", lanes([](i32 a, i32 b, Halves c) {
         const u32 high = high32(i64{a} * b);
         const Halves sum = add({static_cast<u32>(a) * static_cast<u32>(b), high}, c);
         return Flagged<Halves>{sum, static_cast<i32>((high & c.high) | ((high | c.high) & sum.high)) < 0};
       })},
      {"dot2_i32", "u:uuuu", plain_lanes([](u32 a, u32 b, u32 c, u32 how) { return dot<16>(a, b, c, how, true); })},
      {"dot2_u32", "u:uuuu", plain_lanes([](u32 a, u32 b, u32 c, u32 how) { return dot<16>(a, b, c, how, false); })},
      {"dot4_i32", "u:uuuu", plain_lanes([](u32 a, u32 b, u32 c, u32 how) { return dot<8>(a, b, c, how, true); })},
      {"dot4_u32", "u:uuuu", plain_lanes([](u32 a, u32 b, u32 c, u32 how) { return dot<8>(a, b, c, how, false); })},
      {"dot8_i32", "u:uuuu", plain_lanes([](u32 a, u32 b, u32 c, u32 how) { return dot<4>(a, b, c, how, true); })},
      {"dot8_u32", "u:uuuu", plain_lanes([](u32 a, u32 b, u32 c, u32 how) { return dot<4>(a, b, c, how, false); })},
      {"v_dot2c_i32_i16", "u:uuD", plain_lanes([](u32 a, u32 b, u32 c) { return dot<16>(a, b, c, 3, true); })},
      {"v_dot4c_i32_i8", "u:uuD", plain_lanes([](u32 a, u32 b, u32 c) { return dot<8>(a, b, c, 3, true); })},
      {"v_dot8c_i32_i4", "u:uuD", plain_lanes([](u32 a, u32 b, u32 c) { return dot<4>(a, b, c, 3, true); })},
  };
}

/// Sixteen-bit sources arrive extended, so they share the 32-bit functions.
template <typename T> Operations integer_orderings(const std::array<std::string_view, 12>& names) {
  const std::string_view two = std::is_signed_v<T> ? "w:WW" : "w:ww";
  const std::string_view three = std::is_signed_v<T> ? "w:WWW" : "w:www";
  const std::array handlers{lanes([](T a, T b) { return least(a, b); }), lanes([](T a, T b) { return most(a, b); }),
                            lanes([](T a, T b, T c) { return least(least(a, b), c); }),
                            lanes([](T a, T b, T c) { return most(most(a, b), c); }),
                            lanes([](T a, T b, T c) { return median(a, b, c); })};
  Operations result{{names[10], "u:uuu", lanes([](T a, T b, T c) { return most(least(a, b), c); })},
                    {names[11], "u:uuu", lanes([](T a, T b, T c) { return least(most(a, b), c); })}};
  for (unsigned index = 0; index < handlers.size(); ++index) {
    result.push_back({names[index], index < 2 ? "u:uu" : "u:uuu", handlers[index]});
    result.push_back({names[index + 5], index < 2 ? two : three, handlers[index]});
  }
  return result;
}

Operations logic() {
  const Handler move = lanes([](u32 a) { return a; });
  const Handler select = lanes([](u32 a, u32 b, bool second) { return a ^ ((a ^ b) & -static_cast<u32>(second)); });
  const Handler invert = lanes([](u32 a) { return ~a; });
  const Handler both = lanes([](u32 a, u32 b) { return a & b; });
  const Handler either = lanes([](u32 a, u32 b) { return a | b; });
  const Handler differ = lanes([](u32 a, u32 b) { return a ^ b; });
  const Handler look_up = lanes([](u32 a, u32 b, u32 c, u32 table) { return look_up_bits(a, b, c, table); });
  return {
      {"v_mov_b32 v_accvgpr_mov_b32", "u:u", move},
      {"v_mov_b16", "x:x", move},
      {"v_mov_b64", "q:q", lanes([](Halves a) { return a; })},
      {"v_cvt_u32_u16", "u:w", move},
      {"v_cvt_i32_i16", "u:W", move},
      {"v_cndmask_b32", "u:uum", select},
      {"v_cndmask_b16", "x:xxm", select},
      {"v_not_b32", "u:u", invert},
      {"v_not_b16", "w:w", invert},
      {"v_and_b32", "u:uu", both},
      {"v_and_b16", "w:ww", both},
      {"v_or_b32", "u:uu", either},
      {"v_or_b16", "w:ww", either},
      {"v_xor_b32", "u:uu", differ},
      {"v_xor_b16", "w:ww", differ},
      {"v_xnor_b32", "u:uu", lanes([](u32 a, u32 b) { return ~(a ^ b); })},
      {"v_or3_b32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return a | b | c; })},
      {"v_xor3_b32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return a ^ b ^ c; })},
      {"v_and_or_b32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return (a & b) | c; })},
      {"v_lshl_or_b32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return a << (b & 31) | c; })},
      {"v_bitop3_b32", "u:uuuT", look_up},
      {"v_bitop3_b16", "w:wwwT", look_up},
      {"v_lshlrev_b32", "u:uu", lanes([](u32 count, u32 b) { return b << (count & 31); })},
      {"v_lshrrev_b32", "u:uu", lanes([](u32 count, u32 b) { return b >> (count & 31); })},
      {"v_ashrrev_i32", "u:uu", lanes([](u32 count, i32 b) { return b >> (count & 31); })},
      {"v_lshlrev_b16", "w:ww", lanes([](u32 count, u32 b) { return b << (count & 15); })},
      {"v_lshrrev_b16", "w:ww", lanes([](u32 count, u32 b) { return b >> (count & 15); })},
      {"v_ashrrev_i16", "w:wW", lanes([](u32 count, i32 b) { return b >> (count & 15); })},
      {"v_lshlrev_b64", "q:uq", lanes([](u32 count, Halves b) { return shift_left(b, count); })},
      {"v_lshrrev_b64", "q:uq", lanes([](u32 count, u64 b) { return b >> (count & 63); })},
      {"v_ashrrev_i64", "q:uQ", lanes([](u32 count, i64 b) { return b >> (count & 63); })},
      {"v_prng_b32", "u:u", plain_lanes([](u32 a) { return (a << 1) ^ (bit(a, 31) ? 197 : 0); })},
  };
}

Operations fields() {
  return {
      {"v_bfe_u32", "u:uuu", lanes([](u32 a, u32 at, u32 width) { return (a >> (at & 31)) & ~(~0U << (width & 31)); })},
      {"v_bfe_i32", "u:uuu", lanes([](i32 a, u32 at, u32 width) {
         const u32 spare = -width & 31;
         return (static_cast<i32>(static_cast<u32>(a >> (at & 31)) << spare) >> spare) & -static_cast<i32>(spare != 0);
       })},
      {"v_bfi_b32", "u:uuu", lanes([](u32 mask, u32 b, u32 c) { return (mask & b) | (~mask & c); })},
      {"insert", "u:uuuu", lanes([](u32 a, u32 at, u32 mask, u32 old) { return ((a << at) & mask) | (old & ~mask); })},
      {"modify_sign", "u:uuu", lanes([](u32 a, u32 clear, u32 flip) { return (a & ~clear) ^ flip; })},
      {"v_bfm_b32", "u:uu", plain_lanes([](u32 width, u32 at) { return ~(~0U << (width & 31)) << (at & 31); })},
      {"v_alignbit_b32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return b >> (c & 31) | (a << 1) << (~c & 31); })},
      {"v_alignbyte_b32", "u:uuu",
       plain_lanes([](u32 a, u32 b, u32 c) { return low32(join32(a, b) >> (8 * (c & 3))); })},
      {"v_perm_b32", "u:uuu", lanes([](u32 a, u32 b, u32 c) { return permute_bytes(join32(a, b), c); })},
      {"v_bfrev_b32", "u:u", plain_lanes([](u32 a) { return reverse_bits(a); })},
      {"v_clz_i32_u32 v_ffbh_u32", "u:u", plain_lanes([](u32 a) { return leading_zeros(a); })},
      {"v_ctz_i32_b32 v_ffbl_b32", "u:u", plain_lanes([](u32 a) { return trailing_zeros(a); })},
      {"v_cls_i32 v_ffbh_i32", "u:u", plain_lanes([](u32 a) { return leading_signs(a); })},
      {"v_bcnt_u32_b32", "u:uu", lanes([](u32 a, u32 b) { return std::popcount(a) + b; })},
      {"v_mbcnt_lo_u32_b32", "u:uuL",
       lanes([](u32 a, u32 b, u32 lane) { return std::popcount(a & low_mask(lane)) + b; })},
      {"v_mbcnt_hi_u32_b32", "u:uuL",
       lanes([](u32 a, u32 b, u32 lane) { return std::popcount(a & high32(low_mask(lane))) + b; })},
      {"v_pack_b32_f16", "u:xx", lanes([](u32 a, u32 b) { return (a & 0xffff) | b << 16; })},
      {"v_cvt_pk_u16_u32", "u:uu", plain_lanes([](u32 a, u32 b) { return clamp_to_u16(a) | clamp_to_u16(b) << 16; })},
      {"v_cvt_pk_i16_i32", "u:uu", plain_lanes([](i32 a, i32 b) { return clamp_to_i16(a) | clamp_to_i16(b) << 16; })},
      {"v_sat_pk_u8_i16", "w:u",
       plain_lanes([](u32 a) { return to_u8(sign_extend(a, 16)) | to_u8(sign_extend(a >> 16, 16)) << 8; })},
      {"v_ashr_pk_i8_i32", "w:uuu",
       plain_lanes([](i32 a, i32 b, u32 c) { return to_i8(a >> (c & 31)) | to_i8(b >> (c & 31)) << 8; })},
      {"v_ashr_pk_u8_i32", "w:uuu",
       plain_lanes([](i32 a, i32 b, u32 c) { return to_u8(a >> (c & 31)) | to_u8(b >> (c & 31)) << 8; })},
  };
}

/// The other conditions swap the sources or invert the result.
Operations integer_comparisons() {
  return {
      {"never", "c:uu", plain_lanes([](u32 /*a*/) { return false; })},
      {"eq_u32 eq_i32", "c:uu", lanes([](u32 a, u32 b) { return a == b; })},
      {"lt_u32", "c:uu", lanes([](u32 a, u32 b) { return a < b; })},
      {"lt_i32", "c:uu", lanes([](i32 a, i32 b) { return a < b; })},
      {"eq_u64 eq_i64", "c:qq", lanes([](Halves a, Halves b) { return ((a.low ^ b.low) | (a.high ^ b.high)) == 0; })},
      {"lt_u64", "c:qq", lanes([](u64 a, u64 b) { return a < b; })},
      {"lt_i64", "c:QQ", lanes([](i64 a, i64 b) { return a < b; })},
  };
}

} // namespace

Operations integer_operations() {
  return joined(
      {sums(), products(), logic(), fields(), integer_comparisons(),
       integer_orderings<u32>({"v_min_u32", "v_max_u32", "v_min3_u32", "v_max3_u32", "v_med3_u32", "v_min_u16",
                               "v_max_u16", "v_min3_u16", "v_max3_u16", "v_med3_u16", "v_minmax_u32", "v_maxmin_u32"}),
       integer_orderings<i32>({"v_min_i32", "v_max_i32", "v_min3_i32", "v_max3_i32", "v_med3_i32", "v_min_i16",
                               "v_max_i16", "v_min3_i16", "v_max3_i16", "v_med3_i16", "v_minmax_i32",
                               "v_maxmin_i32"})});
}

} // namespace baregpu::amdgcn
