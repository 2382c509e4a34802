#pragma once

#include <cstdint>

/// The 16-bit floating-point formats, as bits. Narrowing rounds once, to the nearest even.
namespace baregpu {

float f16_to_float(std::uint16_t bits);
std::uint16_t to_f16(double value);

float bf16_to_float(std::uint16_t bits);
std::uint16_t to_bf16(double value);

} // namespace baregpu
