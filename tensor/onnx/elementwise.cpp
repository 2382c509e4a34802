// Arithmetic, activations, casts and quantisation.
#include "tensor/onnx/call.hpp"

#include <cmath>

namespace baregpu::onnx {
namespace {

using tensor::Op;
using tensor::widened;

template <Tensor (*Apply)(const Tensor&)> void unary(Call& call) { call.give_rounded(Apply(call.wide(0))); }
template <Tensor (*Apply)(TensorOrScalar, TensorOrScalar)> void binary(Call& call) {
  call.give(Apply(call.in(0), call.in(1)));
}

template <Tensor (*Apply)(Call&, const Tensor&)> void activation(Call& call) {
  call.give_rounded(Apply(call, call.wide(0)));
}

template <Tensor (*Combine)(TensorOrScalar, TensorOrScalar)> Tensor combined(Call& call) {
  Tensor result = call.in(0);
  for (int input = 1; input < call.input_count(); ++input) result = Combine(result, call.in(input));
  return result;
}

/// With the meaning that the operation has in a kernel: it wraps, and division by 0 gives 0.
std::int64_t apply_on_host(Op op, std::int64_t a, std::int64_t b) {
  const auto left = static_cast<std::uint64_t>(a);
  const auto right = static_cast<std::uint64_t>(b);
  if (op == Op::add) return static_cast<std::int64_t>(left + right);
  if (op == Op::subtract) return static_cast<std::int64_t>(left - right);
  if (op == Op::multiply || b == 0 || b == -1) return static_cast<std::int64_t>(left * right);
  return a / b;
}

void arithmetic(Call& call, Op op) {
  const Value& a = call.value(0);
  const Value& b = call.value(1);
  require(a.dtype() == b.dtype(), "operands of one type");
  const std::optional<Shape> shape = tensor::broadcast_shapes(a.shape(), b.shape());
  if (shape && is_shape_like(a) && is_shape_like(b)) {
    const Shape left = a.integers();
    const Shape right = b.integers();
    Shape result(product(*shape));
    for (std::size_t index = 0; index < result.size(); ++index)
      result[index] = apply_on_host(op, left[index % left.size()], right[index % right.size()]);
    return call.give(Value::of_integers(result, *shape));
  }
  const auto [left, right] = tensor::unify("arithmetic", call.wide(0), call.wide(1));
  call.give_rounded(tensor::elementwise(op, {left, right}));
}

void run_pow(Call& call) {
  const Tensor& base = call.in(0);
  const Value& exponent = call.value(1);
  const bool is_number = exponent.is_on_host() && exponent.size() == 1 && exponent.rank() <= base.rank();
  call.give(astype(is_number ? pow(base, call.real_input(1)) : pow(base, call.in(1)), base.dtype()));
}

void run_mod(Call& call) {
  call.give(call.flag("fmod") ? fmod(call.in(0), call.in(1)) : remainder(call.in(0), call.in(1)));
}

void run_bit_shift(Call& call) {
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  call.give(is_left ? shift_left(call.in(0), call.in(1)) : shift_right(call.in(0), call.in(1)));
}

void run_is_inf(Call& call) {
  const Tensor x = widened(call.in(0));
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  call.give(isinf(x) & (((x < 0) & negative) | ((x > 0) & positive)));
}

void run_clip(Call& call) {
  Tensor x = call.in(0);
  if (call.attribute("min")) x = maximum(x, call.real("min", 0));
  if (call.has(1)) x = maximum(x, call.in(1));
  if (call.attribute("max")) x = minimum(x, call.real("max", 0));
  if (call.has(2)) x = minimum(x, call.in(2));
  call.give(x);
}

void run_dropout(Call& call) {
  call.ignore("seed");
  call.ignore("ratio");
  const double ratio = call.has(1) ? call.real_input(1) : 0.5;
  if (call.has(2) && call.integer_input(2) != 0 && ratio != 0)
    fail(ErrorKind::unsupported, "training mode is not supported");
  call.give(call.value(0));
  call.give(ones(call.value(0).shape(), call.opset() < 10 ? call.value(0).dtype() : DType::boolean, call.device()));
}

Tensor hard_sigmoid(const Tensor& x, double alpha, double beta) { return clamp((x * alpha) + beta, 0, 1); }

Tensor celu(Call& call, const Tensor& x) {
  const double alpha = call.real("alpha", 1);
  return maximum(x, 0) + minimum(alpha * expm1(x / alpha), 0);
}
Tensor elu(Call& call, const Tensor& x) { return where(x < 0, call.real("alpha", 1) * expm1(x), x); }
Tensor selu(Call& call, const Tensor& x) {
  const Tensor negative = call.real("alpha", 1.67326319217681884765625) * expm1(x);
  return call.real("gamma", 1.05070102214813232421875) * where(x > 0, x, negative);
}
Tensor any_gelu(Call& call, const Tensor& x) {
  return call.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(x) : gelu(x);
}
Tensor any_hard_sigmoid(Call& call, const Tensor& x) {
  return hard_sigmoid(x, call.real("alpha", 0.2), call.real("beta", 0.5));
}
Tensor hard_swish(Call& /*call*/, const Tensor& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }
Tensor leaky_relu(Call& call, const Tensor& x) { return where(x < 0, x * call.real("alpha", 0.01), x); }
Tensor mish(Call& /*call*/, const Tensor& x) { return x * tanh(softplus(x)); }
Tensor softsign(Call& /*call*/, const Tensor& x) { return x / (1 + abs(x)); }
Tensor swish(Call& call, const Tensor& x) { return x * sigmoid(x * call.real("alpha", 1)); }
Tensor thresholded_relu(Call& call, const Tensor& x) { return where(x > call.real("alpha", 1), x, 0); }
Tensor shrink(Call& call, const Tensor& x) {
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return where(x < -limit, x + bias, where(x > limit, x - bias, 0));
}
Tensor prelu(Call& call, const Tensor& x) {
  if (call.opset() < 7) fail(ErrorKind::unsupported, "opsets before 7 are not supported");
  return where(x < 0, x * call.in(1), x);
}

bool is_fp8(DType dtype) { return dtype == DType::f8e4m3 || dtype == DType::f8e5m2; }

Tensor to_fp8(const Tensor& x, DType dtype, bool saturate) {
  const double largest = dtype == DType::f8e4m3 ? 448 : 57344;
  return astype(saturate ? clamp(widened(tensor::as_float(x)), -largest, largest) : x, dtype);
}

void cast(Call& call, DType dtype) {
  const bool saturate = call.flag("saturate", true);
  call.ignore("round_mode"); // It is for float8e8m0 only.
  // Even to its own type, a cast rounds a float that was kept wide.
  if (call.value(0).dtype() == dtype) return call.give(call.value(0).without_extra_bits());
  call.give(is_fp8(dtype) ? to_fp8(call.in(0), dtype, saturate) : astype(call.in(0), dtype));
}

/// A scale or zero point in f32, spread over x: one in all, one for each entry of an axis, or one for each block.
Tensor quantisation_parameter(Call& call, int input, const Tensor& x) {
  call.ignore("axis");
  const std::int64_t block = call.integer("block_size", 0);
  const Tensor parameter = astype(call.in(input), DType::f32);
  if (parameter.size() == 1) return reshape(parameter, {});
  const int axis = call.axis(1, x.rank());
  if (block <= 0) return along(parameter, axis, x.rank());
  return take(parameter, floor_divide(arange(x.shape(axis), DType::i64, x.device()), block), axis);
}

Tensor saturated(const Tensor& x, DType dtype) {
  // A cast from a float to an integer saturates.
  return astype(round(x), dtype);
}

void run_quantize(Call& call) {
  const Tensor x = astype(call.in(0), DType::f32);
  const std::int64_t declared = call.integer("output_dtype", 0);
  const DType dtype = declared != 0 ? require_dtype(declared) : call.has(2) ? call.value(2).dtype() : DType::u8;
  const bool saturate = call.flag("saturate", true);
  // The quotient has the precision of the scale.
  const DType precision = is_float(call.value(1).dtype()) ? call.value(1).dtype() : DType::f32;
  Tensor scaled = widened(astype(x / quantisation_parameter(call, 1, x), precision));
  if (!is_fp8(dtype)) scaled = round(scaled);
  if (call.has(2)) scaled = scaled + quantisation_parameter(call, 2, x);
  call.give(is_fp8(dtype) ? to_fp8(scaled, dtype, saturate) : saturated(scaled, dtype));
}

void run_dequantize(Call& call) {
  Tensor x = astype(call.in(0), DType::f32);
  if (call.has(2)) x = x - quantisation_parameter(call, 2, x);
  const std::int64_t declared = call.integer("output_dtype", 0);
  const DType dtype = declared != 0 ? require_dtype(declared) : call.value(1).dtype();
  call.give(astype(x * quantisation_parameter(call, 1, x), dtype));
}

void run_dynamic_quantize(Call& call) {
  const Tensor& x = call.in(0);
  const Tensor low = minimum(min(x), 0);
  const Tensor range = maximum(max(x), 0) - low;
  const Tensor scale = where(equal(range, 0), 1, range / 255);
  const Tensor zero_point = saturated(-low / scale, DType::u8);
  call.give(saturated(round(x / scale) + zero_point, DType::u8));
  call.give(scale);
  call.give(zero_point);
}

constexpr Operator elementwise_table[] = {
    {"Abs", unary<abs>},
    {"Acos", unary<acos>},
    {"Acosh", unary<acosh>},
    {"Add", [](Call& call) { arithmetic(call, Op::add); }},
    {"And", binary<operator&>},
    {"Asin", unary<asin>},
    {"Asinh", unary<asinh>},
    {"Atan", unary<atan>},
    {"Atanh", unary<atanh>},
    {"BitShift", run_bit_shift},
    {"BitwiseAnd", binary<operator&>},
    {"BitwiseNot", [](Call& call) { call.give(~call.in(0)); }},
    {"BitwiseOr", binary<operator| >},
    {"BitwiseXor", binary<operator^ >},
    {"Cast", [](Call& call) { cast(call, require_dtype(call.integer("to"))); }},
    {"CastLike", [](Call& call) { cast(call, call.value(1).dtype()); }},
    {"Ceil", unary<ceil>},
    {"Celu", activation<celu>},
    {"Clip", run_clip},
    {"Cos", unary<cos>},
    {"Cosh", unary<cosh>},
    {"DequantizeLinear", run_dequantize},
    {"Div", [](Call& call) { arithmetic(call, Op::divide); }},
    {"Dropout", run_dropout},
    {"DynamicQuantizeLinear", run_dynamic_quantize},
    {"Elu", activation<elu>},
    {"Equal", binary<equal>},
    {"Erf", unary<erf>},
    {"Exp", unary<exp>},
    {"Expm1", unary<expm1>},
    {"Floor", unary<floor>},
    {"Gelu", activation<any_gelu>},
    {"Greater", [](Call& call) { call.give(call.in(0) > call.in(1)); }},
    {"GreaterOrEqual", [](Call& call) { call.give(call.in(0) >= call.in(1)); }},
    {"HardSigmoid", activation<any_hard_sigmoid>},
    {"HardSwish", activation<hard_swish>},
    {"IsInf", run_is_inf},
    {"IsNaN", [](Call& call) { call.give(isnan(call.in(0))); }},
    {"LeakyRelu", activation<leaky_relu>},
    {"Less", [](Call& call) { call.give(call.in(0) < call.in(1)); }},
    {"LessOrEqual", [](Call& call) { call.give(call.in(0) <= call.in(1)); }},
    {"Log", [](Call& call) { call.give_rounded(call.value(0).logarithm(call.device())); }},
    {"Log1p", unary<log1p>},
    {"Max", [](Call& call) { call.give(combined<maximum>(call)); }},
    {"Mean", [](Call& call) { call.give(combined<operator+ >(call) / call.input_count()); }},
    {"Min", [](Call& call) { call.give(combined<minimum>(call)); }},
    {"Mish", activation<mish>},
    {"Mod", run_mod},
    {"Mul", [](Call& call) { arithmetic(call, Op::multiply); }},
    {"Neg", [](Call& call) { call.give(-call.in(0)); }},
    {"Not", [](Call& call) { call.give(~call.in(0)); }},
    {"Or", binary<operator| >},
    {"PRelu", activation<prelu>},
    {"Pow", run_pow},
    {"QuantizeLinear", run_quantize},
    {"Reciprocal", [](Call& call) { call.give(1 / call.in(0)); }},
    {"Relu", unary<relu>},
    {"Round", unary<round>},
    {"Selu", activation<selu>},
    {"Shrink", activation<shrink>},
    {"Sigmoid", unary<sigmoid>},
    {"Sign", unary<sign>},
    {"Sin", unary<sin>},
    {"Sinh", unary<sinh>},
    {"Softplus", unary<softplus>},
    {"Softsign", activation<softsign>},
    {"Sqrt", unary<sqrt>},
    {"Sub", [](Call& call) { arithmetic(call, Op::subtract); }},
    {"Sum", [](Call& call) { call.give(combined<operator+ >(call)); }},
    {"Swish", activation<swish>},
    {"Tan", unary<tan>},
    {"Tanh", unary<tanh>},
    {"ThresholdedRelu", activation<thresholded_relu>},
    {"Where", [](Call& call) { call.give(where(call.in(0), call.in(1), call.in(2))); }},
    {"Xor", binary<operator^ >},
};

} // namespace

std::span<const Operator> elementwise_operators() { return elementwise_table; }

} // namespace baregpu::onnx
