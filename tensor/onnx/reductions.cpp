// Reductions, softmax and losses.
#include "tensor/onnx/call.hpp"

#include <cmath>

namespace baregpu::onnx {
namespace {

Tensor total(const Tensor& x, const Axes& axes) { return sum(x, axes, true); }

/// `Reduce` keeps the axes.
template <Tensor (*Reduce)(const Tensor&, const Axes&)> void reduction(Call& call) {
  const Tensor x = call.wide(0);
  Axes axes = to_axes(call.list("axes", 1), x.rank());
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = tensor::all_axes(x);
  Tensor result = Reduce(x, axes);
  if (!call.flag("keepdims", true))
    result = tensor::drop_axes(result, tensor::normalize_axes("reduce", axes, x.rank()));
  const Value rounded = Value::rounded(result, call.value(0).dtype());
  call.give(Reduce == total ? Value::of_sum(rounded, x, axes) : rounded);
}

/// The extreme of nothing is the type's opposite extreme.
Tensor extreme_of_nothing(const Tensor& x, const Axes& axes, double infinity) {
  Shape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  if (x.dtype() == DType::boolean) return full(shape, infinity > 0, x.dtype(), x.device());
  return astype(full(shape, infinity, DType::f32, x.device()), x.dtype());
}

Tensor largest(const Tensor& x, const Axes& axes) {
  return x.size() == 0 ? extreme_of_nothing(x, axes, -INFINITY) : max(x, axes, true);
}
Tensor smallest(const Tensor& x, const Axes& axes) {
  return x.size() == 0 ? extreme_of_nothing(x, axes, INFINITY) : min(x, axes, true);
}
Tensor log_sum_exp(const Tensor& x, const Axes& axes) {
  return x.size() == 0 ? extreme_of_nothing(x, axes, -INFINITY) : logsumexp(x, axes, true);
}
Tensor average(const Tensor& x, const Axes& axes) { return mean(x, axes, true); }
Tensor multiplied(const Tensor& x, const Axes& axes) { return prod(x, axes, true); }
Tensor sum_of_squares(const Tensor& x, const Axes& axes) { return total(x * x, axes); }
Tensor l1_norm(const Tensor& x, const Axes& axes) { return total(abs(x), axes); }
Tensor l2_norm(const Tensor& x, const Axes& axes) { return sqrt(sum_of_squares(x, axes)); }

template <Tensor (*Find)(const Tensor&, int, bool)> void position(Call& call) {
  const Tensor& x = call.in(0);
  const int axis = call.axis(0, x.rank());
  const bool keeps = call.flag("keepdims", true);
  call.give(call.flag("select_last_index") ? (x.shape(axis) - 1) - Find(flip(x, {axis}), axis, keeps)
                                           : Find(x, axis, keeps));
}

template <Tensor (*Scan)(const Tensor&, int), int Neutral> void cumulative(Call& call) {
  const int axis = to_axis(call.integer_input(1), call.value(0).rank());
  const bool reverses = call.flag("reverse");
  Tensor x = reverses ? flip(call.in(0), {axis}) : call.in(0);
  if (call.flag("exclusive")) x = tensor::pad_axis(x, axis, 1, -1, Neutral);
  x = astype(Scan(x, axis), x.dtype());
  call.give(reverses ? flip(x, {axis}) : x);
}

Tensor hardmax(const Tensor& x, int axis) {
  return astype(equal(tensor::positions_in(x, axis), argmax(x, axis, true)), x.dtype());
}

Tensor precise_log_softmax(const Tensor& x, int axis) {
  if (x.size() == 0) return x;
  const Tensor shifted = x - max(x, {axis}, true);
  return shifted - log_of_sum(exp(shifted), {axis});
}

/// The standard defines it by steps that each have the input's type.
Tensor stepwise_softmax(const Tensor& x, int axis) {
  if (x.dtype() != DType::f16 || x.size() == 0) return softmax(tensor::widened(x), axis);
  const Tensor terms = tensor::widened(exp(x - max(x, {axis}, true)));
  const Tensor exact = total(terms, {axis});
  const Tensor rounded = tensor::widened(astype(exact, x.dtype()));
  return terms / where(isinf(rounded), exact, rounded);
}

void over_axis(Call& call, const Tensor& x, Tensor (*apply)(const Tensor&, int)) {
  if (call.opset() >= 13) return call.give_rounded(apply(x, call.axis(-1, x.rank())));
  // Older opsets take all the axes from this one on as one.
  const int axis = call.axis(1, x.rank());
  call.give_rounded(reshape(apply(flatten(x, axis), axis), x.shape()));
}

void run_lp_normalization(Call& call) {
  const Tensor x = tensor::widened(call.in(0));
  const Axes axes{call.axis(-1, x.rank())};
  const std::int64_t order = call.integer("p", 2);
  require(order == 1 || order == 2, "p to be 1 or 2");
  const Tensor norm = order == 1 ? l1_norm(x, axes) : l2_norm(x, axes);
  call.give(astype(where(equal(norm, 0), 0, x / norm), call.value(0).dtype()));
}

Tensor likelihood_loss(Call& call, const Tensor& log_probabilities) {
  const Tensor& labels = call.in(1);
  Tensor weights =
      call.has(2) ? take(call.in(2), labels) : ones(labels.shape(), log_probabilities.dtype(), call.device());
  Tensor losses = -squeeze(gather(log_probabilities, unsqueeze(labels, 1), 1), 1) * weights;
  if (call.attribute("ignore_index")) {
    const Tensor is_ignored = equal(labels, call.integer("ignore_index"));
    weights = where(is_ignored, 0, weights);
    losses = where(is_ignored, 0, losses);
  }
  const std::string kind = call.choice("reduction", {"mean", "sum", "none"});
  if (kind == "none") return losses;
  return kind == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

void run_cross_entropy(Call& call) {
  const Tensor log_probabilities = precise_log_softmax(call.wide(0), 1);
  call.give_rounded(likelihood_loss(call, log_probabilities));
  call.give_rounded(log_probabilities);
}

constexpr Operator reduction_table[] = {
    {"ArgMax", position<argmax>},
    {"ArgMin", position<argmin>},
    {"CumProd", cumulative<cumprod, 1>},
    {"CumSum", cumulative<cumsum, 0>},
    {"Hardmax", [](Call& call) { over_axis(call, call.wide(0), hardmax); }},
    {"LogSoftmax", [](Call& call) { over_axis(call, call.wide(0), precise_log_softmax); }},
    {"LpNormalization", run_lp_normalization},
    {"NegativeLogLikelihoodLoss", [](Call& call) { call.give(likelihood_loss(call, call.in(0))); }},
    {"ReduceL1", reduction<l1_norm>},
    {"ReduceL2", reduction<l2_norm>},
    {"ReduceLogSum", reduction<log_of_sum>},
    {"ReduceLogSumExp", reduction<log_sum_exp>},
    {"ReduceMax", reduction<largest>},
    {"ReduceMean", reduction<average>},
    {"ReduceMin", reduction<smallest>},
    {"ReduceProd", reduction<multiplied>},
    {"ReduceSum", reduction<total>},
    {"ReduceSumSquare", reduction<sum_of_squares>},
    {"Softmax", [](Call& call) { over_axis(call, call.in(0), stepwise_softmax); }},
    {"SoftmaxCrossEntropyLoss", run_cross_entropy},
};

} // namespace

std::span<const Operator> reduction_operators() { return reduction_table; }

} // namespace baregpu::onnx
