#pragma once

#include "mock/ptx/types.hpp"

#include <bit>

/// Converts between doubles and the bits of PTX's floating-point formats.
namespace baregpu::mock::ptx {

/// The first four are in the order of .rn, .rz, .rm and .rp.
enum class Rounding : u8 { nearest_even, toward_zero, down, up, nearest_away };

/// Exact. Bits above the format's are ignored.
double widen(u64 bits, Format format);

/// Rounds once. With `stay_finite`, what is too large becomes the largest finite value.
u64 narrow(double value, Format format, Rounding rounding = Rounding::nearest_even, bool stay_finite = false);

/// Zero of the same sign if `value` is subnormal in `format`.
double flush(double value, Format format);

/// a + b with an odd last bit if it is inexact, so that narrowing it rounds as narrowing the exact sum would.
double add_to_odd(double a, double b);

/// To [0, 1], with NaN as 0.
template <typename T> T saturate(T value) { return value > 0 ? (value < 1 ? value : 1) : 0; }

// These have no branches, so loops over them vectorise.

inline float flush_f32(u32 bits) { return std::bit_cast<float>((bits & 0x7f800000) != 0 ? bits : bits & 0x80000000); }

inline float widen_f16(u32 bits) {
  const u32 magnitude = (bits & 0x7fff) << 13;
  const u32 rebiased = magnitude + (magnitude >= 0x0f800000 ? 0x70000000 : 0x38000000);
  const u32 subnormal = std::bit_cast<u32>(static_cast<float>(static_cast<s32>(bits & 0x3ff)) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x00800000 ? subnormal : rebiased) | (bits & 0x8000) << 16);
}

inline u32 narrow_to_f16(u32 bits) {
  const u32 magnitude = bits & 0x7fffffff;
  // Adding a half leaves a subnormal result, rounded, in the low bits.
  const u32 subnormal = std::bit_cast<u32>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
  const u32 normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const u32 finite = magnitude < 0x38800000 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
  return magnitude > 0x7f800000 ? 0x7fff : finite | (bits >> 16 & 0x8000);
}

inline u32 narrow_to_bf16(u32 bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

} // namespace baregpu::mock::ptx
