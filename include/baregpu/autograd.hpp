#pragma once

#include <baregpu/tensor.hpp>

#include <functional>

/// Reverse-mode gradients. They are tensors like any other, so these calls nest for higher orders, and run under a Jit.
namespace baregpu {

struct ValueAndGradients {
  Tensor value;
  /// One for each input, of its shape and type.
  std::vector<Tensor> gradients;
};

using Differentiable = std::function<Tensor(std::span<const Tensor> inputs)>;

/// The function gives one element, and its inputs are floats.
ValueAndGradients value_and_grad(const Differentiable& function, const std::vector<Tensor>& inputs);
/// With respect to variables that the function reads, such as a model's weights.
ValueAndGradients value_and_grad(const std::function<Tensor()>& function, const std::vector<Tensor*>& variables);
/// The gradients of sum(function(inputs) * cotangent).
ValueAndGradients vjp(const Differentiable& function, const std::vector<Tensor>& inputs, const Tensor& cotangent);
/// The gradient of a function of one tensor, as a function.
std::function<Tensor(const Tensor&)> grad(std::function<Tensor(const Tensor&)> function);

/// The same values, through which no gradient flows.
Tensor stop_gradient(const Tensor& x);

/// Gives a gradient for each input; an undefined tensor stands for zeros.
using GradientRule =
    std::function<std::vector<Tensor>(const Tensor& cotangent, std::span<const Tensor> inputs, const Tensor& result)>;

/// `result`, with the rule in place of the gradient of however it was computed from `inputs`.
Tensor custom_gradient(const Tensor& result, std::vector<Tensor> inputs, GradientRule rule);

} // namespace baregpu
