#include "base/fail.hpp"
#include "compiler/element.hpp"
#include "tensor/node.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace baregpu {

using compiler::format_integers;
using compiler::Integers;

namespace tensor {
namespace {

using Lengths = std::vector<Tensor>;

Tensor make(Op op, DType dtype, Shape shape, std::vector<Tensor> sources, Integers attributes, Lengths lengths) {
  auto node = std::make_shared<Node>(op, dtype, std::move(shape), sources[0].device());
  if (std::ranges::any_of(lengths, &Tensor::defined)) node->lengths = std::move(lengths);
  for (const Tensor& source : sources) {
    node->is_tracked |= node_of(source).is_tracked && is_float(dtype);
    node->is_abstract |= node_of(source).is_abstract;
  }
  for (const Tensor& length : node->lengths) node->is_abstract |= length.defined() && node_of(length).is_abstract;
  node->sources = std::move(sources);
  node->attributes = std::move(attributes);
  return Access::handle(std::move(node));
}

/// A node with the shape and lengths of its only source.
Tensor make_like(Op op, const Tensor& x, DType dtype, Integers attributes = {}) {
  return make(op, dtype, x.shape(), {x}, std::move(attributes), node_of(x).lengths);
}

/// One for each axis, even if none is symbolic.
Lengths lengths_of(const Tensor& x) { return node_of(x).lengths.empty() ? Lengths(x.rank()) : node_of(x).lengths; }

void require_fixed_shape(std::string_view name, const Tensor& x) {
  for (std::size_t axis = 0; axis < x.shape().size(); ++axis) require_fixed(name, x, axis);
}

void require_axis(std::string_view name, const Tensor& x, int axis) {
  if (axis < 0 || axis >= x.rank()) fail(ErrorKind::usage, "{}: {} has no axis {}", name, describe(x), axis);
}

void require_one_per_axis(std::string_view name, const Tensor& x, const Shape& values) {
  if (values.size() == x.shape().size()) return;
  fail(ErrorKind::usage, "{}: {} does not have one entry for each axis of {}", name, format_integers(values),
       describe(x));
}

void require_same_device(std::string_view name, const Tensor& a, const Tensor& b) {
  if (a.device() != b.device()) fail_operands(name, "the devices differ", a, b);
}

void require_combiner(std::string_view name, Op combine) {
  if (!compiler::is_combiner(combine)) fail(ErrorKind::usage, "{}: cannot combine with {}", name, to_string(combine));
}

/// Adds the symbolic lengths of `added` to those that go with `first`. A fixed axis takes the other's length.
void merge_lengths(std::string_view name, Lengths& lengths, const Lengths& added, const Tensor& first,
                   const Tensor& second) {
  if (lengths.empty()) lengths.resize(added.size());
  for (std::size_t axis = 0; axis < added.size(); ++axis) {
    if (!added[axis].defined()) continue;
    if (lengths[axis].defined() && !Access::same(lengths[axis], added[axis])) {
      fail_operands(name, fmt::format("axis {} has two different symbolic lengths", axis), first, second);
    }
    lengths[axis] = added[axis];
  }
}

/// Checks the indices of a gather or scatter, and gives the lengths of the points that they span.
Lengths indexed_lengths(std::string_view name, const Tensor& x, const Tensor& indices, int axis) {
  require_axis(name, x, axis);
  require_same_device(name, x, indices);
  if (!compiler::is_integer(indices.dtype())) fail_operands(name, "the indices are not integers", x, indices);
  Shape expected = x.shape();
  if (indices.rank() == x.rank()) expected[axis] = indices.shape(axis);
  if (expected != indices.shape())
    fail_operands(name, fmt::format("the shapes differ beside axis {}", axis), x, indices);
  Lengths lengths = lengths_of(x);
  lengths[axis] = {};
  merge_lengths(name, lengths, node_of(indices).lengths, x, indices);
  return lengths;
}

Shape infer_size(const Tensor& x, Shape shape) {
  const Shape asked = shape;
  const auto unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  check_shape("reshape", shape);
  const std::int64_t known = compiler::product(shape);
  if (unknown != shape.end() && known != 0) *unknown = x.size() / known;
  if (compiler::product(shape) != x.size() || (unknown != shape.end() && known == 0)) {
    fail(ErrorKind::usage, "reshape: {} cannot take the shape {}", describe(x), format_integers(asked));
  }
  return shape;
}

Lengths reshaped_lengths(const Tensor& x, const Shape& shape) {
  const Lengths& before = node_of(x).lengths;
  if (before.empty() || x.size() == 0) return {};
  Lengths lengths(shape.size());
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    if (!before[axis].defined()) continue;
    const std::int64_t outer = compiler::product(std::span(x.shape()).first(axis));
    std::size_t match = 0;
    while (match < shape.size() &&
           (compiler::product(std::span(shape).first(match)) != outer || shape[match] != x.shape()[axis]))
      ++match;
    if (match == shape.size()) require_fixed("reshape", x, axis);
    lengths[match] = before[axis];
  }
  return lengths;
}

} // namespace

