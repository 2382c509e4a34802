#include "base/fail.hpp"
#include "tensor/axes.hpp"

#include <baregpu/autograd.hpp>
#include <baregpu/nn.hpp>
#include <baregpu/random.hpp>

#include <cmath>

namespace baregpu::nn {
namespace {

Tensor stored(const Tensor& x) {
  Tensor result = contiguous(x);
  eval(result);
  return result;
}

/// Uniform within 1 / sqrt(the inputs to each output).
Weights random_weights(Tensor& key, const Shape& shape, bool with_bias) {
  const std::int64_t fan_in = zeros({shape.begin() + 1, shape.end()}, DType::f32, key.device()).size();
  const double bound = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(fan_in, 1)));
  const auto draw = [&](const Shape& sizes) {
    return stored((rng::uniform(rng::split(key), sizes) * (2 * bound)) - bound);
  };
  const Tensor weight = draw(shape);
  return {weight, with_bias ? draw({shape[0]}) : Tensor()};
}

Weights neutral_weights(std::int64_t width, const Device& device) {
  return {stored(ones({width}, DType::f32, device)), stored(zeros({width}, DType::f32, device))};
}

/// A vector, along one axis of x.
Tensor along(const Tensor& vector, const Tensor& x, int axis) {
  return reshape(vector,
                 tensor::with_size(Shape(x.rank(), 1), tensor::normalize_axis("layer", axis, x.rank()), vector.size()));
}

Tensor plus_bias(const Tensor& x, const Tensor& bias, int axis) {
  return bias.defined() ? x + along(bias, x, axis) : x;
}

Tensor affine(const Tensor& x, const Weights& weights, int axis) {
  return plus_bias(weights.weight.defined() ? x * along(weights.weight, x, axis) : x, weights.bias, axis);
}

Tensor difference(std::string_view name, const Tensor& prediction, const Tensor& target) {
  // Broadcasting [n, 1] against [n] is a common mistake, and would give a wrong loss with no sign of it.
  if (prediction.shape() != target.shape()) tensor::fail_operands(name, "the shapes differ", prediction, target);
  return prediction - target;
}

} // namespace

Variables Weights::parameters() {
  Variables found;
  for (Tensor* tensor : {&weight, &bias}) {
    if (tensor->defined()) found.push_back(tensor);
  }
  return found;
}

Linear::Linear(Tensor& key, std::int64_t inputs, std::int64_t outputs, bool with_bias)
    : Weights(random_weights(key, {outputs, inputs}, with_bias)) {}
Tensor Linear::operator()(const Tensor& x) const { return plus_bias(matmul(x, transpose(weight)), bias, -1); }

Conv::Conv(Tensor& key, std::int64_t inputs, std::int64_t outputs, const Shape& kernel, ConvOptions conv_options,
           bool with_bias)
    : options(std::move(conv_options)) {
  if (options.groups < 1 || inputs % options.groups != 0)
    fail(ErrorKind::usage, "Conv: {} channels do not form {} groups", inputs, options.groups);
  Shape shape{outputs, inputs / options.groups};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  Weights::operator=(random_weights(key, shape, with_bias));
}
Tensor Conv::operator()(const Tensor& x) const { return plus_bias(conv(x, weight, options), bias, 1); }

Embedding::Embedding(Tensor& key, std::int64_t count, std::int64_t width)
    : Weights{stored(rng::normal(rng::split(key), {count, width}))} {}
Tensor Embedding::operator()(const Tensor& indices) const { return take(weight, indices); }

LayerNorm::LayerNorm(std::int64_t width, const Device& device) : Weights(neutral_weights(width, device)) {}
Tensor LayerNorm::operator()(const Tensor& x) const { return affine(layer_norm(x, {-1}, epsilon), *this, -1); }

RmsNorm::RmsNorm(std::int64_t width, const Device& device) : Weights{stored(ones({width}, DType::f32, device))} {}
Tensor RmsNorm::operator()(const Tensor& x) const { return affine(rms_norm(x, {-1}, epsilon), *this, -1); }

GroupNorm::GroupNorm(std::int64_t group_count, std::int64_t channels, const Device& device)
    : Weights(neutral_weights(channels, device)), groups(group_count) {}
Tensor GroupNorm::operator()(const Tensor& x) const { return affine(group_norm(x, groups, epsilon), *this, 1); }

BatchNorm::BatchNorm(std::int64_t channels, const Device& device)
    : Weights(neutral_weights(channels, device)), running_mean(stored(zeros({channels}, DType::f32, device))),
      running_variance(stored(ones({channels}, DType::f32, device))) {}

Tensor BatchNorm::operator()(const Tensor& x, bool training) {
  if (x.rank() < 2 || x.shape(1) != running_mean.size())
    tensor::fail_operands("BatchNorm", "the channels differ", x, running_mean);
  Tensor centre = running_mean;
  Tensor spread = running_variance;
  if (training) {
    Axes axes = tensor::all_axes(x);
    axes.erase(axes.begin() + 1);
    centre = mean(x, axes);
    spread = variance(x, axes);
    const auto count = static_cast<double>(x.size()) / static_cast<double>(x.shape(1));
    running_mean = stop_gradient(((1 - momentum) * running_mean) + (momentum * centre));
    running_variance =
        stop_gradient(((1 - momentum) * running_variance) + (momentum * count / std::max(count - 1, 1.0) * spread));
  }
  return affine((x - along(centre, x, 1)) * along(rsqrt(spread + epsilon), x, 1), *this, 1);
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target) {
  return mean(pow(difference("mse_loss", prediction, target), 2));
}
Tensor l1_loss(const Tensor& prediction, const Tensor& target) {
  return mean(abs(difference("l1_loss", prediction, target)));
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  if (logits.rank() == 0 || labels.shape() != Shape(logits.shape().begin(), logits.shape().end() - 1)) {
    tensor::fail_operands("cross_entropy", "there is not one label for each row", logits, labels);
  }
  return -mean(sum(where(one_hot(labels, logits.shape(-1), DType::boolean), log_softmax(logits), 0), {-1}));
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target) {
  if (logits.shape() != target.shape())
    tensor::fail_operands("binary_cross_entropy_with_logits", "the shapes differ", logits, target);
  return mean(softplus(logits) - (logits * target));
}

} // namespace baregpu::nn
