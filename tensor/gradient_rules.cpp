#include "tensor/gradient_rules.hpp"

#include "base/fail.hpp"
#include "tensor/axes.hpp"

#include <baregpu/ops.hpp>

#include <algorithm>

namespace baregpu::tensor {
namespace {

/// A step of the backward pass: the primitive made `y` from `sources`, and `g` is the gradient of `y`.
struct Backward {
  Op op;
  std::span<const Tensor> sources;
  std::span<const std::int64_t> attributes;
  std::size_t source;
  const Tensor& y;
  const Tensor& g;

  const Tensor& x() const { return sources[source]; }
  /// Of two operands.
  const Tensor& other() const { return sources[1 - source]; }
  int axis(std::size_t attribute) const { return static_cast<int>(attributes[attribute]); }
};

[[noreturn]] void fail_no_rule(const Backward& step) {
  fail(ErrorKind::usage, "gradient: this {} of {} has none; give it one with custom_gradient", to_string(step.op),
       describe(step.x()));
}

Tensor elementwise_gradient(const Backward& step) {
  const Tensor& g = step.g;
  const Tensor& x = step.x();
  switch (step.op) {
  case Op::cast: return astype(g, x.dtype());
  case Op::negate: return -g;
  case Op::abs: return g * sign(x);
  case Op::sqrt: return g / (2 * step.y);
  case Op::exp: return g * step.y;
  case Op::log: return g / x;
  case Op::sin: return g * cos(x);
  case Op::cos: return -(g * sin(x));
  case Op::floor:
  case Op::trunc:
  case Op::round: return {};
  case Op::round_tf32:
  case Op::add: return g;
  case Op::subtract: return step.source == 0 ? g : -g;
  case Op::multiply: return g * step.other();
  case Op::divide: return step.source == 0 ? g / step.other() : -(g * step.y / x);
  case Op::maximum: return where(equal(x, step.other()), g * 0.5, where(x < step.other(), 0, g));
  case Op::minimum: return where(equal(x, step.other()), g * 0.5, where(x > step.other(), 0, g));
  case Op::where: return step.source == 1 ? where(step.sources[0], g, 0) : where(step.sources[0], 0, g);
  case Op::fma: return step.source == 2 ? g : g * step.other();
  default: fail_no_rule(step);
  }
}

/// Adds each window's entries back to the places that they came from.
Tensor fold(const Backward& step) {
  const int axis = step.axis(0);
  const std::int64_t stride = step.attributes[1];
  const std::int64_t dilation = step.attributes[2];
  const std::int64_t length = step.x().shape(axis);
  const std::int64_t count = step.g.shape(axis);
  const int last = step.g.rank() - 1;
  if (dilation == 1 && stride == step.g.shape(last)) {
    Axes order = all_axes(step.g);
    std::rotate(order.begin() + axis + 1, order.end() - 1, order.end());
    return pad_axis(flatten(permute(step.g, order), axis, axis + 1), axis, 0, length - (count * stride));
  }
  // Entry k of window i lies at i * stride + k * dilation. Shifted by the reach, no start is negative.
  const std::int64_t reach = (step.g.shape(last) - 1) * dilation;
  const Tensor starts = spread(step.g, axis, reach, stride, length + reach);
  const Tensor start =
      positions(length, axis, last + 1, step.g.device()) + reach - (positions_in(step.g, last) * dilation);
  return sum(tensor::gather(starts, broadcast_to(start, with_size(step.g.shape(), axis, length)), axis), {last});
}

Tensor movement_gradient(const Backward& step) {
  const Tensor& x = step.x();
  Tensor g = step.g;
  Axes axes;
  switch (step.op) {
  case Op::reshape: return reshape(g, x.shape());
  case Op::permute:
    axes.resize(x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) axes[step.axis(axis)] = axis;
    return permute(g, axes);
  case Op::expand:
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.shape(axis) != g.shape(axis)) axes.push_back(axis);
    }
    return sum(g, axes, true);
  case Op::pad:
    return strided_slice(g, {step.attributes.begin(), step.attributes.end() - 1}, Shape(x.rank(), 1), x.shape());
  case Op::slice:
    for (int axis = 0; axis < x.rank(); ++axis)
      g = spread(g, axis, step.attributes[2 * axis], step.attributes[(2 * axis) + 1], x.shape(axis));
    return g;
  case Op::window: return fold(step);
  default:
    if (!have_same_symbolic_axes(x, step.y))
      fail(ErrorKind::usage, "gradient: none passes through prefix() to {}", describe(x));
    return g;
  }
}

