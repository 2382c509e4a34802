#pragma once

#include "mock/amdgcn/instruction.hpp"

/// The floating-point formats narrower than 32 bits.
namespace baregpu::amdgcn {

/// In the order of the MODE register.
enum class Rounding : u8 { nearest_even, up, down, toward_zero };

enum class SmallFloat : u8 { f16, bf16, fp8, bf8, fp8_fnuz, bf8_fnuz, fp6, bf6, fp4 };

unsigned bits_in(SmallFloat format);

/// What "fp8", "bf8" and so on mean in a mnemonic: gfx942 has 8-bit formats of its own.
std::optional<SmallFloat> small_float_named(std::string_view name, Isa isa);

/// Ignores the bits above the format's.
float widen(SmallFloat format, u32 bits);

/// With `saturate`, finite values that are too large become the largest number.
u32 narrow(SmallFloat format, double value, Rounding rounding = Rounding::nearest_even, bool saturate = false);

} // namespace baregpu::amdgcn
