#include "base/fail.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/autograd.hpp>
#include <baregpu/nn.hpp>

#include <cmath>

namespace baregpu::nn {
namespace {

/// In memory, so that kernels read it and need not be compiled for its value.
Tensor number(double value, const Device& device) {
  return Tensor::from(std::vector{static_cast<float>(value)}, {}, device);
}

} // namespace

Optimizer::Optimizer(Variables parameters, double learning_rate, std::size_t moments_each)
    : parameters_(std::move(parameters)) {
  if (parameters_.empty()) fail(ErrorKind::usage, "an optimiser needs a parameter");
  for (const Tensor* parameter : parameters_) {
    for (std::size_t index = 0; index < moments_each; ++index)
      moments_.push_back(contiguous(tensor::constant_like(tensor::widened(*parameter), 0)));
  }
  set_learning_rate(learning_rate);
  steps_ = Tensor::from(std::vector{0}, {}, rate_.device());
  eval();
}

void Optimizer::set_learning_rate(double rate) { rate_ = number(rate, parameters_[0]->device()); }

void Optimizer::step(const std::vector<Tensor>& gradients) {
  if (gradients.size() != parameters_.size())
    fail(ErrorKind::usage, "step: {} gradients are given for {} parameters", gradients.size(), parameters_.size());
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (gradients[index].shape() != parameters_[index]->shape() ||
        gradients[index].device() != parameters_[index]->device()) {
      tensor::fail_operands("step", "a gradient differs from its parameter", gradients[index], *parameters_[index]);
    }
  }
  steps_ = steps_ + 1;
  const std::size_t each = moments_.size() / parameters_.size();
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    Tensor& parameter = *parameters_[index];
    const Device& device = parameter.device();
    const Tensor updated =
        update(tensor::widened(parameter), tensor::widened(stop_gradient(gradients[index])), to_device(rate_, device),
               to_device(steps_, device), std::span(moments_).subspan(index * each, each));
    parameter = astype(updated, parameter.dtype());
  }
}

Variables Optimizer::state() {
  Variables all = parameters_;
  for (Tensor& moment : moments_) all.push_back(&moment);
  all.insert(all.end(), {&rate_, &steps_});
  return all;
}

void Optimizer::eval() {
  std::vector<Tensor> tensors;
  for (const Tensor* variable : state()) tensors.push_back(*variable);
  baregpu::eval(tensors);
}

Sgd::Sgd(Variables parameters, double learning_rate, const SgdOptions& options)
    : Optimizer(std::move(parameters), learning_rate, options.momentum != 0 ? 1 : 0), options_(options) {}

Tensor Sgd::update(const Tensor& parameter, const Tensor& gradient, const Tensor& rate, const Tensor& /*steps*/,
                   std::span<Tensor> moments) const {
  Tensor direction = options_.weight_decay != 0 ? gradient + (options_.weight_decay * parameter) : gradient;
  if (!moments.empty()) {
    moments[0] = (options_.momentum * moments[0]) + direction;
    direction = options_.nesterov ? direction + (options_.momentum * moments[0]) : moments[0];
  }
  return parameter - (rate * direction);
}

AdamW::AdamW(Variables parameters, double learning_rate, const AdamWOptions& options)
    : Optimizer(std::move(parameters), learning_rate, 2), options_(options) {}

Tensor AdamW::update(const Tensor& parameter, const Tensor& gradient, const Tensor& rate, const Tensor& steps,
                     std::span<Tensor> moments) const {
  // The averages start at zero, and are too small by 1 - beta^steps.
  const auto average = [&](Tensor& moment, double beta, const Tensor& sample) {
    moment = (beta * moment) + ((1 - beta) * sample);
    return moment * contiguous(-1 / expm1(astype(steps, moment.dtype()) * std::log(beta)));
  };
  const Tensor first = average(moments[0], options_.beta1, gradient);
  const Tensor second = average(moments[1], options_.beta2, gradient * gradient);
  return parameter - (rate * ((options_.weight_decay * parameter) + (first / (sqrt(second) + options_.epsilon))));
}

} // namespace baregpu::nn
