// The operations of <baregpu/tensor.hpp> that are not primitives, and the helpers that all operations share.

#include "base/fail.hpp"
#include "compiler/element.hpp"
#include "tensor/node.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baregpu {

using compiler::is_narrow_float;

namespace tensor {
namespace {

/// bool, integer, float.
int kind_of(DType dtype) { return is_float(dtype) ? 2 : static_cast<int>(dtype != DType::boolean); }

DType type_with_scalar(DType dtype, const Scalar& scalar) {
  const DType other = Access::dtype(scalar);
  if (kind_of(other) <= kind_of(dtype)) return dtype;
  return is_float(other) ? DType::f32 : DType::i64;
}

const Tensor& either_tensor(std::string_view name, const TensorOrScalar& a, const TensorOrScalar& b) {
  const Tensor* tensor = Access::tensor(a) != nullptr ? Access::tensor(a) : Access::tensor(b);
  if (tensor == nullptr) fail(ErrorKind::usage, "{}: neither operand is a tensor", name);
  return *tensor;
}

/// The scalar among two operands, if there is one.
const Scalar* scalar_among(const TensorOrScalar& a, const TensorOrScalar& b) {
  if (Access::tensor(a) == nullptr) return &Access::scalar(a);
  return Access::tensor(b) == nullptr ? &Access::scalar(b) : nullptr;
}

DType result_type(std::string_view name, const TensorOrScalar& a, const TensorOrScalar& b) {
  const DType first = either_tensor(name, a, b).dtype();
  const Scalar* scalar = scalar_among(a, b);
  return scalar != nullptr ? type_with_scalar(first, *scalar) : promote_types(first, Access::tensor(b)->dtype());
}

std::pair<Tensor, Tensor> unify_as(std::string_view name, const TensorOrScalar& a, const TensorOrScalar& b,
                                   DType dtype) {
  const Tensor* left = Access::tensor(a);
  const Tensor* right = Access::tensor(b);
  if (left == nullptr || right == nullptr) {
    const Tensor tensor = astype(either_tensor(name, a, b), dtype);
    const Tensor constant = constant_like(tensor, *scalar_among(a, b));
    return left == nullptr ? std::pair(constant, tensor) : std::pair(tensor, constant);
  }
  if (left->device() != right->device()) fail_operands(name, "the devices differ", *left, *right);
  if (left->shape() == right->shape()) return {astype(*left, dtype), astype(*right, dtype)};
  const std::optional<Shape> shape = broadcast_shapes(left->shape(), right->shape());
  if (!shape) fail_operands(name, "the shapes do not broadcast", *left, *right);
  return {broadcast_to(astype(*left, dtype), *shape), broadcast_to(astype(*right, dtype), *shape)};
}

Tensor binary(Op op, const TensorOrScalar& a, const TensorOrScalar& b, DType dtype) {
  auto [left, right] = unify_as(to_string(op), a, b, dtype);
  if (!compiler::accepts(op, dtype)) fail_operands(to_string(op), "not defined on this type", left, right);
  std::vector<Tensor> operands(2);
  operands[0] = std::move(left);
  operands[1] = std::move(right);
  return elementwise(op, std::move(operands));
}

/// A scalar is not rounded to a narrow float before the operation, as in PyTorch.
Tensor arithmetic(Op op, const TensorOrScalar& a, const TensorOrScalar& b) {
  DType dtype = result_type(to_string(op), a, b);
  if (op == Op::divide && !is_float(dtype)) dtype = DType::f32;
  const bool widens = is_narrow_float(dtype) && scalar_among(a, b) != nullptr;
  return astype(binary(op, a, b, widens ? DType::f32 : dtype), dtype);
}

/// The value in f32 that compares with every element as `scalar` does, if `dtype` would wrap it or make it NaN.
std::optional<Scalar> stand_in_beyond(DType dtype, const Scalar& scalar) {
  const std::uint64_t bits = Access::bits(scalar, dtype);
  if (is_float(dtype)) return std::isnan(compiler::real_of_bits(bits, dtype)) ? std::optional(scalar) : std::nullopt;
  if (!compiler::is_integer(dtype)) return std::nullopt;
  const auto wanted = static_cast<std::int64_t>(Access::bits(scalar, DType::i64));
  const bool is_negative = wanted < 0 && Access::dtype(scalar) != DType::u64;
  const bool keeps_sign = is_negative == (wanted < 0 && dtype != DType::u64);
  if (keeps_sign && compiler::integer_of_bits(bits, dtype) == wanted) return std::nullopt;
  return is_negative ? -INFINITY : INFINITY;
}

Tensor comparison(Op op, const TensorOrScalar& a, const TensorOrScalar& b) {
  const DType dtype = result_type(to_string(op), a, b);
  const Scalar* scalar = scalar_among(a, b);
  // Wrapped into the tensor's type, 300 would be less than most u8.
  const std::optional<Scalar> stand_in = scalar != nullptr ? stand_in_beyond(dtype, *scalar) : std::nullopt;
  if (!stand_in) return binary(op, a, b, dtype);
  return Access::tensor(a) == nullptr ? binary(op, *stand_in, b, DType::f32) : binary(op, a, *stand_in, DType::f32);
}

Tensor reduction(Op combine, const Tensor& x, const Axes& sorted, bool keep_axes) {
  const Tensor result = reduce(combine, x, sorted);
  return keep_axes ? result : drop_axes(result, sorted);
}

Tensor extreme(std::string_view name, Op combine, const Tensor& x, const Axes& axes, bool keep_axes) {
  const Axes sorted = normalize_axes(name, axes, x.rank());
  for (const int axis : sorted) {
    if (x.shape(axis) == 0) fail(ErrorKind::usage, "{}: axis {} of {} is empty", name, axis, describe(x));
  }
  return reduction(combine, x, sorted, keep_axes);
}

Tensor with_new_axis(const Tensor& x, int from_end) {
  Shape shape = x.shape();
  shape.insert(shape.end() - from_end, 1);
  return reshape(x, std::move(shape));
}

} // namespace

void fail_operands(std::string_view name, std::string_view problem, const Tensor& a, const Tensor& b) {
  fail(ErrorKind::usage, "{}: {}: {} and {}", name, problem, describe(a), describe(b));
}

int normalize_axis(std::string_view name, int axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorKind::usage, "{}: there is no axis {} among {}", name, axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes normalize_axes(std::string_view name, const Axes& axes, int rank) {
  Axes sorted;
  for (const int axis : axes) sorted.push_back(normalize_axis(name, axis, rank));
  std::ranges::sort(sorted);
  if (const auto repeat = std::ranges::adjacent_find(sorted); repeat != sorted.end()) {
    fail(ErrorKind::usage, "{}: axis {} is given twice", name, *repeat);
  }
  return sorted;
}

Axes all_axes(const Tensor& x) {
  Axes axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape = a.size() > b.size() ? a : b;
  const Shape& shorter = a.size() > b.size() ? b : a;
  auto size = shape.end() - std::ssize(shorter);
  for (const std::int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (*size++ != other && other != 1) return std::nullopt;
  }
  return shape;
}

std::pair<Tensor, Tensor> unify(std::string_view name, TensorOrScalar a, TensorOrScalar b) {
  return unify_as(name, a, b, result_type(name, a, b));
}

Tensor as_float(const Tensor& x) { return is_float(x.dtype()) ? x : astype(x, DType::f32); }
Tensor widened(const Tensor& x) { return is_narrow_float(x.dtype()) ? astype(x, DType::f32) : x; }
Tensor constant_like(const Tensor& x, Scalar value) { return full(x.shape(), value, x.dtype(), x.device()); }

Tensor drop_axes(const Tensor& x, const Axes& axes) {
  Shape shape = x.shape();
  for (std::size_t index = axes.size(); index-- > 0;) shape.erase(shape.begin() + axes[index]);
  return reshape(x, std::move(shape));
}

} // namespace tensor

using tensor::all_axes;
using tensor::as_float;
using tensor::elementwise;
using tensor::Op;
using tensor::widened;

Tensor zeros(Shape shape, DType dtype, const Device& device) { return full(std::move(shape), 0, dtype, device); }
Tensor ones(Shape shape, DType dtype, const Device& device) { return full(std::move(shape), 1, dtype, device); }

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (tensor::kind_of(a) != tensor::kind_of(b)) return tensor::kind_of(a) > tensor::kind_of(b) ? a : b;
  if (is_float(a) && size_of(a) == size_of(b)) return size_of(a) == 1 ? DType::f16 : DType::f32;
  if (is_signed_integer(a) == is_signed_integer(b)) return size_of(a) > size_of(b) ? a : b;
  if (is_signed_integer(b)) std::swap(a, b);
  return compiler::signed_of_size(std::min<std::size_t>(std::max(size_of(a), 2 * size_of(b)), 8));
}

