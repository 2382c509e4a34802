#pragma once

#include <baregpu/ops.hpp>

/// Layers, losses and optimisers. A layer is a plain struct of f32 tensors, which start as PyTorch's do; `key` is a
/// random key that the constructor splits.
namespace baregpu::nn {

/// Names tensors for value_and_grad, an optimiser or a Jit. They must stay where they are meanwhile.
using Variables = std::vector<Tensor*>;

/// The parameters of several layers, in order.
template <typename... Layers> Variables parameters_of(Layers&... layers) {
  Variables all;
  for (const Variables& some : {layers.parameters()...}) all.insert(all.end(), some.begin(), some.end());
  return all;
}

/// What the layers below share. Either may be undefined.
struct Weights {
  Tensor weight;
  Tensor bias;

  Variables parameters();
};

struct Linear : Weights {
  Linear(Tensor& key, std::int64_t inputs, std::int64_t outputs, bool with_bias = true);
  Tensor operator()(const Tensor& x) const;
};

struct Conv : Weights {
  Conv(Tensor& key, std::int64_t inputs, std::int64_t outputs, const Shape& kernel, ConvOptions conv_options = {},
       bool with_bias = true);
  Tensor operator()(const Tensor& x) const;

  ConvOptions options;
};

struct Embedding : Weights {
  Embedding(Tensor& key, std::int64_t count, std::int64_t width);
  Tensor operator()(const Tensor& indices) const;
};

struct LayerNorm : Weights {
  LayerNorm(std::int64_t width, const Device& device);
  Tensor operator()(const Tensor& x) const;

  double epsilon = 1e-5;
};

struct RmsNorm : Weights {
  RmsNorm(std::int64_t width, const Device& device);
  Tensor operator()(const Tensor& x) const;

  double epsilon = 1e-5;
};

struct GroupNorm : Weights {
  GroupNorm(std::int64_t group_count, std::int64_t channels, const Device& device);
  Tensor operator()(const Tensor& x) const;

  std::int64_t groups;
  double epsilon = 1e-5;
};

struct BatchNorm : Weights {
  BatchNorm(std::int64_t channels, const Device& device);
  /// In training it uses the batch's statistics, and moves the running ones towards them.
  Tensor operator()(const Tensor& x, bool training);
  /// The running statistics, for a Jit.
  Variables state() { return {&running_mean, &running_variance}; }

  Tensor running_mean;
  Tensor running_variance;
  double momentum = 0.1;
  double epsilon = 1e-5;
};

// Each loss is a mean.
Tensor mse_loss(const Tensor& prediction, const Tensor& target);
Tensor l1_loss(const Tensor& prediction, const Tensor& target);
/// Classes lie along the last axis of `logits`, and `labels` are their indices.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target);

/// Steps are lazy: eval(), or a Jit that was given state(), computes them.
class Optimizer {
public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Takes a gradient for each parameter.
  void step(const std::vector<Tensor>& gradients);
  /// A Jit follows the change.
  void set_learning_rate(double rate);
  /// The parameters, and all that the optimiser keeps.
  Variables state();
  void eval();

protected:
  Optimizer(Variables parameters, double learning_rate, std::size_t moments_each);
  /// The new value of a parameter. Its tensors have been widened to f32 at least.
  virtual Tensor update(const Tensor& parameter, const Tensor& gradient, const Tensor& rate, const Tensor& steps,
                        std::span<Tensor> moments) const = 0;

private:
  Variables parameters_;
  std::vector<Tensor> moments_;
  Tensor rate_;
  Tensor steps_;
};

struct SgdOptions {
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class Sgd final : public Optimizer {
public:
  Sgd(Variables parameters, double learning_rate, const SgdOptions& options = {});

private:
  Tensor update(const Tensor& parameter, const Tensor& gradient, const Tensor& rate, const Tensor& steps,
                std::span<Tensor> moments) const override;

  SgdOptions options_;
};

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
};

class AdamW final : public Optimizer {
public:
  AdamW(Variables parameters, double learning_rate, const AdamWOptions& options = {});

private:
  Tensor update(const Tensor& parameter, const Tensor& gradient, const Tensor& rate, const Tensor& steps,
                std::span<Tensor> moments) const override;

  AdamWOptions options_;
};

} // namespace baregpu::nn
