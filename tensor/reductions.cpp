// Reductions, scans, sorting and the normalisations.
#include "base/fail.hpp"
#include "tensor/axes.hpp"

#include <baregpu/autograd.hpp>
#include <baregpu/jit.hpp>
#include <baregpu/ops.hpp>

#include <bit>

namespace baregpu {
namespace {

using tensor::as_float;
using tensor::normalize_axes;
using tensor::normalize_axis;
using tensor::Op;
using tensor::positions_in;
using tensor::widened;

DType total_type(DType dtype) { return is_float(dtype) || dtype == DType::u64 ? dtype : DType::i64; }

Tensor reduced(std::string_view name, Op combine, const Tensor& x, const Axes& axes, bool keep_axes) {
  const Axes sorted = normalize_axes(name, axes, x.rank());
  const Tensor result = tensor::reduce(combine, x, sorted);
  return keep_axes ? result : tensor::drop_axes(result, sorted);
}

Tensor first_index_of(const Tensor& x, const Tensor& extreme, int axis, bool keep_axis) {
  axis = normalize_axis("argmax", axis, x.rank());
  const Tensor candidates = where(equal(x, extreme) | isnan(x), positions_in(x, axis), x.shape(axis));
  return astype(min(candidates, {axis}, keep_axis), DType::i64);
}

/// Each thread walks a line, so a long axis is cut into blocks, which are then joined by their totals.
Tensor scanned(Op combine, const Tensor& x, int axis) {
  constexpr std::int64_t block = 256;
  const std::int64_t length = x.shape(axis);
  if (length <= 4 * block || x.size() / length >= block || tensor::has_symbolic_axis(x))
    return tensor::scan(combine, x, axis);
  const int identity = combine == Op::add ? 0 : 1;
  const std::int64_t count = (length + block - 1) / block;
  Shape shape = tensor::with_size(x.shape(), axis, block);
  shape.insert(shape.begin() + axis, count);
  const Tensor within =
      tensor::scan(combine, reshape(tensor::pad_axis(x, axis, 0, (count * block) - length, identity), shape), axis + 1);
  const Tensor before =
      tensor::pad_axis(scanned(combine, tensor::narrow(within, axis + 1, block - 1, 1), axis), axis, 1, -1, identity);
  return tensor::narrow(flatten(combine == Op::add ? within + before : within * before, axis, axis + 1), axis, 0,
                        length);
}

Tensor cumulative(std::string_view name, Op combine, const Tensor& x, int axis) {
  const DType dtype = total_type(x.dtype());
  return astype(scanned(combine, widened(astype(x, dtype)), normalize_axis(name, axis, x.rank())), dtype);
}

/// A total order on the entries of an axis, by their indices. Indices past the axis come last.
struct Order {
  Tensor values;
  int axis;
  bool descending;

  Tensor operator()(const Tensor& first, const Tensor& second) const {
    const Tensor a = tensor::gather(values, descending ? second : first, axis);
    const Tensor b = tensor::gather(values, descending ? first : second, axis);
    const Tensor undecided = equal(a, b) | (isnan(a) & isnan(b)) | (maximum(first, second) >= values.shape(axis));
    return where(undecided, first < second, (a < b) | isnan(b));
  }
};

/// A bitonic network. Its distances are symbols, so that all of its passes are one kernel.
Tensor sorted_indices(const Tensor& x, int axis, bool descending) {
  const auto length = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(x.shape(axis))));
  if (length > (1 << 29))
    fail(ErrorKind::usage, "sort: axis {} of {} is past the limit of 2^29", axis, tensor::describe(x));
  const Order precedes{contiguous(stop_gradient(x)), axis, descending};
  const Tensor place = tensor::positions(length, axis, x.rank(), x.device());
  Tensor indices = broadcast_to(place, tensor::with_size(x.shape(), axis, length));
  for (std::int64_t run = 2; run <= length; run *= 2) {
    for (std::int64_t distance = run / 2; distance > 0; distance /= 2) {
      const Tensor partner = place ^ symbol(distance, length, x.device());
      const Tensor other = tensor::pick(indices, partner, axis);
      const Tensor keeps_first = equal(place < partner, equal(place & symbol(run, length, x.device()), 0));
      indices = contiguous(where(equal(precedes(indices, other), keeps_first), indices, other));
    }
  }
  return tensor::narrow(indices, axis, 0, x.shape(axis));
}