bool is_tracked(const Tensor& x) { return node_of(x).is_tracked; }

Origin origin_of(const Tensor& tracked) {
  const Node& node = node_of(tracked);
  BAREGPU_ASSERT(node.is_tracked);
  return {&node, node.op, node.sources, node.attributes, node.record.get()};
}

Tensor track(const Tensor& x, std::shared_ptr<const GradientRecord> record, std::vector<Tensor> inputs) {
  Tensor result = make_like(Op::identity, x, x.dtype());
  Node& node = node_of(result);
  node.sources.insert(node.sources.end(), std::make_move_iterator(inputs.begin()),
                      std::make_move_iterator(inputs.end()));
  node.record = std::move(record);
  node.is_tracked = true;
  return result;
}

Tensor untracked(const Tensor& x) {
  if (!is_tracked(x)) return x;
  Tensor result = make_like(Op::identity, x, x.dtype());
  node_of(result).is_tracked = false;
  return result;
}

bool is_symbolic(const Tensor& x, std::size_t axis) {
  return !node_of(x).lengths.empty() && node_of(x).lengths[axis].defined();
}

void require_fixed(std::string_view name, const Tensor& x, std::size_t axis) {
  if (is_symbolic(x, axis)) fail(ErrorKind::usage, "{}: axis {} of {} has a symbolic length", name, axis, describe(x));
}

bool has_symbolic_axis(const Tensor& x) { return std::ranges::any_of(node_of(x).lengths, &Tensor::defined); }

bool have_same_symbolic_axes(const Tensor& a, const Tensor& b) {
  for (std::size_t axis = 0; axis < a.shape().size(); ++axis) {
    if (is_symbolic(a, axis) != is_symbolic(b, axis)) return false;
  }
  return true;
}

Tensor with_lengths_of(const Tensor& x, const Tensor& like) {
  if (!has_symbolic_axis(like) || have_same_symbolic_axes(x, like)) return x;
  Lengths lengths = lengths_of(x);
  merge_lengths("gradient", lengths, node_of(like).lengths, x, like);
  return make(Op::identity, x.dtype(), x.shape(), {x}, {}, std::move(lengths));
}

Tensor element_count(const Tensor& x, const Axes& axes, DType dtype) {
  std::int64_t fixed = 1;
  for (const int axis : axes) fixed *= is_symbolic(x, axis) ? 1 : x.shape(axis);
  Tensor count = full({}, fixed, dtype, x.device());
  for (const int axis : axes) {
    if (is_symbolic(x, axis)) count = elementwise(Op::multiply, {count, astype(node_of(x).lengths[axis], dtype)});
  }
  return count;
}

Tensor elementwise(Op op, std::vector<Tensor> operands) {
  const std::string_view name = to_string(op);
  BAREGPU_ASSERT(compiler::is_elementwise(op) && op > Op::bitcast && std::ssize(operands) == compiler::arity(op));
  const Tensor& last = operands.back();
  if (!compiler::accepts(op, last.dtype())) fail(ErrorKind::usage, "{}: not defined on {}", name, describe(last));
  Lengths lengths;
  for (const Tensor& operand : operands) {
    const bool is_condition = op == Op::where && &operand == operands.data();
    require_same_device(name, operand, last);
    if (operand.shape() != last.shape()) fail_operands(name, "the shapes differ", operand, last);
    if (operand.dtype() != (is_condition ? DType::boolean : last.dtype())) {
      fail_operands(name, is_condition ? "the condition is not bool" : "the types differ", operand, last);
    }
    merge_lengths(name, lengths, node_of(operand).lengths, operands[0], operand);
  }
  const DType dtype = compiler::is_comparison(op) ? DType::boolean : last.dtype();
  Shape shape = last.shape();
  return make(op, dtype, std::move(shape), std::move(operands), {}, std::move(lengths));
}

