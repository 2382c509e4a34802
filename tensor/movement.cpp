// Shapes, slices and indexing.
#include "base/fail.hpp"
#include "tensor/axes.hpp"

#include <baregpu/ops.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

namespace baregpu {
namespace {

using tensor::describe;
using tensor::narrow;
using tensor::normalize_axis;
using tensor::Op;
using tensor::pad_axis;
using tensor::positions_in;
using tensor::with_size;

struct Span {
  std::int64_t start;
  std::int64_t count;
  std::int64_t step;
};

Span resolve(const Range& range, std::int64_t length) {
  if (range.step == 0) fail(ErrorKind::usage, "slice: the step is 0");
  const std::int64_t step = std::clamp(range.step, -length - 1, length + 1);
  const std::int64_t first = step > 0 ? 0 : -1;
  const std::int64_t last = step > 0 ? length : length - 1;
  const auto bound = [&](std::int64_t index) { return std::clamp(index < 0 ? index + length : index, first, last); };
  const std::int64_t start = range.start ? bound(*range.start) : step > 0 ? first : last;
  const std::int64_t stop = range.stop ? bound(*range.stop) : step > 0 ? last : first;
  const std::int64_t distance = step > 0 ? stop - start : start - stop;
  return distance > 0 ? Span{start, ((distance - 1) / std::abs(step)) + 1, step} : Span{0, 0, 1};
}

void require_at_most_rank(std::string_view name, const Tensor& x, std::size_t count) {
  if (std::cmp_greater(count, x.rank()))
    fail(ErrorKind::usage, "{}: {} axes are given for {}", name, count, describe(x));
}

/// Halves, so that an element is found among many parts in few steps.
Tensor join(std::span<const Tensor> parts, int axis) {
  if (parts.size() == 1) return parts[0];
  const Tensor first = join(parts.first(parts.size() / 2), axis);
  const Tensor second = join(parts.subspan(parts.size() / 2), axis);
  if (first.shape(axis) == 0 || second.shape(axis) == 0) return first.shape(axis) == 0 ? second : first;
  const Tensor front = pad_axis(first, axis, 0, second.shape(axis));
  return where(positions_in(front, axis) < first.shape(axis), front, pad_axis(second, axis, first.shape(axis), 0));
}

Tensor pad_from_itself(const Tensor& x, int axis, std::int64_t before, std::int64_t after, PadMode mode) {
  tensor::require_fixed("pad", x, axis);
  const std::int64_t length = x.shape(axis);
  if (length == 0) fail(ErrorKind::usage, "pad: axis {} of {} is empty", axis, describe(x));
  Tensor source = tensor::positions(length + before + after, axis, x.rank(), x.device()) - before;
  if (mode == PadMode::wrap) source = remainder(source, length);
  if (mode == PadMode::reflect && length > 1)
    source = (length - 1) - abs(remainder(source, 2 * (length - 1)) - (length - 1));
  // Reading clamps, which is the edge mode.
  return tensor::pick(x, source, axis);
}

Tensor triangle(std::string_view name, const Tensor& x, std::int64_t diagonal, bool lower) {
  const Tensor above =
      positions_in(x, normalize_axis(name, -1, x.rank())) - positions_in(x, normalize_axis(name, -2, x.rank()));
  return where(lower ? above <= diagonal : above >= diagonal, x, tensor::constant_like(x, 0));
}

Tensor from_start(std::string_view name, const Tensor& x, const Tensor& indices, int axis) {
  if (is_float(indices.dtype()) || indices.dtype() == DType::boolean)
    tensor::fail_operands(name, "the indices are not integers", x, indices);
  if (!is_signed_integer(indices.dtype())) return indices;
  const Tensor wide =
      astype(indices, size_of(indices.dtype()) == 8 || x.shape(axis) > INT32_MAX ? DType::i64 : DType::i32);
  return where(wide < 0, wide + x.shape(axis), wide);
}

/// The shape of whole entries of an axis, picked by these indices.
Shape entries_shape(const Tensor& x, const Tensor& indices, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return shape;
}

Tensor along_axis(const Tensor& indices, int axis, int rank) {
  return reshape(indices, with_size(Shape(rank, 1), axis, indices.size()));
}

Tensor scatter_with(std::string_view name, Op combine, const Tensor& x, const Tensor& indices, const Tensor& values,
                    int axis) {
  axis = normalize_axis(name, axis, x.rank());
  if (tensor::broadcast_shapes(values.shape(), indices.shape()) != indices.shape()) {
    tensor::fail_operands(name, "the values do not broadcast to the indices", values, indices);
  }
  return tensor::scatter(combine, x, from_start(name, x, indices, axis), broadcast_to(values, indices.shape()), axis,
                         false);
}

} // namespace

Tensor squeeze(const Tensor& x, int axis) {
  axis = normalize_axis("squeeze", axis, x.rank());
  if (x.shape(axis) != 1) fail(ErrorKind::usage, "squeeze: axis {} of {} is not of size 1", axis, describe(x));
  return tensor::drop_axes(x, {axis});
}

Tensor unsqueeze(const Tensor& x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_axis("unsqueeze", axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Tensor flatten(const Tensor& x, int first, int last) {
  if (x.rank() == 0) return reshape(x, {1});
  Shape shape = x.shape();
  const auto begin = shape.begin() + normalize_axis("flatten", first, x.rank());
  const auto end = shape.begin() + normalize_axis("flatten", last, x.rank()) + 1;
  if (begin >= end) fail(ErrorKind::usage, "flatten: axis {} comes after axis {} in {}", first, last, describe(x));
  *begin = std::accumulate(begin, end, std::int64_t{1}, std::multiplies());
  shape.erase(begin + 1, end);
  return reshape(x, std::move(shape));
}

Tensor flip(const Tensor& x, const Axes& axes) {
  Tensor result = x;
  for (const int axis : tensor::normalize_axes("flip", axes, x.rank())) result = slice_axis(result, axis, {.step = -1});
  return result;
}

Tensor roll(const Tensor& x, std::int64_t shift, int axis) {
  axis = normalize_axis("roll", axis, x.rank());
  tensor::require_fixed("roll", x, axis);
  return x.size() == 0
             ? x
             : tensor::pick(x, remainder(positions_in(x, axis) - (shift % x.shape(axis)), x.shape(axis)), axis);
}

Tensor tile(const Tensor& x, const Shape& counts) {
  if (std::ssize(counts) != x.rank())
    fail(ErrorKind::usage, "tile: {} counts are given for {}", counts.size(), describe(x));
  Tensor result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Tensor once = unsqueeze(result, axis);
    result = flatten(broadcast_to(once, with_size(once.shape(), axis, counts[axis])), axis, axis + 1);
  }
  return result;
}

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
  if (parts.empty()) fail(ErrorKind::usage, "concatenate: there are no parts");
  const Tensor& first = parts[0];
  axis = normalize_axis("concatenate", axis, first.rank());
  DType dtype = first.dtype();
  for (const Tensor& part : parts) {
    if (part.device() != first.device()) tensor::fail_operands("concatenate", "the devices differ", first, part);
    if (part.rank() != first.rank() || with_size(part.shape(), axis, 0) != with_size(first.shape(), axis, 0)) {
      tensor::fail_operands("concatenate", "the other axes differ", first, part);
    }
    dtype = promote_types(dtype, part.dtype());
  }
  return astype(join(parts, axis), dtype);
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  std::vector<Tensor> rows;
  for (const Tensor& part : parts) rows.push_back(unsqueeze(part, axis));
  return concatenate(rows, axis);
}

std::vector<Tensor> split(const Tensor& x, const Shape& sizes, int axis) {
  axis = normalize_axis("split", axis, x.rank());
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    parts.push_back(narrow(x, axis, start, size));
    start += size;
  }
  if (start != x.shape(axis))
    fail(ErrorKind::usage, "split: sizes that sum to {} do not fill axis {} of {}", start, axis, describe(x));
  return parts;
}

