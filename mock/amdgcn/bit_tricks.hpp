#pragma once

#include "mock/amdgcn/instruction.hpp"

#include <bit>
#include <type_traits>

/// Integer functions that the scalar and the vector unit share. Searches give all ones when they find nothing.
namespace baregpu::amdgcn {

template <typename T> constexpr T reverse_bits(T value) {
  T result = 0;
  for (unsigned count = 0; count < 8 * sizeof(T); ++count, value >>= 1) result = (result << 1) | (value & 1);
  return result;
}

template <typename T> constexpr u32 trailing_zeros(T value) { return value == 0 ? ~0U : std::countr_zero(value); }
template <typename T> constexpr u32 leading_zeros(T value) { return value == 0 ? ~0U : std::countl_zero(value); }
template <typename T> constexpr u32 leading_signs(T value) {
  return leading_zeros(static_cast<std::make_signed_t<T>>(value) < 0 ? static_cast<T>(~value) : value);
}

/// The low `width` bits as a signed number; `width` is from 1 to 32.
constexpr i32 sign_extend(u32 value, unsigned width) { return static_cast<i32>(value << (32 - width)) >> (32 - width); }

} // namespace baregpu::amdgcn
