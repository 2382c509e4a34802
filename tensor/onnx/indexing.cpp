// Gathers, scatters and selections.
#include "tensor/onnx/call.hpp"

#include <algorithm>

namespace baregpu::onnx {
namespace {

using tensor::narrow;
using tensor::Op;

/// A kernel clamps a bad index, so those that the host can see are refused.
void check_indices(const Value& indices, std::int64_t size) {
  if (!indices.is_known()) return;
  for (const std::int64_t index : indices.integers()) {
    if (index < -size || index >= size) fail(ErrorKind::bad_input, "index {} is outside an axis of {}", index, size);
  }
}

Tensor from_start(const Tensor& indices, std::int64_t size) { return where(indices < 0, indices + size, indices); }

void run_gather(Call& call) {
  const Value& x = call.value(0);
  const Value& indices = call.value(1);
  const int axis = call.axis(0, x.rank());
  check_indices(indices, x.shape()[axis]);
  if (!is_shape_like(x) || !is_shape_like(indices)) return call.give(take(call.in(0), call.in(1), axis));
  const Shape list = x.integers();
  Shape picked = indices.integers();
  for (std::int64_t& entry : picked) entry = list[entry < 0 ? entry + x.size() : entry];
  call.give(Value::of_integers(picked, indices.shape()));
}

void run_gather_elements(Call& call) {
  Tensor x = call.in(0);
  const Tensor& indices = call.in(1);
  const int axis = call.axis(0, x.rank());
  check_indices(call.value(1), x.shape(axis));
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) x = narrow(x, other, 0, indices.shape(other));
  }
  call.give(gather(x, indices, axis));
}

Op reduction_of(Call& call) {
  const std::map<std::string, Op> ops{
      {"none", Op::identity}, {"add", Op::add}, {"mul", Op::multiply}, {"max", Op::maximum}, {"min", Op::minimum}};
  return ops.at(call.choice("reduction", {"none", "add", "mul", "max", "min"}));
}

void run_scatter_elements(Call& call) {
  const Tensor& x = call.in(0);
  const int axis = call.axis(0, x.rank());
  check_indices(call.value(1), x.shape(axis));
  const Tensor indices = from_start(call.in(1), x.shape(axis));
  require(indices.rank() == x.rank(), "indices of the data's rank");
  // Where the indices are smaller than the data, they are padded with one that is skipped.
  const Shape none(x.rank());
  Shape missing(x.rank());
  for (int other = 0; other < x.rank(); ++other)
    missing[other] = other == axis ? 0 : x.shape(other) - indices.shape(other);
  call.give(tensor::scatter(reduction_of(call), x, tensor::pad(indices, none, missing, -1),
                            tensor::pad(call.in(2), none, missing, 0), axis, false));
}

/// x as rows, and the row that each tuple of indices names.
struct Rows {
  Tensor rows;
  Tensor numbers;   ///< With each index clamped to its axis.
  Tensor is_inside; ///< Whether none had to be.
  Shape picked_shape;
};

Rows rows_of(const Tensor& x, const Tensor& indices, std::int64_t batch_axes) {
  require(batch_axes >= 0 && batch_axes < indices.rank() && batch_axes + indices.shape(-1) <= x.rank(),
          "tuples of indices that fit the data's rank");
  const int depth = static_cast<int>(batch_axes + indices.shape(-1));
  Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  Tensor numbers = zeros(shape, DType::i64, x.device());
  Tensor is_inside = ones(shape, DType::boolean, x.device());
  for (int axis = 0; axis < depth; ++axis) {
    const Tensor index = axis < batch_axes ? tensor::positions_in(numbers, axis)
                                           : squeeze(narrow(indices, indices.rank() - 1, axis - batch_axes, 1), -1);
    const Tensor wanted = from_start(index, x.shape(axis));
    const Tensor nearest = minimum(maximum(wanted, 0), x.shape(axis) - 1);
    numbers = (numbers * x.shape(axis)) + nearest;
    is_inside = is_inside & equal(wanted, nearest);
  }
  const std::span sizes(x.shape());
  shape.insert(shape.end(), sizes.begin() + depth, sizes.end());
  return {reshape(x, {product(sizes.first(depth)), product(sizes.subspan(depth))}), flatten(numbers),
          flatten(is_inside), shape};
}