Tensor bitcast(const Tensor& x, DType dtype) {
  if (dtype == x.dtype()) return x;
  if (size_of(dtype) != size_of(x.dtype()) || dtype == DType::boolean || x.dtype() == DType::boolean) {
    fail(ErrorKind::usage, "bitcast: {} cannot be read as {}", describe(x), to_string(dtype));
  }
  return make_like(Op::bitcast, x, dtype);
}

Tensor reinterpret(const Tensor& x, DType dtype, Shape shape) {
  require_fixed_shape("reinterpret", x);
  check_shape("reinterpret", shape);
  if (compiler::product(shape) * size_of(dtype) != node_of(x).bytes()) {
    fail(ErrorKind::usage, "reinterpret: {} cannot be read as {}{}", describe(x), to_string(dtype),
         format_integers(shape));
  }
  return make(Op::reinterpret, dtype, std::move(shape), {x}, {}, {});
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, Scalar fill) {
  Shape shape = x.shape();
  for (const Shape* counts : {&before, &after}) {
    require_one_per_axis("pad", x, *counts);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      check_shape("pad", {(*counts)[axis]});
      if ((*counts)[axis] != 0) require_fixed("pad", x, axis);
      shape[axis] += (*counts)[axis];
    }
  }
  if (shape == x.shape()) return x;
  check_shape("pad", shape);
  Integers attributes = before;
  attributes.push_back(static_cast<std::int64_t>(Access::bits(fill, x.dtype())));
  return make(Op::pad, x.dtype(), std::move(shape), {x}, std::move(attributes), node_of(x).lengths);
}

Tensor strided_slice(const Tensor& x, const Shape& start, const Shape& step, Shape shape) {
  for (const Shape* values : {&start, &step, &std::as_const(shape)}) require_one_per_axis("slice", x, *values);
  check_shape("slice", shape);
  Integers attributes;
  bool changes = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t size = x.shape()[axis];
    const std::int64_t stride = shape[axis] > 1 ? step[axis] : 1;
    const auto exists = [&](std::int64_t index) { return index >= 0 && index < size; };
    std::int64_t span = 0;
    const bool overflows =
        __builtin_mul_overflow(shape[axis] - 1, stride, &span) || __builtin_add_overflow(span, start[axis], &span);
    if (shape[axis] > 0 && (overflows || stride == 0 || !exists(start[axis]) || !exists(span))) {
      fail(ErrorKind::usage, "slice: {} elements from {} in steps of {} leave axis {} of {}", shape[axis], start[axis],
           step[axis], axis, describe(x));
    }
    attributes.insert(attributes.end(), {start[axis], stride});
    if (start[axis] == 0 && stride == 1 && shape[axis] == size) continue;
    require_fixed("slice", x, axis);
    changes = true;
  }
  return changes ? make(Op::slice, x.dtype(), std::move(shape), {x}, std::move(attributes), node_of(x).lengths) : x;
}

Tensor window(const Tensor& x, int axis, std::int64_t size, std::int64_t step, std::int64_t dilation) {
  require_axis("window", x, axis);
  require_fixed("window", x, axis);
  const std::int64_t length = x.shape(axis);
  if (size < 1 || step < 1 || dilation < 1 || length == 0 || size - 1 > (length - 1) / dilation) {
    fail(ErrorKind::usage, "window: size {}, step {} and dilation {} do not fit axis {} of {}", size, step, dilation,
         axis, describe(x));
  }
  Shape shape = x.shape();
  shape[axis] = ((length - 1 - ((size - 1) * dilation)) / step) + 1;
  shape.push_back(size);
  check_shape("window", shape);
  Lengths lengths = lengths_of(x);
  lengths.emplace_back();
  return make(Op::window, x.dtype(), std::move(shape), {x}, {axis, step, dilation}, std::move(lengths));
}

Tensor reduce(Op combine, const Tensor& x, const Axes& axes) {
  require_combiner("reduce", combine);
  Shape shape = x.shape();
  Lengths lengths = node_of(x).lengths;
  Integers attributes{static_cast<std::int64_t>(combine)};
  for (const int axis : normalize_axes("reduce", axes, x.rank())) {
    if (shape[axis] != 1) attributes.push_back(axis);
    shape[axis] = 1;
    if (!lengths.empty()) lengths[axis] = {};
  }
  if (attributes.size() == 1) return x;
  return make(Op::reduce, x.dtype(), std::move(shape), {x}, std::move(attributes), std::move(lengths));
}

