#pragma once

#include "tensor/primitives.hpp"

/// Movement along one axis, for the operations and their gradients. Axes are not negative.
namespace baregpu::tensor {

/// 0, 1, ... along `axis`, with size 1 on the other axes of that rank.
Tensor positions(std::int64_t count, int axis, int rank, const Device& device);
Tensor positions_in(const Tensor& x, int axis);
Shape with_size(Shape shape, int axis, std::int64_t size);

Tensor narrow(const Tensor& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1);
/// A negative count crops.
Tensor pad_axis(const Tensor& x, int axis, std::int64_t before, std::int64_t after, Scalar fill = 0);
/// The opposite of narrow(): zeros of that length, with the entries of x at start, start + step, ...
Tensor spread(const Tensor& x, int axis, std::int64_t start, std::int64_t step, std::int64_t length);
/// Whole entries of an axis. `indices` has size 1 on the other axes.
Tensor pick(const Tensor& x, const Tensor& indices, int axis);

} // namespace baregpu::tensor
