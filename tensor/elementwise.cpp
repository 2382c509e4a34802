// Rounding, integer and bit operations.
#include "tensor/primitives.hpp"

#include <baregpu/ops.hpp>

#include <cmath>

namespace baregpu {
namespace {

using tensor::elementwise;
using tensor::Op;

Tensor rounded(Op op, const Tensor& x) { return is_float(x.dtype()) ? elementwise(op, {x}) : x; }

Tensor binary(std::string_view name, Op op, const TensorOrScalar& a, const TensorOrScalar& b) {
  const auto [left, right] = tensor::unify(name, a, b);
  if (!compiler::accepts(op, left.dtype())) tensor::fail_operands(name, "not defined on this type", left, right);
  return elementwise(op, {left, right});
}

/// What is left by a division that truncates.
Tensor truncated_rest(const Tensor& a, const Tensor& b) {
  if (!is_float(a.dtype())) return elementwise(Op::remainder, {a, b});
  const Tensor dividend = abs(tensor::widened(a));
  const Tensor divisor = abs(tensor::widened(b));
  const auto rest_after = [&](const Tensor& quotient) { return elementwise(Op::fma, {-quotient, divisor, dividend}); };
  // The rounded quotient may be one too large.
  const Tensor quotient = trunc(dividend / divisor);
  const Tensor rest =
      where(dividend < divisor, dividend, rest_after(where(rest_after(quotient) < 0, quotient - 1, quotient)));
  return astype(where(a < 0, -rest, rest), a.dtype());
}

Tensor has_wrong_sign(const Tensor& rest, const Tensor& divisor) {
  return not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0));
}

} // namespace

Tensor floor(const Tensor& x) { return rounded(Op::floor, x); }
Tensor ceil(const Tensor& x) { return is_float(x.dtype()) ? -floor(-x) : x; }
Tensor trunc(const Tensor& x) { return rounded(Op::trunc, x); }
Tensor round(const Tensor& x) { return rounded(Op::round, x); }

Tensor sign(const Tensor& x) {
  return x.dtype() == DType::boolean ? x : astype(x > 0, x.dtype()) - astype(x < 0, x.dtype());
}

Tensor isnan(const Tensor& x) { return not_equal(x, x); }
Tensor isinf(const Tensor& x) { return equal(abs(tensor::widened(tensor::as_float(x))), INFINITY); }

Tensor clamp(const Tensor& x, TensorOrScalar low, TensorOrScalar high) {
  // Not maximum and minimum, which would halve the gradient at a bound.
  const Tensor raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

Tensor relu(const Tensor& x) { return where(x <= 0, 0, x); }

Tensor fmod(TensorOrScalar a, TensorOrScalar b) {
  const auto [dividend, divisor] = tensor::unify("fmod", a, b);
  return truncated_rest(dividend, divisor);
}

Tensor remainder(TensorOrScalar a, TensorOrScalar b) {
  const auto [dividend, divisor] = tensor::unify("remainder", a, b);
  const Tensor rest = truncated_rest(dividend, divisor);
  return where(has_wrong_sign(rest, divisor), rest + divisor, rest);
}

Tensor floor_divide(TensorOrScalar a, TensorOrScalar b) {
  const auto [dividend, divisor] = tensor::unify("floor_divide", a, b);
  const Tensor rest = truncated_rest(dividend, divisor);
  const Tensor quotient =
      is_float(rest.dtype()) ? round((dividend - rest) / divisor) : elementwise(Op::divide, {dividend, divisor});
  const Tensor lowered = where(has_wrong_sign(rest, divisor), quotient - 1, quotient);
  return is_float(rest.dtype()) ? where(equal(divisor, 0), dividend / divisor, lowered) : lowered;
}

Tensor operator&(TensorOrScalar a, TensorOrScalar b) { return binary("bitwise and", Op::bit_and, a, b); }
Tensor operator|(TensorOrScalar a, TensorOrScalar b) { return binary("bitwise or", Op::bit_or, a, b); }
Tensor operator^(TensorOrScalar a, TensorOrScalar b) { return binary("bitwise xor", Op::bit_xor, a, b); }
Tensor operator~(const Tensor& x) { return x.dtype() == DType::boolean ? x ^ true : x ^ -1; }
Tensor shift_left(TensorOrScalar a, TensorOrScalar count) { return binary("shift_left", Op::shift_left, a, count); }
Tensor shift_right(TensorOrScalar a, TensorOrScalar count) { return binary("shift_right", Op::shift_right, a, count); }
Tensor bitcast(const Tensor& x, DType dtype) { return tensor::bitcast(x, dtype); }

} // namespace baregpu