Tensor scan(Op combine, const Tensor& x, int axis) {
  require_combiner("scan", combine);
  require_axis("scan", x, axis);
  return make_like(Op::scan, x, x.dtype(), {static_cast<std::int64_t>(combine), axis});
}

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  Lengths lengths = indexed_lengths("gather", x, indices, axis);
  if (x.size() == 0 && indices.size() != 0) fail_operands("gather", "there is nothing to take", x, indices);
  return make(Op::gather, x.dtype(), indices.shape(), {x, indices}, {axis}, std::move(lengths));
}

Tensor scatter(Op combine, const Tensor& base, const Tensor& indices, const Tensor& values, int axis, bool unique) {
  if (combine != Op::identity) require_combiner("scatter", combine);
  Lengths points = indexed_lengths("scatter", base, indices, axis);
  require_same_device("scatter", base, values);
  if (values.dtype() != base.dtype()) fail_operands("scatter", "the types differ", base, values);
  if (values.shape() != indices.shape())
    fail_operands("scatter", "the indices and values differ in shape", indices, values);
  if (values.size() == 0) return base;
  // The kernel runs over the values, so they carry every length.
  merge_lengths("scatter", points, node_of(values).lengths, indices, values);
  const bool has_lengths = std::ranges::any_of(points, &Tensor::defined);
  const Tensor bounded =
      has_lengths ? make(Op::identity, values.dtype(), values.shape(), {values}, {}, std::move(points)) : values;
  return make(Op::scatter, base.dtype(), base.shape(), {base, indices, bounded},
              {static_cast<std::int64_t>(combine), axis, unique ? 1 : 0}, node_of(base).lengths);
}

bool can_fuse_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  const DType dtype = query.dtype();
  const auto suits = [&](const Tensor& x) {
    return x.dtype() == dtype && x.size() != 0 && !is_tracked(x) && !is_symbolic(x, x.rank() - 1);
  };
  // The CPU keeps whole rows in local memory.
  const bool fits = query.device().info().kind != DeviceKind::cpu || query.shape(-1) + value.shape(-1) <= 8192;
  return fits && query.shape(-2) >= 16 && (dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32) &&
         suits(query) && suits(key) && suits(value);
}

Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias, double scale,
                       bool causal) {
  BAREGPU_ASSERT(can_fuse_attention(query, key, value) && bias.dtype() == DType::f32);
  // The bias spans both the queries and the keys, so it carries every length.
  Lengths lengths = lengths_of(bias);
  merge_lengths("attention", lengths, lengths_of(query), bias, query);
  for (const Tensor* seen : {&key, &value})
    merge_lengths("attention", lengths, lengths_of(transpose(*seen)), bias, *seen);
  const Tensor bounded = make(Op::identity, DType::f32, bias.shape(), {bias}, {}, lengths);
  lengths.back() = {};
  Shape shape = query.shape();
  shape.back() = value.shape(-1);
  const Integers attributes{static_cast<std::int64_t>(Access::bits(scale, DType::f32)), causal ? 1 : 0};
  return make(Op::attention, query.dtype(), std::move(shape), {query, key, value, bounded}, attributes,
              std::move(lengths));
}

} // namespace tensor

using tensor::describe;
using tensor::node_of;
using tensor::Op;

Tensor full(Shape shape, Scalar value, DType dtype, const Device& device) {
  tensor::check_shape("full", shape);
  return tensor::make_leaf(Op::constant, dtype, std::move(shape), device,
                           {static_cast<std::int64_t>(tensor::Access::bits(value, dtype))});
}

Tensor arange(std::int64_t count, DType dtype, const Device& device) {
  tensor::check_shape("arange", {count});
  return astype(tensor::make_leaf(Op::iota, count <= INT32_MAX ? DType::i32 : DType::i64, {count}, device), dtype);
}

Tensor astype(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : tensor::make_like(Op::cast, x, dtype); }

Tensor contiguous(const Tensor& x) { return tensor::make_like(Op::materialize, x, x.dtype()); }

Tensor to_device(const Tensor& x, const Device& device) {
  if (x.device() == device) return x;
  Tensor result = tensor::make_like(Op::transfer, x, x.dtype());
  node_of(result).device = device;
  return result;
}

