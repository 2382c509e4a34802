#include "tensor/onnx/call.hpp"

#include <algorithm>

namespace baregpu::onnx {
namespace {

template <typename T> const T& only(const std::vector<T>& values, std::string_view name, std::string_view kind) {
  if (values.size() != 1) fail(ErrorKind::bad_input, "the attribute {} is not one {}", name, kind);
  return values[0];
}

} // namespace

Call::Call(const Node& node, std::vector<Value> inputs, std::vector<Attribute> attributes, std::int64_t opset,
           const Weights& weights)
    : node_(node), inputs_(std::move(inputs)), attributes_(std::move(attributes)), opset_(opset), weights_(weights),
      used_inputs_(inputs_.size()), used_attributes_(attributes_.size()) {}

const Value& Call::value(int input) {
  if (!has(input)) fail(ErrorKind::bad_input, "input {} is missing", input);
  used_inputs_[input] = true;
  return inputs_[input];
}

double Call::real_input(int input) {
  if (value(input).size() != 1) fail(ErrorKind::bad_input, "input {} is not one number", input);
  return value(input).reals()[0];
}

std::int64_t Call::integer_input(int input) {
  if (value(input).size() != 1) fail(ErrorKind::bad_input, "input {} is not one number", input);
  return value(input).integers()[0];
}

const Attribute* Call::attribute(std::string_view name) {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found == attributes_.end()) return nullptr;
  used_attributes_[found - attributes_.begin()] = true;
  return &*found;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> absent) {
  if (const Attribute* found = attribute(name)) return only(found->integers, name, "integer");
  if (!absent) fail(ErrorKind::bad_input, "the attribute {} is missing", name);
  return *absent;
}

double Call::real(std::string_view name, double absent) {
  const Attribute* found = attribute(name);
  return found ? only(found->reals, name, "float") : absent;
}

std::string Call::text(std::string_view name, std::string_view absent) {
  const Attribute* found = attribute(name);
  return found ? only(found->texts, name, "string") : std::string(absent);
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string chosen = text(name, *choices.begin());
  if (std::ranges::count(choices, chosen) == 0) fail(ErrorKind::unsupported, "{} = {} is not supported", name, chosen);
  return chosen;
}

Shape Call::integers(std::string_view name, const Shape& absent) {
  const Attribute* found = attribute(name);
  return found ? found->integers : absent;
}

Shape Call::list(std::string_view name, int input) { return has(input) ? value(input).integers() : integers(name); }

int Call::axis(std::optional<std::int64_t> absent, int rank) { return to_axis(integer("axis", absent), rank); }

void Call::give(Value output) {
  if (output.rank() > max_rank) fail(ErrorKind::bad_input, "the result is past the limit of {} axes", max_rank);
  outputs_.push_back(std::move(output));
}

std::vector<Value> Call::finish() {
  for (std::size_t index = 0; index < attributes_.size(); ++index) {
    if (!used_attributes_[index])
      fail(ErrorKind::unsupported, "the attribute {} is not supported", attributes_[index].name);
  }
  for (int input = 0; input < input_count(); ++input) {
    if (has(input) && !used_inputs_[input]) fail(ErrorKind::unsupported, "input {} is not supported", input);
  }
  return std::move(outputs_);
}

void require(bool condition, std::string_view expectation) {
  if (!condition) fail(ErrorKind::bad_input, "expected {}", expectation);
}

int to_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorKind::bad_input, "there is no axis {} among {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes to_axes(const Shape& axes, int rank) {
  Axes result;
  for (const std::int64_t axis : axes) {
    require(std::ranges::count(result, to_axis(axis, rank)) == 0, "no axis to be repeated");
    result.push_back(to_axis(axis, rank));
  }
  return result;
}

Axes axes_from(int first, int rank) {
  Axes axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Tensor along(const Tensor& vector, int axis, int rank) {
  return reshape(vector, tensor::with_size(Shape(rank, 1), to_axis(axis, rank), vector.size()));
}

bool is_shape_like(const Value& value) {
  return value.is_on_host() && value.dtype() == DType::i64 && value.rank() <= 1 && value.size() <= max_rank;
}

} // namespace baregpu::onnx
