// Convolution and pooling.
#include "tensor/onnx/call.hpp"
#include "tensor/onnx/resize.hpp"

#include <algorithm>
#include <cmath>

namespace baregpu::onnx {
namespace {

Shape spatial_sizes(const Value& x) {
  require(x.rank() >= 3, "a batch, channels and at least one more axis");
  return {x.shape().begin() + 2, x.shape().end()};
}

Shape sizes_of(Call& call, std::string_view name, const Shape& absent, std::int64_t least) {
  Shape sizes = call.integers(name, absent);
  const auto is_valid = [&](std::int64_t size) { return size >= least && size <= INT32_MAX; };
  if (sizes.size() != absent.size() || !std::ranges::all_of(sizes, is_valid))
    fail(ErrorKind::bad_input, "expected {} to be {} numbers of at least {}", name, absent.size(), least);
  return sizes;
}

/// How a kernel moves over the spatial axes of input 0.
struct Sweep {
  Sweep(Call& call, const Shape& default_kernel)
      : input(spatial_sizes(call.value(0))), count(static_cast<int>(input.size())),
        kernel(sizes_of(call, "kernel_shape", default_kernel, 1)),
        stride(sizes_of(call, "strides", Shape(count, 1), 1)),
        dilation(sizes_of(call, "dilations", Shape(count, 1), 1)),
        auto_pad(call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    require(kernel.size() == input.size(), "a kernel of the input's rank");
    const Shape pads = sizes_of(call, "pads", Shape(2 * input.size()), 0);
    before.assign(pads.begin(), pads.begin() + count);
    after.assign(pads.begin() + count, pads.end());
    if (!keeps_size()) return;
    for (int axis = 0; axis < count; ++axis) {
      const std::int64_t last_start = (input[axis] - 1) / stride[axis] * stride[axis];
      share_padding(axis, std::max<std::int64_t>(last_start + reach(axis) - input[axis], 0));
    }
  }

  bool keeps_size() const { return auto_pad.starts_with("SAME"); }
  std::int64_t reach(int axis) const { return ((kernel[axis] - 1) * dilation[axis]) + 1; }

  void share_padding(int axis, std::int64_t total) {
    before[axis] = total < 0 ? 0 : auto_pad == "SAME_UPPER" ? total / 2 : total - (total / 2);
    after[axis] = total - before[axis];
  }

  Shape input;
  int count;
  Shape kernel;
  Shape stride;
  Shape dilation;
  std::string auto_pad;
  Shape before;
  Shape after;
};

Tensor convolve(Call& call, const Tensor& x, const Tensor& weight) {
  const Sweep sweep(call, spatial_sizes(weight));
  return conv(pad(x, sweep.before, sweep.after), weight,
              {.stride = sweep.stride, .dilation = sweep.dilation, .groups = call.integer("group", 1)});
}

void give_with_bias(Call& call, const Tensor& result) {
  call.give(call.has(2) ? result + along(call.in(2), 1, result.rank()) : result);
}

void run_conv_integer(Call& call) {
  Tensor x = astype(call.in(0), DType::i32);
  Tensor weight = astype(call.in(1), DType::i32);
  if (call.has(2)) x = x - reshape(call.in(2), {});
  if (call.has(3)) weight = weight - along(call.in(3), 0, weight.rank());
  call.give(convolve(call, x, weight));
}

void run_conv_transpose(Call& call) {
  Sweep sweep(call, spatial_sizes(call.value(1)));
  const ConvOptions options{.stride = sweep.stride,
                            .dilation = sweep.dilation,
                            .groups = call.integer("group", 1),
                            .output_padding = sizes_of(call, "output_padding", Shape(sweep.count), 0)};
  Tensor result = conv_transpose(call.in(0), call.in(1), options);
  const bool has_shape = call.attribute("output_shape") != nullptr;
  const Shape wanted = sizes_of(call, "output_shape", Shape(sweep.count), 0);
  for (int axis = 0; axis < sweep.count; ++axis) {
    const std::int64_t size = has_shape ? wanted[axis] : sweep.input[axis] * sweep.stride[axis];
    if (has_shape || sweep.keeps_size()) sweep.share_padding(axis, result.shape(2 + axis) - size);
    result = tensor::pad_axis(result, 2 + axis, -sweep.before[axis], -sweep.after[axis]);
  }
  give_with_bias(call, result);
}

struct Pool : Sweep {
  explicit Pool(Call& call) : Sweep(call, Shape(spatial_sizes(call.value(0)).size())), overhang(count) {
    if (!call.flag("ceil_mode") || auto_pad != "NOTSET") return;
    for (int axis = 0; axis < count; ++axis) {
      const std::int64_t room = input[axis] + before[axis] + after[axis] - reach(axis);
      std::int64_t last_start = (room + stride[axis] - 1) / stride[axis] * stride[axis];
      // No window starts in the padding at the end.
      if (last_start >= input[axis] + before[axis]) last_start -= stride[axis];
      overhang[axis] = last_start - room;
    }
  }

