#include "base/bits.hpp"
#include "mock/amdgcn/floats.hpp"
#include "mock/amdgcn/lanes.hpp"
#include "mock/amdgcn/operations.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

/// Sources of type f16 arrive as f32 and the result is narrowed afterwards. For one operation that rounds only once.
namespace baregpu::amdgcn {
namespace {

template <typename T> using Limits = std::numeric_limits<T>;
template <typename T> using Bits = std::conditional_t<sizeof(T) == 4, u32, u64>;
template <typename T> constexpr int fraction_bits = Limits<T>::digits - 1;
template <typename T> constexpr int bias = Limits<T>::max_exponent - 1;

template <typename T> Bits<T> bits_of(T value) { return std::bit_cast<Bits<T>>(value); }
template <typename T> int biased_exponent(T value) {
  return static_cast<int>(bits_of(value) << 1 >> Limits<T>::digits);
}
template <typename T> T quiet(T nan) { return std::bit_cast<T>(bits_of(nan) | Bits<T>{1} << (fraction_bits<T> - 1)); }
template <typename T> T flush(T value) {
  return std::fabs(value) < Limits<T>::min() ? std::copysign(T{0}, value) : value;
}

/// Orders numbers with negative zero below zero.
template <typename T> auto rank(T value) {
  const auto bits = std::bit_cast<std::make_signed_t<Bits<T>>>(value);
  return bits ^ static_cast<decltype(bits)>(static_cast<Bits<T>>(bits >> (8 * sizeof(T) - 1)) >> 1);
}

template <typename T> T prefer_number(T a, T b, T chosen) {
  const T if_a_is_nan = std::isnan(b) ? quiet(a) : b;
  const T otherwise = std::isnan(b) ? a : chosen;
  return std::isnan(a) ? if_a_is_nan : otherwise;
}
template <typename T> T prefer_nan(T a, T b, T chosen) {
  const T otherwise = std::isnan(b) ? quiet(b) : chosen;
  return std::isnan(a) ? quiet(a) : otherwise;
}
template <typename T> T min(T a, T b) { return prefer_number(a, b, rank(a) < rank(b) ? a : b); }
template <typename T> T max(T a, T b) { return prefer_number(a, b, rank(a) > rank(b) ? a : b); }
template <typename T> T minimum(T a, T b) { return prefer_nan(a, b, rank(a) < rank(b) ? a : b); }
template <typename T> T maximum(T a, T b) { return prefer_nan(a, b, rank(a) > rank(b) ? a : b); }

float float_median(float a, float b, float c) {
  if (std::isnan(a) || std::isnan(b) || std::isnan(c)) return min(min(a, b), c);
  const float largest = max(max(a, b), c);
  return largest == a ? max(b, c) : (largest == b ? max(a, c) : max(a, b));
}

template <typename T> T clamp_to_unit(T value) {
  const T low = value > 0 ? value : 0;
  return low < 1 ? low : 1;
}

/// The product of two f16 is exact in f32. Rounding the sum to odd keeps the later narrowing from rounding twice.
float fma_for_f16(float a, float b, float c) {
  const float product = a * b;
  const float sum = product + c;
  const float part = sum - product;
  const float error = (product - (sum - part)) + (c - part);
  const u32 inexact = std::fabs(error) > 0 ? 1 : 0;
  const u32 too_far = ((bits_of(error) ^ bits_of(sum)) >> 31) & inexact;
  return std::bit_cast<float>((bits_of(sum) - too_far) | inexact);
}

float mad_f16(float a, float b, float c) { return widen(SmallFloat::f16, narrow(SmallFloat::f16, a * b)) + c; }

template <typename T> T fraction(T value, T below_one) {
  const T result = value - std::floor(value);
  return result > below_one ? below_one : result;
}

template <typename T> T mantissa(T value) {
  int exponent = 0;
  return std::frexp(value, &exponent);
}
template <typename T> i32 exponent_of(T value) {
  return std::isfinite(value) && value != 0 ? std::ilogb(value) + 1 : 0;
}

/// The angle counts whole turns.
float sine(float turns) {
  const double angle = std::remainder(double{turns}, 1.0);
  if (std::fabs(angle) == 0.5 || (angle == 0 && turns != 0)) return 0;
  return static_cast<float>(std::sin(2 * std::numbers::pi * angle));
}
float cosine(float turns) {
  return static_cast<float>(std::sin(2 * std::numbers::pi * (0.25 - std::fabs(std::remainder(double{turns}, 1.0)))));
}

/// 53 bits of 2/pi, from far enough in that multiplying `value` by them loses only whole turns.
double two_over_pi_segment(double value, u32 segment) {
  static constexpr std::array<u64, 19> digits{
      0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
      0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
      0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
      0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b0000};
  const int exponent = biased_exponent(value);
  const int shift = (static_cast<int>(segment & 31) * 53) + std::max(exponent - 1077, 0);
  const auto word = [&](std::size_t index) { return index < digits.size() ? digits[index] : 0; };
  const u64 window = word(shift / 64) << (shift % 64) | (word((shift / 64) + 1) >> 1) >> (63 - (shift % 64));
  return std::ldexp(static_cast<double>(window >> 11), -53 - shift + (exponent >= 1968 ? 128 : 0));
}

template <typename T> constexpr int division_shift = sizeof(T) == 4 ? 64 : 128;

/// Scales one side of a division, `value`, so that no step of the iteration meets a denormal. The flag says that the
/// quotient has been scaled. The manual scales a huge denominator up, which would overflow; here it goes down.
template <typename T> Flagged<T> scale_for_division(T value, T denominator, T numerator) {
  const auto up = [&] { return std::ldexp(value, division_shift<T>); };
  const auto down = [&] { return std::ldexp(value, -division_shift<T>); };
  if (numerator == 0 || denominator == 0) return {-Limits<T>::quiet_NaN(), true};
  constexpr int far = sizeof(T) == 4 ? 96 : 768;
  const int difference = biased_exponent(numerator) - biased_exponent(denominator);
  if (difference >= far) return {value == denominator ? up() : value, true};
  if (biased_exponent(denominator) == 0) return {up(), false};
  const bool tiny_quotient = difference <= -far;
  const bool tiny_reciprocal = std::fabs(denominator) > 1 / Limits<T>::min();
  if (tiny_reciprocal && tiny_quotient) return {value == denominator ? down() : value, true};
  if (tiny_reciprocal) return {down(), false};
  if (tiny_quotient) return {value == numerator ? up() : value, true};
  return {biased_exponent(numerator) <= fraction_bits<T> + 1 ? up() : value, false};
}

/// The last step of the iteration, which also undoes the scaling before it rounds.
template <typename T, typename Wide> T finish_division(T a, T b, T quotient, bool scaled) {
  if (!scaled) return std::fma(a, b, quotient);
  const int shift = biased_exponent(quotient) > bias<T> ? division_shift<T> : -division_shift<T>;
  const T result = std::ldexp(std::fma(a, b, quotient), shift);
  if (std::fabs(result) > Limits<T>::min()) return result;
  return static_cast<T>(std::ldexp(std::fma(Wide{a}, Wide{b}, Wide{quotient}), shift));
}

template <typename T> T fix_division(T quotient, T denominator, T numerator) {
  const T sign = std::signbit(denominator) == std::signbit(numerator) ? 1 : -1;
  if (std::isnan(numerator)) return quiet(numerator);
  if (std::isnan(denominator)) return quiet(denominator);
  if ((denominator == 0 && numerator == 0) || (std::isinf(denominator) && std::isinf(numerator)))
    return -Limits<T>::quiet_NaN();
  if (denominator == 0 || std::isinf(numerator)) return sign * Limits<T>::infinity();
  if (std::isinf(denominator) || numerator == 0) return sign * 0;
  if (biased_exponent(numerator) - biased_exponent(denominator) < -bias<T> - Limits<T>::digits) return sign * 0;
  return std::copysign(std::isnan(quotient) ? Limits<T>::infinity() : quotient, sign);
}

bool in_classes(u64 bits, unsigned width, unsigned fraction_width, u32 classes) {
  const u64 magnitude = bits & low_mask(width - 1);
  const u64 infinity = low_mask(width - 1) & ~low_mask(fraction_width);
  if (magnitude > infinity) return bit(classes, bit(bits, fraction_width - 1) ? 1 : 0);
  const unsigned size =
      (magnitude > 0 ? 1 : 0) + (magnitude > low_mask(fraction_width) ? 1 : 0) + (magnitude == infinity ? 1 : 0);
  return bit(classes, bit(bits, width - 1) ? 5 - size : 6 + size);
}

/// The face of a cube map that (x, y, z) points at, its coordinates there, and twice the major axis.
std::array<float, 4> cube(float x, float y, float z) {
  if (std::fabs(z) >= std::fabs(x) && std::fabs(z) >= std::fabs(y))
    return {z < 0 ? 5.F : 4.F, z < 0 ? -x : x, -y, 2 * z};
  if (std::fabs(y) >= std::fabs(x)) return {y < 0 ? 3.F : 2.F, x, y < 0 ? -z : z, 2 * y};
  return {x < 0 ? 1.F : 0.F, x < 0 ? z : -z, -y, 2 * x};
}

float legacy_fma(float a, float b, float c) { return a == 0 || b == 0 ? c : std::fma(a, b, c); }

float dot2(SmallFloat format, u32 a, u32 b, float c) {
  return static_cast<float>((double{widen(format, a)} * widen(format, b)) +
                            (double{widen(format, a >> 16)} * widen(format, b >> 16)) + c);
}

Operations arithmetic() {
  const Handler add = lanes([](float a, float b) { return a + b; });
  const Handler subtract = lanes([](float a, float b) { return a - b; });
  const Handler subtract_reversed = lanes([](float a, float b) { return b - a; });
  const Handler multiply = lanes([](float a, float b) { return a * b; });
  const Handler fma32 = lanes([](float a, float b, float c) { return std::fma(a, b, c); });
  const Handler fma16 = lanes([](float a, float b, float c) { return fma_for_f16(a, b, c); });
  const Handler fma64 = lanes([](double a, double b, double c) { return std::fma(a, b, c); });
  const Handler mad16 = plain_lanes([](float a, float b, float c) { return mad_f16(a, b, c); });
  const Handler legacy = plain_lanes([](float a, float b, float c) { return legacy_fma(a, b, c); });
  const Handler scale = plain_lanes([](float a, i32 b) { return std::ldexp(a, b); });
  const Handler dot_f16 = plain_lanes([](u32 a, u32 b, float c) { return dot2(SmallFloat::f16, a, b, c); });
  const Handler dot_bf16 = plain_lanes([](u32 a, u32 b, float c) { return dot2(SmallFloat::bf16, a, b, c); });
  return {
      {"v_add_f32", "f:ff", add},
      {"v_add_f16", "h:hh", add},
      {"v_add_f64", "d:dd", lanes([](double a, double b) { return a + b; })},
      {"v_sub_f32", "f:ff", subtract},
      {"v_sub_f16", "h:hh", subtract},
      {"v_subrev_f32", "f:ff", subtract_reversed},
      {"v_subrev_f16", "h:hh", subtract_reversed},
      {"v_mul_f32", "f:ff", multiply},
      {"v_mul_f16", "h:hh", multiply},
      {"v_mul_f64", "d:dd", lanes([](double a, double b) { return a * b; })},
      {"v_fma_f32", "f:fff", fma32},
      {"v_fmac_f32", "f:ffD", fma32},
      {"v_fmamk_f32", "f:fKf", fma32},
      {"v_fmaak_f32", "f:ffK", fma32},
      {"v_fma_f16 v_fma_legacy_f16", "h:hhh", fma16},
      {"v_fmac_f16", "h:hhD", fma16},
      {"v_fmamk_f16", "h:hKh", fma16},
      {"v_fmaak_f16", "h:hhK", fma16},
      {"v_fma_f64", "d:ddd", fma64},
      {"v_fmac_f64", "d:ddD", fma64},
      {"v_mad_f16 v_mad_legacy_f16", "h:hhh", mad16},
      {"v_mac_f16", "h:hhD", mad16},
      {"v_madmk_f16", "h:hKh", mad16},
      {"v_madak_f16", "h:hhK", mad16},
      {"v_fma_dx9_zero_f32", "f:fff", legacy},
      {"v_fmac_dx9_zero_f32", "f:ffD", legacy},
      {"v_mul_dx9_zero_f32 v_mul_legacy_f32", "f:ff",
       plain_lanes([](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; })},
      {"v_mullit_f32", "f:fff", plain_lanes([](float a, float b, float c) {
         return b > Limits<float>::lowest() && c > 0 ? legacy_fma(a, b, 0) : Limits<float>::lowest();
       })},
      {"v_ldexp_f32", "f:fu", scale},
      {"v_ldexp_f16", "h:hW", plain_lanes([](float a, i32 b) { return std::ldexp(a, std::clamp(b, -64, 64)); })},
      {"v_ldexp_f64", "d:du", plain_lanes([](double a, i32 b) { return std::ldexp(a, b); })},
      {"v_dot2_f32_f16", "f:ppf", dot_f16},
      {"v_dot2acc_f32_f16 v_dot2c_f32_f16", "f:ppD", dot_f16},
      {"v_dot2_f16_f16", "h:pph", dot_f16},
      {"v_dot2_f32_bf16", "f:PPf", dot_bf16},
      {"v_dot2acc_f32_bf16 v_dot2c_f32_bf16", "f:PPD", dot_bf16},
      {"v_dot2_bf16_bf16", "b:PPb", dot_bf16},
      {"clamp_f32", "f:f", lanes([](float a) { return clamp_to_unit(a); })},
      {"clamp_f64", "d:d", plain_lanes([](double a) { return clamp_to_unit(a); })},
      {"flush_f32", "f:f", lanes([](float a) { return flush(a); })},
      {"flush_f64", "d:d", plain_lanes([](double a) { return flush(a); })},
      {"flush_f16", "u:u", plain_lanes([](u32 a) { return (a & 0x7c00) == 0 ? a & 0x8000 : a; })},
  };
}

Operations orderings() {
  Operations all{
      {"v_min_f64", "d:dd", plain_lanes([](double a, double b) { return min(a, b); })},
      {"v_max_f64", "d:dd", plain_lanes([](double a, double b) { return max(a, b); })},
      {"v_minimum_f64", "d:dd", plain_lanes([](double a, double b) { return minimum(a, b); })},
      {"v_maximum_f64", "d:dd", plain_lanes([](double a, double b) { return maximum(a, b); })},
  };
  const auto two = [&](std::string_view f32, std::string_view f16, Handler run) {
    all.insert(all.end(), {{f32, "f:ff", run}, {f16, "h:hh", run}});
  };
  const auto three = [&](std::string_view f32, std::string_view f16, Handler run) {
    all.insert(all.end(), {{f32, "f:fff", run}, {f16, "h:hhh", run}});
  };
  two("v_min_f32", "v_min_f16", lanes([](float a, float b) { return min(a, b); }));
  two("v_max_f32", "v_max_f16", lanes([](float a, float b) { return max(a, b); }));
  two("v_minimum_f32", "v_minimum_f16", lanes([](float a, float b) { return minimum(a, b); }));
  two("v_maximum_f32", "v_maximum_f16", lanes([](float a, float b) { return maximum(a, b); }));
  three("v_min3_f32", "v_min3_f16", lanes([](float a, float b, float c) { return min(min(a, b), c); }));
  three("v_max3_f32", "v_max3_f16", lanes([](float a, float b, float c) { return max(max(a, b), c); }));
  three("v_med3_f32", "v_med3_f16", plain_lanes([](float a, float b, float c) { return float_median(a, b, c); }));
  three("v_minmax_f32", "v_minmax_f16", plain_lanes([](float a, float b, float c) { return max(min(a, b), c); }));
  three("v_maxmin_f32", "v_maxmin_f16", plain_lanes([](float a, float b, float c) { return min(max(a, b), c); }));
  three("v_minimum3_f32", "v_minimum3_f16",
        plain_lanes([](float a, float b, float c) { return minimum(minimum(a, b), c); }));
  three("v_maximum3_f32", "v_maximum3_f16",
        plain_lanes([](float a, float b, float c) { return maximum(maximum(a, b), c); }));
  three("v_minimummaximum_f32", "v_minimummaximum_f16",
        plain_lanes([](float a, float b, float c) { return maximum(minimum(a, b), c); }));
  three("v_maximumminimum_f32", "v_maximumminimum_f16",
        plain_lanes([](float a, float b, float c) { return minimum(maximum(a, b), c); }));
  return all;
}

/// The transcendental unit never keeps f32 denormals. Its results are good to 1 ulp; these are the host's.
Operations functions() {
  Operations all;
  const auto both = [&](std::string_view f32, std::string_view f16, Handler run) {
    all.insert(all.end(), {{f32, "f:f", run}, {f16, "h:h", run}});
  };
  both("v_trunc_f32", "v_trunc_f16", lanes([](float a) { return std::trunc(a); }));
  both("v_floor_f32", "v_floor_f16", lanes([](float a) { return std::floor(a); }));
  both("v_ceil_f32", "v_ceil_f16", lanes([](float a) { return std::ceil(a); }));
  both("v_rndne_f32", "v_rndne_f16", lanes([](float a) { return std::nearbyint(a); }));
  both("v_frexp_mant_f32", "v_frexp_mant_f16", plain_lanes([](float a) { return mantissa(a); }));
  both("v_rcp_f32 v_rcp_iflag_f32", "v_rcp_f16", lanes([](float a) { return flush(1 / flush(a)); }));
  both("v_sqrt_f32", "v_sqrt_f16", lanes([](float a) { return std::sqrt(flush(a)); }));
  both("v_rsq_f32", "v_rsq_f16", lanes([](float a) { return static_cast<float>(1 / std::sqrt(double{flush(a)})); }));
  both("v_exp_f32 v_exp_legacy_f32", "v_exp_f16", plain_lanes([](float a) { return flush(std::exp2(a)); }));
  both("v_log_f32 v_log_legacy_f32", "v_log_f16", plain_lanes([](float a) { return std::log2(flush(a)); }));
  both("v_sin_f32", "v_sin_f16", plain_lanes([](float a) { return sine(a); }));
  both("v_cos_f32", "v_cos_f16", plain_lanes([](float a) { return cosine(a); }));
  const Handler exponent = plain_lanes([](float a) { return exponent_of(a); });
  return joined({all,
                 {
                     {"v_fract_f32", "f:f", plain_lanes([](float a) { return fraction(a, 1 - 0x1p-24F); })},
                     {"v_fract_f16", "h:h", plain_lanes([](float a) { return fraction(a, 1 - 0x1p-11F); })},
                     {"v_fract_f64", "d:d", plain_lanes([](double a) { return fraction(a, 1 - 0x1p-53); })},
                     {"v_frexp_exp_i32_f32", "u:f", exponent},
                     {"v_frexp_exp_i16_f16", "w:h", exponent},
                     {"v_frexp_exp_i32_f64", "u:d", plain_lanes([](double a) { return exponent_of(a); })},
                     {"v_frexp_mant_f64", "d:d", plain_lanes([](double a) { return mantissa(a); })},
                     {"v_trunc_f64", "d:d", lanes([](double a) { return std::trunc(a); })},
                     {"v_floor_f64", "d:d", lanes([](double a) { return std::floor(a); })},
                     {"v_ceil_f64", "d:d", lanes([](double a) { return std::ceil(a); })},
                     {"v_rndne_f64", "d:d", lanes([](double a) { return std::nearbyint(a); })},
                     {"v_rcp_f64", "d:d", lanes([](double a) { return 1 / a; })},
                     {"v_sqrt_f64", "d:d", lanes([](double a) { return std::sqrt(a); })},
                     {"v_rsq_f64", "d:d", lanes([](double a) { return 1 / std::sqrt(a); })},
                 }});
}

Operations special() {
  const Handler fix = plain_lanes([](float a, float b, float c) { return fix_division(a, b, c); });
  return {
      {"v_div_scale_f32", "fc:fff", plain_lanes([](float a, float b, float c) { return scale_for_division(a, b, c); })},
      {"v_div_scale_f64", "dc:ddd",
       plain_lanes([](double a, double b, double c) { return scale_for_division(a, b, c); })},
      {"v_div_fmas_f32", "f:fffV",
       lanes([](float a, float b, float c, bool scaled) { return finish_division<float, double>(a, b, c, scaled); })},
      {"v_div_fmas_f64", "d:dddV", plain_lanes([](double a, double b, double c, bool scaled) {
         return finish_division<double, long double>(a, b, c, scaled);
       })},
      {"v_div_fixup_f32", "f:fff", fix},
      {"v_div_fixup_f16 v_div_fixup_legacy_f16", "h:hhh", fix},
      {"v_div_fixup_f64", "d:ddd", plain_lanes([](double a, double b, double c) { return fix_division(a, b, c); })},
      {"v_trig_preop_f64", "d:du", plain_lanes([](double a, u32 b) { return two_over_pi_segment(a, b); })},
      {"v_cubeid_f32", "f:fff", plain_lanes([](float x, float y, float z) { return cube(x, y, z)[0]; })},
      {"v_cubesc_f32", "f:fff", plain_lanes([](float x, float y, float z) { return cube(x, y, z)[1]; })},
      {"v_cubetc_f32", "f:fff", plain_lanes([](float x, float y, float z) { return cube(x, y, z)[2]; })},
      {"v_cubema_f32", "f:fff", plain_lanes([](float x, float y, float z) { return cube(x, y, z)[3]; })},
  };
}

/// The other conditions swap the sources or invert the result.
Operations comparisons() {
  return {
      {"eq_f32", "c:ff", lanes([](float a, float b) { return a == b; })},
      {"lt_f32", "c:ff", lanes([](float a, float b) { return a < b; })},
      {"le_f32", "c:ff", lanes([](float a, float b) { return a <= b; })},
      {"lg_f32", "c:ff", lanes([](float a, float b) { return std::islessgreater(a, b); })},
      {"u_f32", "c:ff", lanes([](float a, float b) { return std::isunordered(a, b); })},
      {"eq_f64", "c:dd", plain_lanes([](double a, double b) { return a == b; })},
      {"lt_f64", "c:dd", plain_lanes([](double a, double b) { return a < b; })},
      {"le_f64", "c:dd", plain_lanes([](double a, double b) { return a <= b; })},
      {"lg_f64", "c:dd", plain_lanes([](double a, double b) { return std::islessgreater(a, b); })},
      {"u_f64", "c:dd", plain_lanes([](double a, double b) { return std::isunordered(a, b); })},
      {"class_f16", "c:xx", plain_lanes([](u32 a, u32 classes) { return in_classes(a, 16, 10, classes); })},
      {"class_f32", "c:fu", plain_lanes([](u32 a, u32 classes) { return in_classes(a, 32, 23, classes); })},
      {"class_f64", "c:du", plain_lanes([](u64 a, u32 classes) { return in_classes(a, 64, 52, classes); })},
  };
}

} // namespace

Operations float_operations() { return joined({arithmetic(), orderings(), functions(), special(), comparisons()}); }

} // namespace baregpu::amdgcn
