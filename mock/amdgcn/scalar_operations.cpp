#include "base/bits.hpp"
#include "mock/amdgcn/bit_tricks.hpp"
#include "mock/amdgcn/lanes.hpp"
#include "mock/amdgcn/operations.hpp"

#include <cstring>

namespace baregpu::amdgcn {
namespace {

template <typename T> T get(const Wave& wave, Slot slot) {
  if constexpr (sizeof(T) == 8)
    return static_cast<T>(wave.pair(slot));
  else
    return static_cast<T>(*wave.at(slot));
}

template <typename T> void put(Wave& wave, const Step& step, T value) {
  std::memcpy(wave.at(step.out), &value, sizeof(T));
}
void put(Wave& wave, const Step& step, bool flag) { *wave.at(step.flag) = flag ? 1 : 0; }
template <typename T> void put(Wave& wave, const Step& step, Flagged<T> result) {
  put(wave, step, result.value);
  put(wave, step, result.flag);
}

template <typename F, typename... Arguments, std::size_t... Index>
Handler scalar_of(std::index_sequence<Index...> /*indices*/) {
  return [](Wave& wave, const Step& step) { put(wave, step, F{}(get<Arguments>(wave, step.in[Index])...)); };
}

template <typename F, typename R, typename... Arguments> Handler scalar_of(R (F::* /*call*/)(Arguments...) const) {
  return scalar_of<F, Arguments...>(std::index_sequence_for<Arguments...>{});
}

template <typename F> Handler scalar(F /*function*/) { return scalar_of(&F::operator()); }

template <typename T> Flagged<T> nonzero(T value) { return {value, value != 0}; }
Flagged<u32> carry(u64 wide) { return {low32(wide), high32(wide) != 0}; }
Flagged<u32> overflow(i64 wide) { return {static_cast<u32>(wide), wide != static_cast<i32>(wide)}; }
u32 magnitude(u32 value) { return bit(value, 31) ? -value : value; }

template <typename T> Flagged<T> bit_field(T value, u32 control) {
  constexpr unsigned bits = 8 * sizeof(T);
  const unsigned width = extract_bits(control, 16, 7);
  const T shifted = value >> (control % bits);
  if (width == 0 || width >= bits) return nonzero<T>(width == 0 ? 0 : shifted);
  return nonzero<T>(static_cast<T>(static_cast<std::make_unsigned_t<T>>(shifted) << (bits - width)) >> (bits - width));
}

template <typename T> Flagged<T> quad_mask(T value) {
  T result = 0;
  for (unsigned quad = 0; quad < 2 * sizeof(T); ++quad) result |= T{extract_bits(value, 4 * quad, 4) != 0} << quad;
  return nonzero(result);
}

template <typename T> Flagged<T> whole_quads(T value) {
  const T any = (value | value >> 1 | value >> 2 | value >> 3) & static_cast<T>(0x1111111111111111);
  return nonzero<T>(any * 15);
}

u64 double_each_bit(u32 value) {
  u64 result = 0;
  for (unsigned position = 0; position < 32; ++position)
    result |= (bit(value, position) ? u64{3} : 0) << (2 * position);
  return result;
}

Operations scalar_arithmetic() {
  return {
      {"s_add_u32 s_add_co_u32", "uc:uu", scalar([](u32 a, u32 b) { return carry(u64{a} + b); })},
      {"s_sub_u32 s_sub_co_u32", "uc:uu", scalar([](u32 a, u32 b) { return carry(u64{a} - b); })},
      {"s_addc_u32 s_add_co_ci_u32", "uc:uuS", scalar([](u32 a, u32 b, u32 c) { return carry(u64{a} + b + c); })},
      {"s_subb_u32 s_sub_co_ci_u32", "uc:uuS", scalar([](u32 a, u32 b, u32 c) { return carry(u64{a} - b - c); })},
      {"s_add_i32 s_add_co_i32", "uc:uu", scalar([](i32 a, i32 b) { return overflow(i64{a} + b); })},
      {"s_sub_i32 s_sub_co_i32", "uc:uu", scalar([](i32 a, i32 b) { return overflow(i64{a} - b); })},
      {"s_addk_i32 s_addk_co_i32", "uc:Du", scalar([](i32 a, i32 b) { return overflow(i64{a} + b); })},
      {"s_add_nc_u64", "q:qq", scalar([](u64 a, u64 b) { return a + b; })},
      {"s_sub_nc_u64", "q:qq", scalar([](u64 a, u64 b) { return a - b; })},
      {"s_lshl1_add_u32", "uc:uu", scalar([](u32 a, u32 b) { return carry((u64{a} << 1) + b); })},
      {"s_lshl2_add_u32", "uc:uu", scalar([](u32 a, u32 b) { return carry((u64{a} << 2) + b); })},
      {"s_lshl3_add_u32", "uc:uu", scalar([](u32 a, u32 b) { return carry((u64{a} << 3) + b); })},
      {"s_lshl4_add_u32", "uc:uu", scalar([](u32 a, u32 b) { return carry((u64{a} << 4) + b); })},
      {"s_mul_i32", "u:uu", scalar([](u32 a, u32 b) { return a * b; })},
      {"s_mulk_i32", "u:Du", scalar([](u32 a, u32 b) { return a * b; })},
      {"s_mul_u64", "q:qq", scalar([](u64 a, u64 b) { return a * b; })},
      {"s_mul_hi_u32", "u:uu", scalar([](u32 a, u32 b) { return high32(u64{a} * b); })},
      {"s_mul_hi_i32", "u:uu", scalar([](i32 a, i32 b) { return high32(i64{a} * b); })},
      {"s_abs_i32", "uc:u", scalar([](u32 a) { return nonzero(magnitude(a)); })},
      {"s_absdiff_i32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(magnitude(a - b)); })},
      {"s_min_i32", "uc:uu", scalar([](i32 a, i32 b) { return Flagged<i32>{a < b ? a : b, a < b}; })},
      {"s_min_u32", "uc:uu", scalar([](u32 a, u32 b) { return Flagged<u32>{a < b ? a : b, a < b}; })},
      {"s_max_i32", "uc:uu", scalar([](i32 a, i32 b) { return Flagged<i32>{a >= b ? a : b, a >= b}; })},
      {"s_max_u32", "uc:uu", scalar([](u32 a, u32 b) { return Flagged<u32>{a >= b ? a : b, a >= b}; })},

      {"s_cmp_eq_i32 s_cmp_eq_u32", "c:uu", scalar([](u32 a, u32 b) { return a == b; })},
      {"s_cmp_lg_i32 s_cmp_lg_u32", "c:uu", scalar([](u32 a, u32 b) { return a != b; })},
      {"s_cmp_gt_i32", "c:uu", scalar([](i32 a, i32 b) { return a > b; })},
      {"s_cmp_ge_i32", "c:uu", scalar([](i32 a, i32 b) { return a >= b; })},
      {"s_cmp_lt_i32", "c:uu", scalar([](i32 a, i32 b) { return a < b; })},
      {"s_cmp_le_i32", "c:uu", scalar([](i32 a, i32 b) { return a <= b; })},
      {"s_cmp_gt_u32", "c:uu", scalar([](u32 a, u32 b) { return a > b; })},
      {"s_cmp_ge_u32", "c:uu", scalar([](u32 a, u32 b) { return a >= b; })},
      {"s_cmp_lt_u32", "c:uu", scalar([](u32 a, u32 b) { return a < b; })},
      {"s_cmp_le_u32", "c:uu", scalar([](u32 a, u32 b) { return a <= b; })},
      {"s_cmp_eq_u64", "c:qq", scalar([](u64 a, u64 b) { return a == b; })},
      {"s_cmp_lg_u64", "c:qq", scalar([](u64 a, u64 b) { return a != b; })},
  };
}

Operations moves() {
  return {
      {"s_mov_b32 s_movk_i32", "u:u", scalar([](u32 a) { return a; })},
      {"s_mov_b64", "q:q", scalar([](u64 a) { return a; })},
      {"s_cmov_b32 s_cmovk_i32", "u:uDS", scalar([](u32 a, u32 old, bool scc) { return scc ? a : old; })},
      {"s_cmov_b64", "q:qDS", scalar([](u64 a, u64 old, bool scc) { return scc ? a : old; })},
      {"s_cselect_b32", "u:uuS", scalar([](u32 a, u32 b, bool scc) { return scc ? a : b; })},
      {"s_cselect_b64", "q:qqS", scalar([](u64 a, u64 b, bool scc) { return scc ? a : b; })},
      {"s_sext_i32_i8", "u:u", scalar([](u32 a) { return sign_extend(a, 8); })},
      {"s_sext_i32_i16", "u:u", scalar([](u32 a) { return sign_extend(a, 16); })},
      {"s_pack_ll_b32_b16", "u:uu", scalar([](u32 a, u32 b) { return (a & 0xffff) | b << 16; })},
      {"s_pack_lh_b32_b16", "u:uu", scalar([](u32 a, u32 b) { return (a & 0xffff) | (b & 0xffff0000); })},
      {"s_pack_hl_b32_b16", "u:uu", scalar([](u32 a, u32 b) { return a >> 16 | b << 16; })},
      {"s_pack_hh_b32_b16", "u:uu", scalar([](u32 a, u32 b) { return a >> 16 | (b & 0xffff0000); })},
  };
}

Operations scalar_logic() {
  return {
      {"s_not_b32", "uc:u", scalar([](u32 a) { return nonzero(~a); })},
      {"s_not_b64", "qc:q", scalar([](u64 a) { return nonzero(~a); })},
      {"s_and_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(a & b); })},
      {"s_and_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(a & b); })},
      {"s_or_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(a | b); })},
      {"s_or_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(a | b); })},
      {"s_xor_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(a ^ b); })},
      {"s_xor_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(a ^ b); })},
      {"s_nand_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(~(a & b)); })},
      {"s_nand_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(~(a & b)); })},
      {"s_nor_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(~(a | b)); })},
      {"s_nor_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(~(a | b)); })},
      {"s_xnor_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(~(a ^ b)); })},
      {"s_xnor_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(~(a ^ b)); })},
      {"s_and_not0_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(~a & b); })},
      {"s_and_not0_b64 s_andn1_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(~a & b); })},
      {"s_or_not0_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(~a | b); })},
      {"s_or_not0_b64 s_orn1_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(~a | b); })},
      {"s_and_not1_b32 s_andn2_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(a & ~b); })},
      {"s_and_not1_b64 s_andn2_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(a & ~b); })},
      {"s_or_not1_b32 s_orn2_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(a | ~b); })},
      {"s_or_not1_b64 s_orn2_b64", "qc:qq", scalar([](u64 a, u64 b) { return nonzero(a | ~b); })},
      {"s_lshl_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(a << (b & 31)); })},
      {"s_lshl_b64", "qc:qu", scalar([](u64 a, u32 b) { return nonzero(a << (b & 63)); })},
      {"s_lshr_b32", "uc:uu", scalar([](u32 a, u32 b) { return nonzero(a >> (b & 31)); })},
      {"s_lshr_b64", "qc:qu", scalar([](u64 a, u32 b) { return nonzero(a >> (b & 63)); })},
      {"s_ashr_i32", "uc:uu", scalar([](i32 a, u32 b) { return nonzero(a >> (b & 31)); })},
      {"s_ashr_i64", "qc:Qu", scalar([](i64 a, u32 b) { return nonzero(a >> (b & 63)); })},
  };
}

Operations bits() {
  return {
      {"s_bfe_u32", "uc:uu", scalar([](u32 a, u32 b) { return bit_field(a, b); })},
      {"s_bfe_i32", "uc:uu", scalar([](i32 a, u32 b) { return bit_field(a, b); })},
      {"s_bfe_u64", "qc:qu", scalar([](u64 a, u32 b) { return bit_field(a, b); })},
      {"s_bfe_i64", "qc:Qu", scalar([](i64 a, u32 b) { return bit_field(a, b); })},
      {"s_bfm_b32", "u:uu", scalar([](u32 a, u32 b) { return low32(low_mask(a & 31) << (b & 31)); })},
      {"s_bfm_b64", "q:uu", scalar([](u32 a, u32 b) { return low_mask(a & 63) << (b & 63); })},
      {"s_brev_b32", "u:u", scalar([](u32 a) { return reverse_bits(a); })},
      {"s_brev_b64", "q:q", scalar([](u64 a) { return reverse_bits(a); })},
      {"s_ctz_i32_b32 s_ff1_i32_b32", "u:u", scalar([](u32 a) { return trailing_zeros(a); })},
      {"s_ctz_i32_b64 s_ff1_i32_b64", "u:q", scalar([](u64 a) { return trailing_zeros(a); })},
      {"s_ff0_i32_b32", "u:u", scalar([](u32 a) { return trailing_zeros(~a); })},
      {"s_ff0_i32_b64", "u:q", scalar([](u64 a) { return trailing_zeros(~a); })},
      {"s_clz_i32_u32 s_flbit_i32_b32", "u:u", scalar([](u32 a) { return leading_zeros(a); })},
      {"s_clz_i32_u64 s_flbit_i32_b64", "u:q", scalar([](u64 a) { return leading_zeros(a); })},
      {"s_cls_i32 s_flbit_i32", "u:u", scalar([](u32 a) { return leading_signs(a); })},
      {"s_cls_i32_i64 s_flbit_i32_i64", "u:Q", scalar([](u64 a) { return leading_signs(a); })},
      {"s_bcnt0_i32_b32", "uc:u", scalar([](u32 a) { return nonzero(std::popcount(~a)); })},
      {"s_bcnt0_i32_b64", "uc:q", scalar([](u64 a) { return nonzero(std::popcount(~a)); })},
      {"s_bcnt1_i32_b32", "uc:u", scalar([](u32 a) { return nonzero(std::popcount(a)); })},
      {"s_bcnt1_i32_b64", "uc:q", scalar([](u64 a) { return nonzero(std::popcount(a)); })},
      {"s_bitset0_b32", "u:uD", scalar([](u32 a, u32 old) { return old & ~(1U << (a & 31)); })},
      {"s_bitset0_b64", "q:uD", scalar([](u32 a, u64 old) { return old & ~(u64{1} << (a & 63)); })},
      {"s_bitset1_b32", "u:uD", scalar([](u32 a, u32 old) { return old | 1U << (a & 31); })},
      {"s_bitset1_b64", "q:uD", scalar([](u32 a, u64 old) { return old | u64{1} << (a & 63); })},
      {"s_bitcmp0_b32", "c:uu", scalar([](u32 a, u32 b) { return !bit(a, b & 31); })},
      {"s_bitcmp0_b64", "c:qu", scalar([](u64 a, u32 b) { return !bit(a, b & 63); })},
      {"s_bitcmp1_b32", "c:uu", scalar([](u32 a, u32 b) { return bit(a, b & 31); })},
      {"s_bitcmp1_b64", "c:qu", scalar([](u64 a, u32 b) { return bit(a, b & 63); })},
      {"s_bitreplicate_b64_b32", "q:u", scalar([](u32 a) { return double_each_bit(a); })},
      {"s_quadmask_b32", "uc:u", scalar([](u32 a) { return quad_mask(a); })},
      {"s_quadmask_b64", "qc:q", scalar([](u64 a) { return quad_mask(a); })},
      {"s_wqm_b32", "uc:u", scalar([](u32 a) { return whole_quads(a); })},
      {"s_wqm_b64", "qc:q", scalar([](u64 a) { return whole_quads(a); })},
  };
}

} // namespace

Operations scalar_operations() { return joined({scalar_arithmetic(), moves(), scalar_logic(), bits()}); }

} // namespace baregpu::amdgcn