Tensor operator+(TensorOrScalar a, TensorOrScalar b) { return tensor::arithmetic(Op::add, a, b); }
Tensor operator-(TensorOrScalar a, TensorOrScalar b) { return tensor::arithmetic(Op::subtract, a, b); }
Tensor operator*(TensorOrScalar a, TensorOrScalar b) { return tensor::arithmetic(Op::multiply, a, b); }
Tensor operator/(TensorOrScalar a, TensorOrScalar b) { return tensor::arithmetic(Op::divide, a, b); }
Tensor maximum(TensorOrScalar a, TensorOrScalar b) { return tensor::arithmetic(Op::maximum, a, b); }
Tensor minimum(TensorOrScalar a, TensorOrScalar b) { return tensor::arithmetic(Op::minimum, a, b); }
Tensor operator<(TensorOrScalar a, TensorOrScalar b) { return tensor::comparison(Op::less, a, b); }
Tensor operator<=(TensorOrScalar a, TensorOrScalar b) { return tensor::comparison(Op::less_equal, a, b); }
Tensor operator>(TensorOrScalar a, TensorOrScalar b) { return tensor::comparison(Op::less, b, a); }
Tensor operator>=(TensorOrScalar a, TensorOrScalar b) { return tensor::comparison(Op::less_equal, b, a); }
Tensor equal(TensorOrScalar a, TensorOrScalar b) { return tensor::comparison(Op::equal, a, b); }
Tensor not_equal(TensorOrScalar a, TensorOrScalar b) { return tensor::comparison(Op::not_equal, a, b); }

