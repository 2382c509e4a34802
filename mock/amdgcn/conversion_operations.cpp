#include "mock/amdgcn/bit_tricks.hpp"
#include "mock/amdgcn/floats.hpp"
#include "mock/amdgcn/lanes.hpp"
#include "mock/amdgcn/operations.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace baregpu::amdgcn {
namespace {

/// Truncates and saturates; NaN becomes zero.
template <typename Integer> u32 to_integer(double value) {
  using Limits = std::numeric_limits<Integer>;
  const double inside = std::isnan(value) ? 0 : std::clamp<double>(value, Limits::min(), Limits::max());
  return static_cast<std::make_unsigned_t<Integer>>(static_cast<Integer>(inside));
}

u32 to_i16(double value) { return to_integer<std::int16_t>(value); }
u32 to_u16(double value) { return to_integer<u16>(value); }
u32 to_snorm(float value) { return to_i16(std::nearbyint(std::clamp(double{value}, -1.0, 1.0) * 32767)); }
u32 to_unorm(float value) { return to_u16(std::nearbyint(double{value} * 65535)); }

u32 replace_byte(u32 word, u32 index, float value) {
  const unsigned shift = 8 * (index & 3);
  return (word & ~(0xffU << shift)) | to_integer<u8>(std::nearbyint(value)) << shift;
}

u32 to_bf16(float value) {
  const u32 bits = std::bit_cast<u32>(value);
  return std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float dither(float value, u32 random) {
  if (!std::isfinite(value)) return value;
  const u32 magnitude = std::min(std::bit_cast<u32>(std::fabs(value)) + random, 0x7f800000U);
  return std::copysign(std::bit_cast<float>(magnitude), value);
}

u32 pack_f16(float a, float b, Rounding rounding) {
  return narrow(SmallFloat::f16, a, rounding) | narrow(SmallFloat::f16, b, rounding) << 16;
}

#if defined(__x86_64__)
/// Converts the low half of every lane, whatever EXEC says: the result is always a temporary.
BAREGPU_WIDE void widen_f16_wide(Wave& wave, const Step& step) {
  const auto* in = reinterpret_cast<const __m256i*>(wave.at(step.in[0]));
  auto* out = reinterpret_cast<float*>(wave.at(step.out));
  for (unsigned group = 0; group < row_lanes / 8; ++group) {
    const __m256i low = _mm256_and_si256(in[group], _mm256_set1_epi32(0xffff));
    const __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    _mm256_store_ps(out + (8 * group), _mm256_cvtph_ps(halves));
  }
}

BAREGPU_WIDE void narrow_f16_wide(Wave& wave, const Step& step) {
  const auto* in = reinterpret_cast<const float*>(wave.at(step.in[0]));
  auto* out = reinterpret_cast<__m256i*>(wave.at(step.out));
  for (unsigned group = 0; group < row_lanes / 8; ++group)
    out[group] = _mm256_cvtepu16_epi32(_mm256_cvtps_ph(_mm256_load_ps(in + (8 * group)), _MM_FROUND_TO_NEAREST_INT));
}
#endif

Operations small_floats() {
  Handler widen_f16 = plain_lanes([](u32 a) { return widen(SmallFloat::f16, a); });
  Handler narrow_f16 = plain_lanes([](float a) { return narrow(SmallFloat::f16, a); });
#if defined(__x86_64__)
  if (mock::host_is_wide()) {
    widen_f16 = widen_f16_wide;
    narrow_f16 = narrow_f16_wide;
  }
#endif
  return {
      {"widen_f16", "f:u", widen_f16},
      {"narrow_f16", "u:f", narrow_f16},
      {"narrow_bf16", "u:f", lanes([](float a) { return to_bf16(a); })},
      {"dither", "f:fu", plain_lanes([](float a, u32 random) { return dither(a, random); })},
      {"widen", "f:uu", plain_lanes([](u32 a, u32 format) { return widen(static_cast<SmallFloat>(format), a); })},
      {"narrow", "u:fuuu", plain_lanes([](float a, u32 format, u32 rounding, u32 saturate) {
         return narrow(static_cast<SmallFloat>(format), a, static_cast<Rounding>(rounding), saturate != 0);
       })},
      {"v_cvt_pk_rtz_f16_f32 v_cvt_pkrtz_f16_f32", "u:ff",
       plain_lanes([](float a, float b) { return pack_f16(a, b, Rounding::toward_zero); })},
      {"v_cvt_pk_f16_f32", "u:ff",
       plain_lanes([](float a, float b) { return pack_f16(a, b, Rounding::nearest_even); })},
      {"v_cvt_pk_bf16_f32", "u:ff", lanes([](float a, float b) { return to_bf16(a) | to_bf16(b) << 16; })},
  };
}

Operations numbers() {
  const Handler same = lanes([](u32 a) { return a; });
  const Handler from_signed = lanes([](i32 a) { return static_cast<float>(a); });
  const Handler snorms = plain_lanes([](float a, float b) { return to_snorm(a) | to_snorm(b) << 16; });
  const Handler unorms = plain_lanes([](float a, float b) { return to_unorm(a) | to_unorm(b) << 16; });
  return {
      {"v_cvt_f32_f16", "f:h", same},
      {"v_cvt_f32_bf16", "f:b", same},
      {"v_cvt_f16_f32", "h:f", same},
      {"v_cvt_hi_f32_f16", "f:u", plain_lanes([](u32 a) { return widen(SmallFloat::f16, a >> 16); })},
      {"v_cvt_f32_f64", "f:d", lanes([](double a) { return static_cast<float>(a); })},
      {"v_cvt_f64_f32", "d:f", lanes([](float a) { return double{a}; })},
      {"v_cvt_f32_i32", "f:u", from_signed},
      {"v_cvt_f16_i16", "h:W", from_signed},
      {"v_cvt_f16_u16", "h:w", from_signed},
      {"v_cvt_f32_u32", "f:u", lanes([](u32 a) { return static_cast<float>(a); })},
      {"v_cvt_f64_i32", "d:u", lanes([](i32 a) { return static_cast<double>(a); })},
      {"v_cvt_f64_u32", "d:u", plain_lanes([](u32 a) { return static_cast<double>(a); })},
      {"v_cvt_f32_ubyte0", "f:u", lanes([](i32 a) { return static_cast<float>(a & 0xff); })},
      {"v_cvt_f32_ubyte1", "f:u", lanes([](i32 a) { return static_cast<float>((a >> 8) & 0xff); })},
      {"v_cvt_f32_ubyte2", "f:u", lanes([](i32 a) { return static_cast<float>((a >> 16) & 0xff); })},
      {"v_cvt_f32_ubyte3", "f:u", lanes([](i32 a) { return static_cast<float>((a >> 24) & 0xff); })},
      {"v_cvt_off_f32_i4", "f:u", plain_lanes([](u32 a) { return static_cast<float>(sign_extend(a, 4)) / 16; })},
      {"v_cvt_i32_f32", "u:f", lanes([](float a) { return to_integer<i32>(a); })},
      {"v_cvt_u32_f32", "u:f", lanes([](float a) { return to_integer<u32>(a); })},
      {"v_cvt_i32_f64", "u:d", plain_lanes([](double a) { return to_integer<i32>(a); })},
      {"v_cvt_u32_f64", "u:d", plain_lanes([](double a) { return to_integer<u32>(a); })},
      {"v_cvt_i16_f16", "w:h", plain_lanes([](float a) { return to_i16(a); })},
      {"v_cvt_u16_f16", "w:h", plain_lanes([](float a) { return to_u16(a); })},
      {"v_cvt_nearest_i32_f32 v_cvt_rpi_i32_f32", "u:f",
       plain_lanes([](float a) { return to_integer<i32>(std::floor(a + 0.5)); })},
      {"v_cvt_floor_i32_f32 v_cvt_flr_i32_f32", "u:f",
       plain_lanes([](float a) { return to_integer<i32>(std::floor(a)); })},
      {"v_cvt_norm_i16_f16", "w:h", plain_lanes([](float a) { return to_snorm(a); })},
      {"v_cvt_norm_u16_f16", "w:h", plain_lanes([](float a) { return to_unorm(a); })},
      {"v_cvt_pk_norm_i16_f32 v_cvt_pknorm_i16_f32", "u:ff", snorms},
      {"v_cvt_pk_norm_i16_f16 v_cvt_pknorm_i16_f16", "u:hh", snorms},
      {"v_cvt_pk_norm_u16_f32 v_cvt_pknorm_u16_f32", "u:ff", unorms},
      {"v_cvt_pk_norm_u16_f16 v_cvt_pknorm_u16_f16", "u:hh", unorms},
      {"v_cvt_pk_i16_f32", "u:ff", plain_lanes([](float a, float b) { return to_i16(a) | to_i16(b) << 16; })},
      {"v_cvt_pk_u16_f32", "u:ff", plain_lanes([](float a, float b) { return to_u16(a) | to_u16(b) << 16; })},
      {"v_cvt_pk_u8_f32", "u:fuu",
       plain_lanes([](float a, u32 index, u32 old) { return replace_byte(old, index, a); })},
      {"v_cvt_pkaccum_u8_f32", "u:fuD",
       plain_lanes([](float a, u32 index, u32 old) { return replace_byte(old, index, a); })},
  };
}

} // namespace

Operations conversion_operations() { return joined({small_floats(), numbers()}); }

} // namespace baregpu::amdgcn