  /// The spatial axes count windows, and as many new ones run through each.
  Tensor windows(const Tensor& x, Scalar padding, Scalar beyond) const {
    Tensor result =
        pad(pad(x, before, after, PadMode::constant, padding), Shape(count), overhang, PadMode::constant, beyond);
    for (int axis = 0; axis < count; ++axis)
      result = tensor::window(result, 2 + axis, kernel[axis], stride[axis], dilation[axis]);
    return result;
  }

  Axes window_axes() const { return axes_from(2 + count, 2 + (2 * count)); }

  Shape overhang; ///< How far the last window reaches past the padding.
};

/// The number of each element. With `by_columns`, the first spatial axis changes fastest.
Tensor element_numbers(const Tensor& x, bool by_columns) {
  Axes order = tensor::all_axes(x);
  if (by_columns) std::reverse(order.begin() + 2, order.end());
  return permute(reshape(arange(x.size(), DType::i64, x.device()), permute(x, order).shape()), order);
}

void run_max_pool(Call& call) {
  const Pool pool(call);
  const Tensor& x = call.in(0);
  const bool by_columns = call.flag("storage_order");
  const Scalar lowest = is_float(x.dtype()) ? Scalar(-INFINITY) : Scalar(x.dtype() == DType::i8 ? INT8_MIN : 0);
  require(is_float(x.dtype()) || size_of(x.dtype()) == 1, "floats or 8-bit integers");
  const Tensor windows = pool.windows(x, lowest, lowest);
  call.give(max(windows, pool.window_axes()));
  if (!call.wants(1)) return;
  const Tensor numbers = flatten(pool.windows(element_numbers(x, by_columns), -1, -1), x.rank());
  call.give(squeeze(gather(numbers, argmax(flatten(windows, x.rank()), -1, true), -1), -1));
}

void run_average_pool(Call& call) {
  const Pool pool(call);
  const Tensor x = tensor::widened(call.in(0));
  const bool counts_padding = call.flag("count_include_pad");
  for (int axis = 0; axis < pool.count; ++axis) {
    // The standard's test and ONNX Runtime divide the last window by different counts.
    if (counts_padding && pool.overhang[axis] > 0 && pool.dilation[axis] > 1)
      fail(ErrorKind::unsupported, "count_include_pad with ceil_mode and dilations is not supported");
  }
  const Tensor inside = ones(tensor::with_size(tensor::with_size(x.shape(), 0, 1), 1, 1), x.dtype(), x.device());
  const Tensor counts = sum(pool.windows(inside, counts_padding ? 1 : 0, 0), pool.window_axes());
  call.give(astype(sum(pool.windows(x, 0, 0), pool.window_axes()) / counts, call.value(0).dtype()));
}

void run_lp_pool(Call& call) {
  const Pool pool(call);
  const auto order = static_cast<double>(call.integer("p", 2));
  const Tensor powers = pool.windows(pow(abs(tensor::widened(call.in(0))), order), 0, 0);
  call.give(astype(pow(sum(powers, pool.window_axes()), 1 / order), call.value(0).dtype()));
}

template <Tensor (*Reduce)(const Tensor&, const Axes&, bool)> void global_pool(Call& call) {
  call.give(Reduce(call.in(0), axes_from(2, call.value(0).rank()), true));
}

constexpr Operator image_table[] = {
    {"AveragePool", run_average_pool},
    {"Conv", [](Call& call) { give_with_bias(call, convolve(call, call.in(0), call.in(1))); }},
    {"ConvInteger", run_conv_integer},
    {"ConvTranspose", run_conv_transpose},
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<max>},
    {"LpPool", run_lp_pool},
    {"MaxPool", run_max_pool},
    {"Resize", run_resize},
    {"Upsample", run_resize},
};

} // namespace

std::span<const Operator> image_operators() { return image_table; }

} // namespace baregpu::onnx
