// Constants, shapes, slices and padding.
#include "tensor/onnx/call.hpp"

#include <algorithm>
#include <cmath>

namespace baregpu::onnx {
namespace {

void run_constant(Call& call) {
  if (const Attribute* found = call.attribute("value"); found && found->constant)
    call.give(call.constant(*found->constant));
  if (call.attribute("value_int")) call.give(Value::of_integers({call.integer("value_int")}, {}));
  if (const Attribute* found = call.attribute("value_ints"))
    call.give(Value::of_integers(found->integers, {std::ssize(found->integers)}));
  if (call.attribute("value_float")) call.give(full({}, call.real("value_float", 0), DType::f32, call.device()));
  if (const Attribute* found = call.attribute("value_floats"))
    call.give(Tensor::from(found->reals, {std::ssize(found->reals)}, call.device()));
}

void run_constant_of_shape(Call& call) {
  const Shape shape = call.value(0).integers();
  const Attribute* found = call.attribute("value");
  if (!found) return call.give(zeros(shape, DType::f32, call.device()));
  require(found->constant.has_value(), "a tensor as the value");
  call.give(broadcast_to(call.constant(*found->constant).reshaped({}).on(call.device()), shape));
}

void run_eye_like(Call& call) {
  const Value& x = call.value(0);
  require(x.rank() == 2, "a matrix");
  const DType dtype = call.attribute("dtype") ? require_dtype(call.integer("dtype")) : x.dtype();
  const auto positions = [&](int axis) { return along(arange(x.shape()[axis], DType::i64, call.device()), axis, 2); };
  call.give(astype(equal(positions(1) - positions(0), call.integer("k", 0)), dtype));
}

void run_range(Call& call) {
  const double count = std::ceil((call.real_input(1) - call.real_input(0)) / call.real_input(2));
  require(std::abs(count) < 0x1p48, "a step that reaches the limit");
  const Tensor steps = arange(static_cast<std::int64_t>(std::max(count, 0.0)), call.value(0).dtype(), call.device());
  call.give(reshape(call.in(0), {}) + (steps * reshape(call.in(2), {})));
}

/// The elements start:stop of a list, as in Python.
Shape sliced(const Shape& list, std::int64_t start, std::int64_t stop) {
  const std::int64_t size = std::ssize(list);
  const auto bound = [&](std::int64_t at) { return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size); };
  return {list.begin() + bound(start), list.begin() + std::max(bound(start), bound(stop))};
}

void give_list(Call& call, const Shape& list) { call.give(Value::of_integers(list, {std::ssize(list)})); }

void run_shape(Call& call) {
  give_list(call, sliced(call.value(0).shape(), call.integer("start", 0), call.integer("end", INT64_MAX)));
}

void run_reshape(Call& call) {
  const Value& x = call.value(0);
  Shape shape = call.list("shape", 1);
  const bool allows_zero = call.flag("allowzero");
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !allows_zero) shape[axis] = x.shape()[to_axis(axis, x.rank())];
  }
  if (const auto inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    *inferred = x.size() / std::max<std::int64_t>(product(shape), 1);
  }
  call.give(x.reshaped(shape));
}

void run_flatten(Call& call) {
  const Value& x = call.value(0);
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(1, x.rank());
  const std::span sizes(x.shape());
  call.give(x.reshaped({product(sizes.first(axis)), product(sizes.subspan(axis))}));
}

void run_squeeze(Call& call) {
  const Value& x = call.value(0);
  const Axes axes = to_axes(call.list("axes", 1), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.shape()[axis] != 1 : std::ranges::count(axes, axis) == 0) shape.push_back(x.shape()[axis]);
  }
  call.give(x.reshaped(shape));
}

