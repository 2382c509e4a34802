#include "mock/ptx/float_format.hpp"

#include "base/bits.hpp"

#include <algorithm>
#include <cmath>

namespace baregpu::mock::ptx {
namespace {

struct Layout {
  int exponent_bits;
  int fraction_bits;
  int padding_bits = 0;

  int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
};

Layout layout_of(Format format) {
  switch (format) {
  case Format::e4m3: return {4, 3};
  case Format::e5m2: return {5, 2};
  case Format::f16: return {5, 10};
  case Format::bf16: return {8, 7};
  case Format::tf32: return {8, 10, 13};
  case Format::f32: return {8, 23};
  default: return {11, 52};
  }
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<u64>(exponent + 1023) << 52); }

} // namespace

double widen(u64 bits, Format format) {
  switch (format) {
  case Format::e4m3:
    if ((bits & 0x7f) == 0x7f) return NAN;
    return widen_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0;
  case Format::e5m2: return widen_f16(bits << 8);
  case Format::f16: return widen_f16(bits);
  case Format::bf16: return std::bit_cast<float>(low32(bits << 16));
  case Format::tf32: return std::bit_cast<float>(low32(bits) & 0xffffe000);
  case Format::f32: return std::bit_cast<float>(low32(bits));
  default: return std::bit_cast<double>(bits);
  }
}

u64 narrow(double value, Format format, Rounding rounding, bool stay_finite) {
  const u64 bits = std::bit_cast<u64>(value);
  if (format == Format::f64) return bits;
  const Layout layout = layout_of(format);
  const int magnitude_bits = layout.exponent_bits + layout.fraction_bits;
  if (std::isnan(value)) return low_mask(magnitude_bits) << layout.padding_bits;

  const bool is_negative = std::signbit(value);
  const bool is_outward = rounding == (is_negative ? Rounding::down : Rounding::up);
  const bool is_nearest = rounding == Rounding::nearest_even || rounding == Rounding::nearest_away;
  const int field = static_cast<int>(extract_bits(bits, 52, 11));
  const u64 significand = extract_bits(bits, 0, 52) | u64{field != 0} << 52;
  const int exponent = std::max(field - 1023, layout.least_exponent());
  const int dropped = std::min(52 - layout.fraction_bits + exponent - (field - 1023), 60);
  const u64 half = u64{1} << (dropped - 1);

  u64 increment = is_outward ? low_mask(dropped) : 0;
  if (rounding == Rounding::nearest_even) increment = half - 1 + (significand >> dropped & 1);
  if (rounding == Rounding::nearest_away) increment = half;
  // The leading bit adds one to the exponent field, and a round-up carries into it.
  u64 magnitude = (static_cast<u64>(exponent - layout.least_exponent()) << layout.fraction_bits) +
                  ((significand + increment) >> dropped);

  // e4m3 has no infinity: the code after its largest value is NaN.
  const u64 infinity = format == Format::e4m3 ? 0x7f : low_mask(layout.exponent_bits) << layout.fraction_bits;
  const bool may_overflow = !stay_finite && (is_nearest || is_outward || std::isinf(value));
  magnitude = std::min(magnitude, may_overflow ? infinity : infinity - 1);
  return (magnitude | u64{is_negative} << magnitude_bits) << layout.padding_bits;
}

double flush(double value, Format format) {
  return std::fabs(value) < power_of_two(layout_of(format).least_exponent()) ? std::copysign(0.0, value) : value;
}

double add_to_odd(double a, double b) {
  const double sum = a + b;
  const double b_part = sum - a;
  const double error = (a - (sum - b_part)) + (b - b_part);
  const u64 bits = std::bit_cast<u64>(sum);
  if (!std::isfinite(sum) || error == 0 || (bits & 1) != 0) return sum;
  return std::bit_cast<double>((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

} // namespace baregpu::mock::ptx