Tensor where(const Tensor& condition, TensorOrScalar a, TensorOrScalar b) {
  using tensor::Access;
  if (Access::tensor(a) == nullptr && Access::tensor(b) == nullptr) {
    const DType dtype = tensor::type_with_scalar(DType::boolean, Access::scalar(a));
    const DType both = tensor::type_with_scalar(dtype, Access::scalar(b));
    return where(condition, full({}, Access::scalar(a), both, condition.device()), b);
  }
  const auto [chosen, other] = tensor::unify("where", a, b);
  const std::optional<Shape> shape = tensor::broadcast_shapes(condition.shape(), chosen.shape());
  if (!shape) tensor::fail_operands("where", "the shapes do not broadcast", condition, chosen);
  return elementwise(Op::where,
                     {broadcast_to(condition, *shape), broadcast_to(chosen, *shape), broadcast_to(other, *shape)});
}

Tensor operator-(const Tensor& x) { return elementwise(Op::negate, {x}); }
Tensor abs(const Tensor& x) { return elementwise(Op::abs, {x}); }
Tensor sqrt(const Tensor& x) { return elementwise(Op::sqrt, {as_float(x)}); }
Tensor exp(const Tensor& x) { return elementwise(Op::exp, {as_float(x)}); }
Tensor log(const Tensor& x) { return elementwise(Op::log, {as_float(x)}); }
Tensor sin(const Tensor& x) { return elementwise(Op::sin, {as_float(x)}); }
Tensor cos(const Tensor& x) { return elementwise(Op::cos, {as_float(x)}); }