void run_gather_nd(Call& call) {
  const Rows data = rows_of(call.in(0), call.in(1), call.integer("batch_dims", 0));
  call.give(reshape(take(data.rows, data.numbers), data.picked_shape));
}

void run_scatter_nd(Call& call) {
  const Rows data = rows_of(call.in(0), call.in(1), 0);
  const Shape shape{data.numbers.size(), data.rows.shape(1)};
  const Tensor targets = unsqueeze(where(data.is_inside, data.numbers, -1), 1);
  const Tensor result = tensor::scatter(reduction_of(call), data.rows, broadcast_to(targets, shape),
                                        reshape(call.in(2), shape), 0, false);
  call.give(reshape(result, call.value(0).shape()));
}

Shape nonzero_places(const Tensor& x) {
  const Shape flags = Value(astype(x, DType::boolean)).integers();
  Shape places;
  for (std::int64_t place = 0; place < std::ssize(flags); ++place) {
    if (flags[place] != 0) places.push_back(place);
  }
  return places;
}

void run_non_zero(Call& call) {
  const Shape& shape = call.value(0).shape();
  const Shape places = nonzero_places(call.in(0));
  Shape coordinates;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t stride = product(std::span(shape).subspan(axis + 1));
    for (const std::int64_t place : places) coordinates.push_back(place / stride % shape[axis]);
  }
  call.give(Value::of_integers(coordinates, {std::ssize(shape), std::ssize(places)}));
}

void run_compress(Call& call) {
  const Tensor x = call.attribute("axis") ? call.in(0) : flatten(call.in(0));
  const Shape places = nonzero_places(call.in(1));
  const Value indices = Value::of_integers(places, {std::ssize(places)});
  const int axis = call.axis(0, x.rank());
  check_indices(indices, x.shape(axis));
  call.give(take(x, indices.on(call.device()), axis));
}

void run_one_hot(Call& call) {
  const std::int64_t depth = call.integer_input(1);
  const Tensor indices = from_start(astype(call.in(0), DType::i64), depth);
  const int axis = call.axis(-1, indices.rank() + 1);
  const Tensor is_hot =
      equal(unsqueeze(indices, axis), tensor::positions(depth, axis, indices.rank() + 1, call.device()));
  const std::vector<Tensor> values = split(call.in(2), {1, 1});
  call.give(where(is_hot, values[1], values[0]));
}

void run_top_k(Call& call) {
  call.ignore("sorted");
  const std::int64_t count = call.has(1) ? call.integer_input(1) : call.integer("k");
  const Sorted top = topk(call.in(0), count, call.axis(-1, call.value(0).rank()), call.flag("largest", true));
  call.give(top.values);
  call.give(astype(top.indices, DType::i64));
}

void run_reverse_sequence(Call& call) {
  const Tensor& x = call.in(0);
  const int time = to_axis(call.integer("time_axis", 0), x.rank());
  const Tensor lengths = along(call.in(1), to_axis(call.integer("batch_axis", 1), x.rank()), x.rank());
  const Tensor steps = tensor::positions_in(x, time);
  call.give(gather(x, broadcast_to(where(steps < lengths, lengths - 1 - steps, steps), x.shape()), time));
}

constexpr Operator indexing_table[] = {
    {"Compress", run_compress},
    {"Gather", run_gather},
    {"GatherElements", run_gather_elements},
    {"GatherND", run_gather_nd},
    {"NonZero", run_non_zero},
    {"OneHot", run_one_hot},
    {"ReverseSequence", run_reverse_sequence},
    {"Scatter", run_scatter_elements},
    {"ScatterElements", run_scatter_elements},
    {"ScatterND", run_scatter_nd},
    {"TopK", run_top_k},
};

} // namespace

std::span<const Operator> indexing_operators() { return indexing_table; }

} // namespace baregpu::onnx