void run_unsqueeze(Call& call) {
  Shape shape = call.value(0).shape();
  const Shape given = call.list("axes", 1);
  require(given.size() <= max_rank, "fewer axes");
  Axes axes = to_axes(given, static_cast<int>(shape.size() + given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  call.give(call.value(0).reshaped(shape));
}

void run_transpose(Call& call) {
  const Tensor& x = call.in(0);
  Axes order = to_axes(call.integers("perm"), x.rank());
  if (order.empty()) {
    order = tensor::all_axes(x);
    std::ranges::reverse(order);
  }
  call.give(permute(x, order));
}

void run_expand(Call& call) {
  const std::optional<Shape> shape = tensor::broadcast_shapes(call.value(0).shape(), call.value(1).integers());
  require(shape.has_value(), "a shape that broadcasts with the input's");
  call.give(broadcast_to(call.in(0), *shape));
}

void run_concat(Call& call) {
  const int axis = call.axis({}, call.value(0).rank());
  bool is_list = true;
  for (int input = 0; input < call.input_count(); ++input) is_list = is_list && is_shape_like(call.value(input));
  if (is_list) {
    Shape list;
    for (int input = 0; input < call.input_count(); ++input) {
      for (const std::int64_t element : call.value(input).integers()) list.push_back(element);
    }
    return give_list(call, list);
  }
  std::vector<Tensor> parts;
  for (int input = 0; input < call.input_count(); ++input) parts.push_back(call.in(input));
  call.give(concatenate(parts, axis));
}

void run_split(Call& call) {
  const Tensor& x = call.in(0);
  const int axis = call.axis(0, x.rank());
  Shape sizes = call.list("split", 1);
  const std::int64_t count = call.integer("num_outputs", call.output_count());
  require(count > 0 && count == call.output_count(), "an output for each part");
  if (sizes.empty()) {
    sizes.assign(count, (x.shape(axis) + count - 1) / count);
    sizes.back() = x.shape(axis) - (sizes[0] * (count - 1));
  }
  for (const Tensor& part : split(x, sizes, axis)) call.give(part);
}

/// The first `count` axes, unless others are given.
Axes axes_or_first(const Shape& given, std::size_t count, int rank) {
  require(std::ssize(given) <= rank && count <= static_cast<std::size_t>(rank), "no more axes than the input has");
  return given.empty() ? axes_from(0, static_cast<int>(count)) : to_axes(given, rank);
}

void run_slice(Call& call) {
  const Value& x = call.value(0);
  const Shape starts = call.list("starts", 1);
  const Shape ends = call.list("ends", 2);
  const Axes axes = axes_or_first(call.list("axes", 3), starts.size(), x.rank());
  const Shape steps = call.has(4) ? call.value(4).integers() : Shape(starts.size(), 1);
  require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "a start, an end and a step for each axis");
  if (is_shape_like(x) && steps == Shape{1}) return give_list(call, sliced(x.integers(), starts[0], ends[0]));
  Tensor result = call.in(0);
  for (std::size_t index = 0; index < axes.size(); ++index) {
    // Unlike in Python, a start before the axis is clamped to its first element in either direction.
    const std::int64_t start = std::max(starts[index], -x.shape()[axes[index]]);
    result = slice_axis(result, axes[index], {start, ends[index], steps[index]});
  }
  call.give(result);
}

void run_pad(Call& call) {
  const Tensor& x = call.in(0);
  const Shape counts = call.list("pads", 1);
  const Axes axes = axes_or_first(call.list("axes", 3), x.rank(), x.rank());
  require(counts.size() == 2 * axes.size(), "two counts for each axis");
  for (const std::int64_t count : counts) require(count >= INT32_MIN && count <= INT32_MAX, "counts of 32 bits");
  Shape before(x.rank());
  Shape after(x.rank());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    before[axes[index]] = counts[index];
    after[axes[index]] = counts[axes.size() + index];
  }
  const std::string name = call.choice("mode", {"constant", "edge", "reflect", "wrap"});
  const std::map<std::string, PadMode> modes{
      {"edge", PadMode::edge}, {"reflect", PadMode::reflect}, {"wrap", PadMode::wrap}};
  Scalar fill = call.attribute("value") ? Scalar(call.real("value", 0)) : Scalar(0);
  if (call.has(2) && call.value(2).size() != 0)
    fill = is_float(x.dtype()) ? Scalar(call.real_input(2)) : Scalar(call.integer_input(2));
  if (name == "constant") return call.give(pad(x, before, after, PadMode::constant, fill));
  // What is cropped is not there to be repeated.
  Tensor kept = x;
  for (const int axis : axes) {
    kept =
        tensor::pad_axis(kept, axis, std::min<std::int64_t>(before[axis], 0), std::min<std::int64_t>(after[axis], 0));
    before[axis] = std::max<std::int64_t>(before[axis], 0);
    after[axis] = std::max<std::int64_t>(after[axis], 0);
  }
  call.give(pad(kept, before, after, modes.at(name)));
}

