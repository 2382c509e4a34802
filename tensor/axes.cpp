#include "tensor/axes.hpp"

#include <algorithm>

namespace baregpu::tensor {

Shape with_size(Shape shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

Tensor positions(std::int64_t count, int axis, int rank, const Device& device) {
  // Half the range is left for sums of positions.
  return reshape(arange(count, count < INT32_MAX / 2 ? DType::i32 : DType::i64, device),
                 with_size(Shape(rank, 1), axis, count));
}

Tensor positions_in(const Tensor& x, int axis) { return positions(x.shape(axis), axis, x.rank(), x.device()); }

Tensor narrow(const Tensor& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  return strided_slice(x, with_size(Shape(x.rank(), 0), axis, start), with_size(Shape(x.rank(), 1), axis, step),
                       with_size(x.shape(), axis, count));
}

Tensor pad_axis(const Tensor& x, int axis, std::int64_t before, std::int64_t after, Scalar fill) {
  const Shape none(x.rank(), 0);
  const Tensor padded = pad(x, with_size(none, axis, std::max<std::int64_t>(before, 0)),
                            with_size(none, axis, std::max<std::int64_t>(after, 0)), fill);
  return narrow(padded, axis, std::max<std::int64_t>(-before, 0), x.shape(axis) + before + after);
}

Tensor spread(const Tensor& x, int axis, std::int64_t start, std::int64_t step, std::int64_t length) {
  const std::int64_t count = x.shape(axis);
  if (count == 0) return zeros(with_size(x.shape(), axis, length), x.dtype(), x.device());
  if (step < 0) return spread(narrow(x, axis, count - 1, count, -1), axis, start + ((count - 1) * step), -step, length);
  Tensor spaced = x;
  if (step > 1 && count > 1) {
    Shape columns = x.shape();
    columns.insert(columns.begin() + axis + 1, 1);
    spaced = reshape(pad_axis(reshape(x, columns), axis + 1, 0, step - 1), with_size(x.shape(), axis, count * step));
  }
  return pad_axis(spaced, axis, start, length - start - spaced.shape(axis));
}

Tensor pick(const Tensor& x, const Tensor& indices, int axis) {
  return tensor::gather(x, broadcast_to(indices, with_size(x.shape(), axis, indices.shape(axis))), axis);
}

} // namespace baregpu::tensor