Tensor transpose(const Tensor& x, int first, int second) {
  Axes order = all_axes(x);
  std::swap(order[tensor::normalize_axis("transpose", first, x.rank())],
            order[tensor::normalize_axis("transpose", second, x.rank())]);
  return permute(x, order);
}

Tensor sum(const Tensor& x) { return sum(x, all_axes(x)); }
Tensor mean(const Tensor& x) { return mean(x, all_axes(x)); }
Tensor max(const Tensor& x) { return max(x, all_axes(x)); }
Tensor min(const Tensor& x) { return min(x, all_axes(x)); }

Tensor sum(const Tensor& x, const Axes& axes, bool keep_axes) {
  const DType dtype = is_float(x.dtype()) || x.dtype() == DType::u64 ? x.dtype() : DType::i64;
  const Axes sorted = tensor::normalize_axes("sum", axes, x.rank());
  return astype(tensor::reduction(Op::add, widened(astype(x, dtype)), sorted, keep_axes), dtype);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keep_axes) {
  const Tensor real = as_float(x);
  const Axes sorted = tensor::normalize_axes("mean", axes, x.rank());
  const Tensor total = tensor::reduction(Op::add, widened(real), sorted, keep_axes);
  return astype(total / tensor::element_count(x, sorted, total.dtype()), real.dtype());
}

Tensor max(const Tensor& x, const Axes& axes, bool keep_axes) {
  return tensor::extreme("max", Op::maximum, x, axes, keep_axes);
}
Tensor min(const Tensor& x, const Axes& axes, bool keep_axes) {
  return tensor::extreme("min", Op::minimum, x, axes, keep_axes);
}

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  if (a.device() != b.device()) tensor::fail_operands("matmul", "the devices differ", a, b);
  if (a.rank() == 0 || b.rank() == 0) tensor::fail_operands("matmul", "an operand is a scalar", a, b);
  if (a.shape(-1) != b.shape(b.rank() == 1 ? -1 : -2)) tensor::fail_operands("matmul", "the inner sizes differ", a, b);
  const DType promoted = promote_types(a.dtype(), b.dtype());
  const DType dtype = options.dtype.value_or(promoted);
  DType accumulator = promote_types(promoted, dtype);
  if (size_of(accumulator) < 4) accumulator = is_float(accumulator) ? DType::f32 : DType::i32;
  const auto prepare = [&](const Tensor& x) {
    const Tensor wide = astype(is_float(x.dtype()) ? x : astype(x, promoted), accumulator);
    return options.tf32 && promoted == DType::f32 && accumulator == DType::f32 ? elementwise(Op::round_tf32, {wide})
                                                                               : wide;
  };

  // Both become [..., m, n, k].
  const Tensor left = tensor::with_new_axis(prepare(a), 1);
  const Tensor right = tensor::with_new_axis(b.rank() == 1 ? prepare(b) : transpose(prepare(b)), b.rank() == 1 ? 1 : 2);
  if (!tensor::broadcast_shapes(left.shape(), right.shape()))
    tensor::fail_operands("matmul", "the leading axes do not broadcast", a, b);
  const Tensor products = left * right;
  const int k = products.rank() - 1;
  Axes dropped{k};
  if (b.rank() == 1) dropped.insert(dropped.begin(), k - 1);
  if (a.rank() == 1 && b.rank() > 1) dropped.insert(dropped.begin(), k - 2);
  return astype(tensor::drop_axes(tensor::reduce(Op::add, products, {k}), dropped), dtype);
}

Tensor softmax(const Tensor& x, int axis) {
  const Axes axes{tensor::normalize_axis("softmax", axis, x.rank())};
  const Tensor real = as_float(x);
  const Tensor wide = widened(real);
  // The shift cancels, so it takes no part in the gradient.
  const Tensor powers = exp(wide - tensor::reduce(Op::maximum, tensor::untracked(wide), axes));
  return astype(powers * (1 / tensor::reduce(Op::add, powers, axes)), real.dtype());
}

} // namespace baregpu
