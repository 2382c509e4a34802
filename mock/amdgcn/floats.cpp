#include "mock/amdgcn/floats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace baregpu::amdgcn {
namespace {

struct Layout {
  int bits;
  int fraction_bits;
  int bias;
  u32 largest;  ///< The magnitude of the largest finite number.
  u32 infinity; ///< 0 if there is none.
  u32 nan;      ///< Equal to the sign bit where NaN takes the place of negative zero.

  u32 sign() const { return 1U << (bits - 1); }
};

const Layout& layout_of(SmallFloat format) {
  static constexpr std::array<Layout, 9> layouts{{
      {16, 10, 15, 0x7bff, 0x7c00, 0x7e00},
      {16, 7, 127, 0x7f7f, 0x7f80, 0x7fc0},
      {8, 3, 7, 0x7e, 0, 0x7f},
      {8, 2, 15, 0x7b, 0x7c, 0x7e},
      {8, 3, 8, 0x7f, 0, 0x80},
      {8, 2, 16, 0x7f, 0, 0x80},
      {6, 3, 1, 0x1f, 0, 0x1f},
      {6, 2, 3, 0x1f, 0, 0x1f},
      {4, 1, 1, 0x7, 0, 0x7},
  }};
  return layouts.at(static_cast<std::size_t>(format));
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<u64>(exponent + 1023) << 52); }

} // namespace

unsigned bits_in(SmallFloat format) { return layout_of(format).bits; }

std::optional<SmallFloat> small_float_named(std::string_view name, Isa isa) {
  if (name == "f16") return SmallFloat::f16;
  if (name == "bf16") return SmallFloat::bf16;
  if (name == "fp8") return isa == Isa::cdna3 ? SmallFloat::fp8_fnuz : SmallFloat::fp8;
  if (name == "bf8") return isa == Isa::cdna3 ? SmallFloat::bf8_fnuz : SmallFloat::bf8;
  if (name == "fp6") return SmallFloat::fp6;
  if (name == "bf6") return SmallFloat::bf6;
  if (name == "fp4") return SmallFloat::fp4;
  return {};
}

float widen(SmallFloat format, u32 bits) {
  const Layout& layout = layout_of(format);
  const u32 magnitude = bits & (layout.sign() - 1);
  const u32 sign = (bits & layout.sign()) != 0 ? 0x80000000 : 0;
  const u32 fraction = magnitude & ((1U << layout.fraction_bits) - 1);
  if (layout.nan == layout.sign() && sign != 0 && magnitude == 0) return std::bit_cast<float>(0xffc00000);
  if (magnitude > layout.largest) {
    const u32 payload = magnitude == layout.infinity ? 0 : 0x400000 | fraction << (23 - layout.fraction_bits);
    return std::bit_cast<float>(sign | 0x7f800000 | payload);
  }
  const int exponent = static_cast<int>(magnitude >> layout.fraction_bits);
  const u32 significand = exponent == 0 ? fraction : fraction | 1U << layout.fraction_bits;
  const double value = significand * power_of_two(std::max(exponent, 1) - layout.bias - layout.fraction_bits);
  return static_cast<float>(sign != 0 ? -value : value);
}

u32 narrow(SmallFloat format, double value, Rounding rounding, bool saturate) {
  const Layout& layout = layout_of(format);
  const bool negative = std::signbit(value);
  const u32 sign = negative ? layout.sign() : 0;
  const u32 too_large = sign | (layout.infinity != 0 ? layout.infinity : layout.nan);
  if (std::isnan(value)) return sign | layout.nan;
  if (std::isinf(value)) return too_large;

  const int smallest = 1 - layout.bias;
  const int exponent = std::max(static_cast<int>((std::bit_cast<u64>(value) >> 52) & 0x7ff) - 1023, smallest);
  const double scaled = std::fabs(value) * power_of_two(layout.fraction_bits - exponent);
  auto significand = static_cast<u32>(scaled);
  const double rest = scaled - significand;
  const bool away = rounding == (negative ? Rounding::down : Rounding::up);
  if (rounding == Rounding::nearest_even ? rest > 0.5 || (rest == 0.5 && significand % 2 == 1) : away && rest > 0)
    ++significand;

  // The significand's leading bit adds one to the exponent field, and a carry out of it does the same.
  const u32 magnitude = (static_cast<u32>(exponent - smallest) << layout.fraction_bits) + significand;
  if (magnitude > layout.largest)
    return saturate || (rounding != Rounding::nearest_even && !away) ? sign | layout.largest : too_large;
  return magnitude == 0 && layout.nan == layout.sign() ? 0 : sign | magnitude;
}

} // namespace baregpu::amdgcn