void run_center_crop_pad(Call& call) {
  Tensor x = call.in(0);
  const Shape sizes = call.value(1).integers();
  const Axes axes = axes_or_first(call.integers("axes"), x.rank(), x.rank());
  require(sizes.size() == axes.size() && product(sizes) >= 0, "a size for each axis");
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const std::int64_t growth = sizes[index] - x.shape(axes[index]);
    x = tensor::pad_axis(x, axes[index], growth / 2, growth - (growth / 2));
  }
  call.give(x);
}

void run_trilu(Call& call) {
  const std::int64_t diagonal = std::clamp<std::int64_t>(call.has(1) ? call.integer_input(1) : 0, INT32_MIN, INT32_MAX);
  call.give(call.flag("upper", true) ? triu(call.in(0), diagonal) : tril(call.in(0), diagonal));
}

std::int64_t block_size(Call& call) {
  const std::int64_t block = call.integer("blocksize");
  require(call.value(0).rank() == 4 && block > 0 && block <= INT32_MAX, "an image and a positive block size");
  return block;
}

void run_depth_to_space(Call& call) {
  const std::int64_t block = block_size(call);
  const Tensor& x = call.in(0);
  const std::int64_t depth = x.shape(1) / (block * block);
  const Tensor blocks =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? permute(reshape(x, {x.shape(0), block, block, depth, x.shape(2), x.shape(3)}), {0, 3, 4, 1, 5, 2})
          : permute(reshape(x, {x.shape(0), depth, block, block, x.shape(2), x.shape(3)}), {0, 1, 4, 2, 5, 3});
  call.give(flatten(flatten(blocks, 4, 5), 2, 3));
}

void run_space_to_depth(Call& call) {
  const std::int64_t block = block_size(call);
  const Tensor& x = call.in(0);
  const Tensor blocks = reshape(x, {x.shape(0), x.shape(1), x.shape(2) / block, block, x.shape(3) / block, block});
  call.give(flatten(permute(blocks, {0, 3, 5, 1, 2, 4}), 1, 3));
}

constexpr Operator movement_table[] = {
    {"CenterCropPad", run_center_crop_pad},
    {"Concat", run_concat},
    {"Constant", run_constant},
    {"ConstantOfShape", run_constant_of_shape},
    {"DepthToSpace", run_depth_to_space},
    {"Expand", run_expand},
    {"EyeLike", run_eye_like},
    {"Flatten", run_flatten},
    {"Identity", [](Call& call) { call.give(call.value(0)); }},
    {"Pad", run_pad},
    {"Range", run_range},
    {"Reshape", run_reshape},
    {"Shape", run_shape},
    {"Size", [](Call& call) { call.give(Value::of_integers({call.value(0).size()}, {})); }},
    {"Slice", run_slice},
    {"SpaceToDepth", run_space_to_depth},
    {"Split", run_split},
    {"Squeeze", run_squeeze},
    {"Tile", [](Call& call) { call.give(tile(call.in(0), call.value(1).integers())); }},
    {"Transpose", run_transpose},
    {"Trilu", run_trilu},
    {"Unsqueeze", run_unsqueeze},
};

} // namespace

std::span<const Operator> movement_operators() { return movement_table; }

} // namespace baregpu::onnx
