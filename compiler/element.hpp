#pragma once

#include "compiler/op.hpp"

#include <string>

/// Single elements as their bits, zero-extended to 64.
namespace baregpu::compiler {

/// A binary floating-point format. Without infinities, the top exponent holds numbers too, and only all ones is NaN.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  std::uint64_t sign_bit() const { return std::uint64_t{1} << (exponent_bits + fraction_bits); }
  std::uint64_t nan() const { return sign_bit() - 1; }
  /// What a number that is too large becomes. Every smaller magnitude is finite.
  std::uint64_t overflow() const { return has_infinity ? sign_bit() - (std::uint64_t{1} << fraction_bits) : nan(); }
};

FloatFormat format_of(DType dtype);
inline bool is_narrow_float(DType dtype) { return is_float(dtype) && size_of(dtype) < 4; }
inline bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }
inline int bit_width(DType dtype) { return static_cast<int>(size_of(dtype)) * 8; }
DType unsigned_of_size(std::size_t bytes);
DType signed_of_size(std::size_t bytes);

/// Converts as Op::cast does.
std::uint64_t bits_of_real(double value, DType dtype);
std::uint64_t bits_of_integer(std::int64_t value, DType dtype);
double real_of_bits(std::uint64_t bits, DType dtype);
/// For bool and integers.
std::int64_t integer_of_bits(std::uint64_t bits, DType dtype);

/// The element that changes nothing under a combining operation.
std::uint64_t neutral_bits(Op combine, DType dtype);

} // namespace baregpu::compiler