Tensor tril(const Tensor& x, std::int64_t diagonal) { return triangle("tril", x, diagonal, true); }
Tensor triu(const Tensor& x, std::int64_t diagonal) { return triangle("triu", x, diagonal, false); }

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, PadMode mode, Scalar fill) {
  require_at_most_rank("pad", x, before.size());
  if (before.size() != after.size())
    fail(ErrorKind::usage, "pad: {} counts before, but {} after", before.size(), after.size());
  Tensor result = x;
  for (std::size_t index = 0; index < before.size(); ++index) {
    const int axis = x.rank() - static_cast<int>(before.size() - index);
    if (before[index] == 0 && after[index] == 0) continue;
    result = mode == PadMode::constant ? pad_axis(result, axis, before[index], after[index], fill)
                                       : pad_from_itself(result, axis, before[index], after[index], mode);
  }
  return result;
}

Tensor slice_axis(const Tensor& x, int axis, const Range& range) {
  axis = normalize_axis("slice", axis, x.rank());
  const Span span = resolve(range, x.shape(axis));
  return narrow(x, axis, span.start, span.count, span.step);
}

Tensor slice(const Tensor& x, const std::vector<Range>& ranges) {
  require_at_most_rank("slice", x, ranges.size());
  Tensor result = x;
  for (int axis = 0; axis < std::ssize(ranges); ++axis) result = slice_axis(result, axis, ranges[axis]);
  return result;
}