Tensor reshape(const Tensor& x, Shape shape) {
  shape = tensor::infer_size(x, std::move(shape));
  if (shape == x.shape()) return x;
  tensor::Lengths lengths = tensor::reshaped_lengths(x, shape);
  return tensor::make(Op::reshape, x.dtype(), std::move(shape), {x}, {}, std::move(lengths));
}

Tensor permute(const Tensor& x, const Axes& order) {
  if (std::ssize(tensor::normalize_axes("permute", order, x.rank())) != x.rank()) {
    fail(ErrorKind::usage, "permute: {} axes are given for {}", order.size(), describe(x));
  }
  Integers attributes;
  Shape shape;
  tensor::Lengths lengths;
  for (const int axis : order) {
    attributes.push_back(axis < 0 ? axis + x.rank() : axis);
    shape.push_back(x.shape(axis));
    if (!node_of(x).lengths.empty()) lengths.push_back(node_of(x).lengths[attributes.back()]);
  }
  if (std::ranges::is_sorted(attributes)) return x;
  return tensor::make(Op::permute, x.dtype(), std::move(shape), {x}, std::move(attributes), std::move(lengths));
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  tensor::check_shape("broadcast_to", shape);
  if (tensor::broadcast_shapes(x.shape(), shape) != shape) {
    fail(ErrorKind::usage, "broadcast_to: {} does not broadcast to {}", describe(x), format_integers(shape));
  }
  Shape aligned = x.shape();
  aligned.insert(aligned.begin(), shape.size() - aligned.size(), 1);
  Tensor source = reshape(x, std::move(aligned));
  if (source.shape() == shape) return source;
  return tensor::make(Op::expand, x.dtype(), shape, {source}, {}, node_of(source).lengths);
}

Tensor symbol(std::int64_t value, std::int64_t limit, const Device& device) {
  if (limit < 2 || limit >= INT32_MAX) fail(ErrorKind::usage, "symbol: the limit {} is not from 2 to 2^31 - 2", limit);
  if (value < 0 || value > limit) fail(ErrorKind::usage, "symbol: {} is not from 0 to its limit of {}", value, limit);
  Tensor result = tensor::make_leaf(Op::symbol, DType::i32, {}, device, {limit});
  node_of(result).symbol_value = value;
  return result;
}

Tensor prefix(const Tensor& x, int axis, const Tensor& length) {
  axis = tensor::normalize_axis("prefix", axis, x.rank());
  tensor::require_fixed("prefix", x, axis);
  if (node_of(length).op != Op::symbol) tensor::fail_operands("prefix", "the length is not a symbol", x, length);
  Shape shape = x.shape();
  shape[axis] = node_of(length).attributes[0];
  if (shape[axis] > x.shape(axis)) {
    fail(ErrorKind::usage, "prefix: a length of up to {} does not fit axis {} of {}", shape[axis], axis, describe(x));
  }
  tensor::Lengths lengths = tensor::lengths_of(x);
  lengths[axis] = length;
  const Tensor source = tensor::strided_slice(x, Shape(shape.size(), 0), Shape(shape.size(), 1), shape);
  return tensor::make(Op::identity, x.dtype(), std::move(shape), {source}, {}, std::move(lengths));
}

Tensor apply_kernel(const CustomKernel& kernel, std::vector<Tensor> inputs, Shape shape, DType dtype) {
  const std::string name = "kernel " + kernel.kernel.name();
  tensor::check_shape(name, shape);
  if (inputs.empty()) fail(ErrorKind::usage, "{}: it needs an input, to know its device", name);
  if (const std::size_t count = kernel.kernel.parameters().size(); count != 0 && count != inputs.size() + 1) {
    fail(ErrorKind::usage, "{}: it has {} parameters, and is given a result and {} inputs", name, count, inputs.size());
  }
  for (const Tensor& input : inputs) {
    tensor::require_same_device(name, inputs[0], input);
    tensor::require_fixed_shape(name, input);
    if (input.size() == 0) fail(ErrorKind::usage, "{}: {} is empty, and so has no address", name, describe(input));
  }
  Tensor result = tensor::make(Op::custom, dtype, std::move(shape), std::move(inputs), {}, {});
  node_of(result).custom = std::make_shared<CustomKernel>(kernel);
  return result;
}

} // namespace baregpu
