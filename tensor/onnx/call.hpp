#pragma once

#include "base/fail.hpp"
#include "tensor/axes.hpp"
#include "tensor/onnx/weights.hpp"

#include <baregpu/ops.hpp>

namespace baregpu::onnx {

/// One node as its operator sees it. It notes what was asked for, so that an input or attribute that the operator
/// does not know is refused rather than ignored.
class Call {
public:
  Call(const Node& node, std::vector<Value> inputs, std::vector<Attribute> attributes, std::int64_t opset,
       const Weights& weights);

  std::int64_t opset() const { return opset_; }
  const Device& device() const { return weights_.device(); }
  Value constant(const Constant& constant) const { return weights_.value_of(constant); }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has(int input) const { return input < input_count() && inputs_[input].defined(); }
  const Value& value(int input);
  const Tensor& in(int input) { return value(input).on(device()); }
  Tensor wide(int input) { return value(input).wide(device()); }
  /// The only element of an input.
  double real_input(int input);
  std::int64_t integer_input(int input);

  /// Null if it is absent.
  const Attribute* attribute(std::string_view name);
  /// An attribute with no default is required.
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> absent = {});
  bool flag(std::string_view name, bool absent = false) { return integer(name, absent) != 0; }
  double real(std::string_view name, double absent);
  std::string text(std::string_view name, std::string_view absent);
  /// A text that must be one of `choices`, of which the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  Shape integers(std::string_view name, const Shape& absent = {});
  /// A list that was an attribute in older opsets and is an input in newer ones.
  Shape list(std::string_view name, int input);
  /// The attribute "axis", counted from the start.
  int axis(std::optional<std::int64_t> absent, int rank);
  /// Accepts an attribute that makes no difference to the result.
  void ignore(std::string_view name) { attribute(name); }

  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants(int output) const { return output < output_count() && !node_.outputs[output].empty(); }
  /// Sets the next output.
  void give(Value output);
  /// Sets it to a result that was computed from wide() inputs, in the type of input 0.
  void give_rounded(const Tensor& wide) { give(Value::rounded(wide, value(0).dtype())); }
  /// The outputs, if everything was understood.
  std::vector<Value> finish();

private:
  const Node& node_;
  std::vector<Value> inputs_;
  std::vector<Attribute> attributes_;
  std::int64_t opset_;
  const Weights& weights_;
  std::vector<bool> used_inputs_;
  std::vector<bool> used_attributes_;
  std::vector<Value> outputs_;
};

struct Operator {
  std::string_view name;
  void (*run)(Call&);
};

std::span<const Operator> elementwise_operators();
std::span<const Operator> movement_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> image_operators();

/// ErrorKind::bad_input, saying what was expected.
void require(bool condition, std::string_view expectation);
/// These count from the start, and keep the order.
int to_axis(std::int64_t axis, int rank);
Axes to_axes(const Shape& axes, int rank);
/// From `first` up to the rank.
Axes axes_from(int first, int rank);
/// Turns a vector into a tensor of that rank, in which it runs along `axis`.
Tensor along(const Tensor& vector, int axis, int rank);
/// Whether these are a few sizes or indices on the host, on which arithmetic is done at once.
bool is_shape_like(const Value& value);

} // namespace baregpu::onnx