Tensor reduce_gradient(const Backward& step) {
  const Tensor& x = step.x();
  const Axes axes(step.attributes.begin() + 1, step.attributes.end());
  const auto combine = static_cast<Op>(step.attributes[0]);
  if (combine == Op::add) return broadcast_to(step.g, x.shape());
  if (combine == Op::multiply) {
    // The product of the others, with no division by zero.
    const Tensor is_zero = equal(x, 0);
    const Tensor nonzero = where(is_zero, 1, x);
    const Tensor zeros_beside = sum(is_zero, axes, true) - astype(is_zero, DType::i64);
    return where(zeros_beside > 0, 0, step.g * reduce(Op::multiply, nonzero, axes) / nonzero);
  }
  const Tensor is_chosen = astype(equal(x, step.y), x.dtype());
  return is_chosen * (step.g / sum(is_chosen, axes, true));
}

Tensor scan_gradient(const Backward& step) {
  const int axis = step.axis(1);
  const auto sum_onwards = [&](const Tensor& terms) { return flip(cumsum(flip(terms, {axis}), axis), {axis}); };
  const auto combine = static_cast<Op>(step.attributes[0]);
  if (combine == Op::add) return sum_onwards(step.g);
  if (combine != Op::multiply) fail_no_rule(step);
  // The first zero of a line cannot be divided out, so the products are taken again without it.
  const Tensor is_zero = equal(step.x(), 0);
  const Tensor is_first_zero = is_zero & equal(cumsum(is_zero, axis), 1);
  return where(is_first_zero, sum_onwards(step.g * cumprod(where(is_first_zero, 1, step.x()), axis)),
               sum_onwards(step.g * step.y) / where(is_zero, 1, step.x()));
}

Tensor gather_gradient(const Backward& step) {
  const int axis = step.axis(0);
  const Tensor wide = widened(step.g);
  const Tensor indices = clamp(astype(step.sources[1], DType::i64), 0, step.x().shape(axis) - 1);
  return astype(
      tensor::scatter(Op::add, zeros(step.x().shape(), wide.dtype(), wide.device()), indices, wide, axis, false),
      step.x().dtype());
}

Tensor scatter_gradient(const Backward& step) {
  const auto combine = static_cast<Op>(step.attributes[0]);
  const int axis = step.axis(1);
  const Tensor& indices = step.sources[1];
  if (combine != Op::add && combine != Op::identity) fail_no_rule(step);
  if (step.source == 2)
    return where((indices >= 0) & (indices < step.g.shape(axis)), tensor::gather(step.g, indices, axis), 0);
  return combine == Op::add ? step.g
                            : tensor::scatter(Op::identity, step.g, indices, constant_like(step.sources[2], 0), axis,
                                              step.attributes[2] != 0);
}

} // namespace

Tensor source_gradient(const Tensor& result, std::size_t source, const Tensor& cotangent) {
  const Origin origin = origin_of(result);
  const Backward step{origin.op, origin.sources, origin.attributes, source, result, cotangent};
  if (compiler::is_elementwise(step.op)) return elementwise_gradient(step);
  if (compiler::is_movement(step.op)) return movement_gradient(step);
  switch (step.op) {
  case Op::reduce: return reduce_gradient(step);
  case Op::scan: return scan_gradient(step);
  case Op::gather: return gather_gradient(step);
  case Op::scatter: return scatter_gradient(step);
  case Op::materialize: return contiguous(cotangent);
  case Op::transfer: return to_device(cotangent, step.x().device());
  default: fail_no_rule(step);
  }
}

} // namespace baregpu::tensor