Tensor assign_slice(const Tensor& x, const std::vector<Range>& ranges, TensorOrScalar values) {
  const Tensor part = slice(x, ranges);
  Tensor placed = astype(tensor::unify("assign_slice", part, values).second, x.dtype());
  if (placed.shape() != part.shape())
    tensor::fail_operands("assign_slice", "the values do not broadcast to the slice", part, placed);
  Tensor inside = ones(part.shape(), DType::boolean, x.device());
  for (int axis = 0; axis < std::ssize(ranges); ++axis) {
    const Span span = resolve(ranges[axis], x.shape(axis));
    for (Tensor* each : {&placed, &inside}) *each = tensor::spread(*each, axis, span.start, span.step, x.shape(axis));
  }
  return where(inside, placed, x);
}

Tensor take(const Tensor& x, const Tensor& indices, int axis) {
  axis = normalize_axis("take", axis, x.rank());
  const Tensor row = along_axis(from_start("take", x, indices, axis), axis, x.rank());
  return reshape(tensor::pick(x, row, axis), entries_shape(x, indices, axis));
}

Tensor put(const Tensor& x, const Tensor& indices, const Tensor& values, int axis) {
  axis = normalize_axis("put", axis, x.rank());
  const Shape entries = entries_shape(x, indices, axis);
  if (tensor::broadcast_shapes(values.shape(), entries) != entries)
    tensor::fail_operands("put", "the values do not broadcast to the entries", x, values);
  const Shape flat = with_size(x.shape(), axis, indices.size());
  return scatter_with("put", Op::identity, x, broadcast_to(along_axis(indices, axis, x.rank()), flat),
                      reshape(broadcast_to(values, entries), flat), axis);
}

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  axis = normalize_axis("gather", axis, x.rank());
  return tensor::gather(x, from_start("gather", x, indices, axis), axis);
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& values, int axis) {
  return scatter_with("scatter", Op::identity, x, indices, values, axis);
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& values, int axis) {
  return scatter_with("scatter_add", Op::add, x, indices, values, axis);
}

Tensor one_hot(const Tensor& indices, std::int64_t count, DType dtype) {
  const Tensor classes = tensor::positions(count, 0, 1, indices.device());
  return astype(equal(unsqueeze(from_start("one_hot", classes, indices, 0), -1), classes), dtype);
}

} // namespace baregpu