Sorted first_sorted(const Tensor& x, std::int64_t count, int axis, bool descending) {
  tensor::require_fixed("sort", x, axis);
  if (x.size() == 0)
    return {tensor::narrow(x, axis, 0, count),
            zeros(tensor::with_size(x.shape(), axis, count), DType::i64, x.device())};
  const Tensor indices = tensor::narrow(sorted_indices(x, axis, descending), axis, 0, count);
  return {tensor::gather(x, indices, axis), astype(indices, DType::i64)};
}

/// The largest value, which takes no part in the gradient because it cancels. Never infinite, so as not to give NaN.
Tensor shift_for(const Tensor& x, const Axes& axes) {
  const Tensor largest = tensor::reduce(Op::maximum, stop_gradient(x), axes);
  return where(isinf(largest), 0, largest);
}

} // namespace

Tensor prod(const Tensor& x, const Axes& axes, bool keep_axes) {
  const DType dtype = total_type(x.dtype());
  return astype(reduced("prod", Op::multiply, widened(astype(x, dtype)), axes, keep_axes), dtype);
}

Tensor any(const Tensor& x, const Axes& axes, bool keep_axes) {
  return reduced("any", Op::add, astype(x, DType::boolean), axes, keep_axes);
}
Tensor all(const Tensor& x, const Axes& axes, bool keep_axes) {
  return reduced("all", Op::multiply, astype(x, DType::boolean), axes, keep_axes);
}

Tensor variance(const Tensor& x, const Axes& axes, bool keep_axes, int correction) {
  const Tensor wide = widened(as_float(x));
  const Tensor centred = wide - mean(wide, axes, true);
  const Tensor count = tensor::element_count(x, normalize_axes("variance", axes, x.rank()), wide.dtype());
  return astype(sum(centred * centred, axes, keep_axes) / maximum(count - correction, 0), as_float(x).dtype());
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keep_axes) {
  const Axes sorted = normalize_axes("logsumexp", axes, x.rank());
  const Tensor wide = widened(as_float(x));
  const Tensor shift = shift_for(wide, sorted);
  const Tensor result = astype(log(sum(exp(wide - shift), sorted, true)) + shift, as_float(x).dtype());
  return keep_axes ? result : tensor::drop_axes(result, sorted);
}

Tensor log_softmax(const Tensor& x, int axis) {
  const Axes axes{normalize_axis("log_softmax", axis, x.rank())};
  const Tensor wide = widened(as_float(x));
  const Tensor shifted = wide - tensor::reduce(Op::maximum, stop_gradient(wide), axes);
  return astype(shifted - log(sum(exp(shifted), axes, true)), as_float(x).dtype());
}

Tensor argmax(const Tensor& x, int axis, bool keep_axis) {
  return first_index_of(x, max(x, {axis}, true), axis, keep_axis);
}
Tensor argmin(const Tensor& x, int axis, bool keep_axis) {
  return first_index_of(x, min(x, {axis}, true), axis, keep_axis);
}
Tensor cumsum(const Tensor& x, int axis) { return cumulative("cumsum", Op::add, x, axis); }
Tensor cumprod(const Tensor& x, int axis) { return cumulative("cumprod", Op::multiply, x, axis); }

Sorted sort(const Tensor& x, int axis, bool descending) {
  axis = normalize_axis("sort", axis, x.rank());
  return first_sorted(x, x.shape(axis), axis, descending);
}

Sorted topk(const Tensor& x, std::int64_t count, int axis, bool largest) {
  axis = normalize_axis("topk", axis, x.rank());
  if (count < 0 || count > x.shape(axis))
    fail(ErrorKind::usage, "topk: axis {} of {} does not have {} entries", axis, tensor::describe(x), count);
  return first_sorted(x, count, axis, largest);
}

Tensor rms_norm(const Tensor& x, const Axes& axes, double epsilon) {
  const Tensor wide = widened(as_float(x));
  return astype(wide * rsqrt(mean(wide * wide, axes, true) + epsilon), as_float(x).dtype());
}

Tensor layer_norm(const Tensor& x, const Axes& axes, double epsilon) {
  const Tensor wide = widened(as_float(x));
  return astype(rms_norm(wide - mean(wide, axes, true), axes, epsilon), as_float(x).dtype());
}

Tensor group_norm(const Tensor& x, std::int64_t groups, double epsilon) {
  if (x.rank() < 2 || groups < 1 || x.shape(1) % groups != 0) {
    fail(ErrorKind::usage, "group_norm: the channels of {} do not form {} groups", tensor::describe(x), groups);
  }
  return x.size() == 0 ? as_float(x)
                       : reshape(layer_norm(reshape(x, {x.shape(0), groups, -1}), {-1}, epsilon), x.shape());
}

} // namespace baregpu
