#include "base/half.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace baregpu {
namespace {

constexpr unsigned sign_bit = 0x8000;

std::uint16_t narrow(double value, int fraction_bits) {
  const int exponent_bits = 15 - fraction_bits;
  const int smallest_exponent = 2 - (1 << (exponent_bits - 1));
  const unsigned infinity = ((1U << exponent_bits) - 1) << fraction_bits;
  const unsigned sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) return static_cast<std::uint16_t>(sign | infinity | (1U << (fraction_bits - 1)));
  if (std::isinf(value)) return static_cast<std::uint16_t>(sign | infinity);

  // The significand's leading bit adds one to the exponent field, which also carries a round-up into it.
  const int exponent = std::max(std::ilogb(value), smallest_exponent);
  const auto significand =
      static_cast<unsigned>(std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent)));
  const unsigned magnitude = (static_cast<unsigned>(exponent - smallest_exponent) << fraction_bits) + significand;
  return static_cast<std::uint16_t>(sign | std::min(magnitude, infinity));
}

} // namespace

float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & sign_bit) << 16;
  const std::uint32_t magnitude = (bits & ~sign_bit) << 13;
  constexpr std::uint32_t f16_infinity = 0x7c00U << 13;
  constexpr std::uint32_t f32_infinity = 0x7f800000;
  if (magnitude >= f16_infinity) return std::bit_cast<float>(sign | f32_infinity | magnitude);
  // Multiplying by the difference of the two biases also normalises subnormals.
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;
}

std::uint16_t to_f16(double value) { return narrow(value, 10); }

float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
std::uint16_t to_bf16(double value) { return narrow(value, 7); }

} // namespace baregpu
