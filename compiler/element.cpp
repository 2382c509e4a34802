#include "compiler/element.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace baregpu::compiler {
namespace {

std::uint64_t encode_narrow(double value, const FloatFormat& format) {
  const std::uint64_t sign = std::signbit(value) ? format.sign_bit() : 0;
  if (std::isnan(value)) return sign | format.nan();
  if (std::isinf(value)) return sign | format.overflow();
  const int lowest = 1 - format.bias();
  const int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
  // The leading one carries into the exponent field, and so does rounding up.
  const auto significand =
      static_cast<std::uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  const std::uint64_t magnitude = (static_cast<std::uint64_t>(exponent - lowest) << format.fraction_bits) + significand;
  return sign | std::min(magnitude, format.overflow());
}

double decode_narrow(std::uint64_t bits, const FloatFormat& format) {
  const double sign = (bits & format.sign_bit()) != 0 ? -1 : 1;
  const std::uint64_t magnitude = bits & format.nan();
  if (format.has_infinity && magnitude == format.overflow()) return sign * HUGE_VAL;
  if (magnitude >= format.overflow()) return NAN;
  const int field = static_cast<int>(magnitude >> format.fraction_bits);
  std::uint64_t significand = magnitude & low_mask(format.fraction_bits);
  if (field != 0) significand |= std::uint64_t{1} << format.fraction_bits;
  return sign * std::ldexp(static_cast<double>(significand), std::max(field, 1) - format.bias() - format.fraction_bits);
}

std::uint64_t saturate(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  const bool is_signed = is_signed_integer(dtype);
  const int value_bits = bit_width(dtype) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1, value_bits);
  if (value >= limit) return low_mask(value_bits);
  if (!is_signed) return value <= 0 ? 0 : static_cast<std::uint64_t>(value);
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(std::max(value, -limit))) & low_mask(bit_width(dtype));
}

} // namespace

FloatFormat format_of(DType dtype) {
  switch (dtype) {
  case DType::f8e4m3: return {4, 3, false};
  case DType::f8e5m2: return {5, 2, true};
  case DType::f16: return {5, 10, true};
  case DType::bf16: return {8, 7, true};
  case DType::f32: return {8, 23, true};
  default: BAREGPU_ASSERT(dtype == DType::f64); return {11, 52, true};
  }
}

DType unsigned_of_size(std::size_t bytes) {
  constexpr DType types[] = {DType::u8, DType::u16, DType::u32, DType::u64};
  return types[std::countr_zero(bytes)];
}

DType signed_of_size(std::size_t bytes) {
  constexpr DType types[] = {DType::i8, DType::i16, DType::i32, DType::i64};
  return types[std::countr_zero(bytes)];
}

std::uint64_t bits_of_real(double value, DType dtype) {
  if (dtype == DType::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (dtype == DType::f64) return std::bit_cast<std::uint64_t>(value);
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  return is_float(dtype) ? encode_narrow(value, format_of(dtype)) : saturate(value, dtype);
}

std::uint64_t bits_of_integer(std::int64_t value, DType dtype) {
  if (dtype == DType::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (!is_integer(dtype)) return bits_of_real(static_cast<double>(value), dtype);
  return static_cast<std::uint64_t>(value) & low_mask(bit_width(dtype));
}

double real_of_bits(std::uint64_t bits, DType dtype) {
  if (dtype == DType::f32) return std::bit_cast<float>(low32(bits));
  if (dtype == DType::f64) return std::bit_cast<double>(bits);
  if (is_float(dtype)) return decode_narrow(bits, format_of(dtype));
  return is_signed_integer(dtype) ? static_cast<double>(integer_of_bits(bits, dtype)) : static_cast<double>(bits);
}

std::int64_t integer_of_bits(std::uint64_t bits, DType dtype) {
  const int spare = is_signed_integer(dtype) ? 64 - bit_width(dtype) : 0;
  return static_cast<std::int64_t>(bits << spare) >> spare;
}

std::uint64_t neutral_bits(Op combine, DType dtype) {
  if (combine == Op::add) return 0;
  if (combine == Op::multiply) return bits_of_integer(1, dtype);
  const bool lowest = combine == Op::maximum;
  if (dtype == DType::boolean) return lowest ? 0 : 1;
  if (is_float(dtype) && !format_of(dtype).has_infinity) {
    const FloatFormat format = format_of(dtype);
    return (lowest ? format.sign_bit() : 0) | (format.overflow() - 1);
  }
  return bits_of_real(lowest ? -HUGE_VAL : HUGE_VAL, dtype);
}

} // namespace baregpu::compiler
