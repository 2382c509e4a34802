// Convolution and pooling, as windows that are reduced.
#include "base/fail.hpp"
#include "tensor/axes.hpp"

#include <baregpu/ops.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baregpu {
namespace {

using tensor::describe;
using tensor::fail_operands;

Shape for_each_axis(std::string_view name, std::string_view what, const Shape& values, std::size_t count,
                    std::int64_t least) {
  if (values.size() != 1 && values.size() != count)
    fail(ErrorKind::usage, "{}: {} has {} entries for {} axes", name, what, values.size(), count);
  for (const std::int64_t value : values) {
    if (value < least || value > INT32_MAX) fail(ErrorKind::usage, "{}: {} cannot be {}", name, what, value);
  }
  return values.size() == count ? values : Shape(count, values[0]);
}

/// The last axes of x count windows, and as many new ones after them run through each.
struct Windows {
  Windows(std::string_view operation, Shape sizes, const Shape& strides, const Shape& paddings, const Shape& dilations)
      : name(operation), size(std::move(sizes)), stride(for_each_axis(name, "the stride", strides, size.size(), 1)),
        padding(for_each_axis(name, "the padding", paddings, size.size(), 0)),
        dilation(for_each_axis(name, "the dilation", dilations, size.size(), 1)) {}

  int count() const { return static_cast<int>(size.size()); }

  Tensor of(const Tensor& x, Scalar fill) const {
    try {
      Tensor result = pad(x, padding, padding, PadMode::constant, fill);
      for (int index = 0; index < count(); ++index) {
        result = tensor::window(result, x.rank() - count() + index, size[index], stride[index], dilation[index]);
      }
      return result;
    } catch (const Error& error) {
      throw error.within(fmt::format("{} of {}", name, describe(x)));
    }
  }

  std::string_view name;
  Shape size;
  Shape stride;
  Shape padding;
  Shape dilation;
};

Axes last_axes(int count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return axes;
}

Shape joined(std::initializer_list<Shape> pieces) {
  Shape shape;
  for (const Shape& piece : pieces) shape.insert(shape.end(), piece.begin(), piece.end());
  return shape;
}

Shape spatial_sizes(const Tensor& x) { return {x.shape().begin() + 2, x.shape().end()}; }

void require_operands(std::string_view name, const Tensor& x, const Tensor& weight, std::int64_t groups) {
  if (x.device() != weight.device()) fail_operands(name, "the devices differ", x, weight);
  if (x.rank() < 3 || x.rank() != weight.rank())
    fail_operands(name, "both need the same rank, of 3 or more", x, weight);
  if (groups < 1 || weight.shape(0) % groups != 0)
    fail_operands(name, fmt::format("the weights do not form {} groups", groups), x, weight);
}

Windows pool_windows(std::string_view name, const Shape& window, const PoolOptions& options) {
  return {name, window, options.stride.empty() ? window : options.stride, options.padding, options.dilation};
}

Scalar lowest(DType dtype) {
  if (dtype == DType::f8e4m3) return -448; // It has no infinity.
  if (is_float(dtype)) return -INFINITY;
  return is_signed_integer(dtype) ? INT64_MIN >> (64 - (8 * size_of(dtype))) : 0;
}

} // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  const std::int64_t groups = options.groups;
  require_operands("conv", x, weight, groups);
  if (x.shape(1) != weight.shape(1) * groups) fail_operands("conv", "the channels differ", x, weight);
  const Windows windows("conv", spatial_sizes(weight), options.stride, options.padding, options.dilation);
  const int count = windows.count();
  const DType dtype = promote_types(x.dtype(), weight.dtype());

  // Both become [batch, group, output channel, place..., input channel, kernel...].
  const Tensor patches = windows.of(tensor::widened(astype(x, dtype)), 0);
  const Shape places(patches.shape().begin() + 2, patches.shape().begin() + 2 + count);
  const Tensor grouped = reshape(patches, joined({{x.shape(0), groups, 1, weight.shape(1)}, places, windows.size}));
  Axes order = tensor::all_axes(grouped);
  std::rotate(order.begin() + 3, order.begin() + 4, order.begin() + 4 + count);
  const Tensor filters =
      reshape(tensor::widened(astype(weight, dtype)),
              joined({{1, groups, weight.shape(0) / groups}, Shape(count, 1), {weight.shape(1)}, windows.size}));
  const Tensor sums = tensor::reduce(tensor::Op::add, permute(grouped, order) * filters, last_axes(count + 1));
  return astype(reshape(sums, joined({{x.shape(0), weight.shape(0)}, places})), dtype);
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  const std::int64_t groups = options.groups;
  require_operands("conv_transpose", x, weight, groups);
  if (x.shape(1) != weight.shape(0)) fail_operands("conv_transpose", "the channels differ", x, weight);
  const Windows windows("conv_transpose", spatial_sizes(weight), options.stride, options.padding, options.dilation);
  const Shape extra = for_each_axis("conv_transpose", "the output padding", options.output_padding, windows.count(), 0);

  // It is a plain convolution of the spread-out input with mirrored weights.
  Tensor spaced = x;
  for (int index = 0; index < windows.count(); ++index) {
    const int axis = 2 + index;
    const std::int64_t margin = (windows.dilation[index] * (windows.size[index] - 1)) - windows.padding[index];
    const std::int64_t length = ((x.shape(axis) - 1) * windows.stride[index]) + 1;
    spaced = tensor::pad_axis(tensor::spread(spaced, axis, 0, windows.stride[index], length), axis, margin,
                              margin + extra[index]);
  }
  const Tensor grouped = reshape(weight, joined({{groups, weight.shape(0) / groups, weight.shape(1)}, windows.size}));
  const Tensor mirrored = flip(flatten(transpose(grouped, 1, 2), 0, 1), last_axes(windows.count()));
  return conv(spaced, mirrored, {.dilation = windows.dilation, .groups = groups});
}

Tensor max_pool(const Tensor& x, const Shape& window, const PoolOptions& options) {
  const Windows windows = pool_windows("max_pool", window, options);
  return max(windows.of(x, lowest(x.dtype())), last_axes(windows.count()));
}

Tensor avg_pool(const Tensor& x, const Shape& window, const PoolOptions& options) {
  const Windows windows = pool_windows("avg_pool", window, options);
  return mean(windows.of(x, 0), last_axes(windows.count()));
}

} // namespace baregpu
