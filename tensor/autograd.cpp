#include "base/fail.hpp"
#include "base/pinned.hpp"
#include "tensor/gradient_rules.hpp"

#include <baregpu/autograd.hpp>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace baregpu {
namespace {

using tensor::describe;
using tensor::is_tracked;
using tensor::origin_of;

struct CustomRule final : tensor::GradientRecord {
  explicit CustomRule(GradientRule given) : rule(std::move(given)) {}
  GradientRule rule;
};

/// What a tensor's gradient flows to.
std::span<const Tensor> inputs_of(const tensor::Origin& origin) {
  return origin.sources.subspan(origin.record != nullptr ? 1 : 0);
}

bool is_like(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() && a.device() == b.device();
}

/// One backward pass, over the tensors that lie between the inputs and the output.
class Backward {
public:
  Backward(std::span<const Tensor> inputs, const Tensor& output, const Tensor& cotangent) {
    for (const Tensor& input : inputs) gradients_.emplace(origin_of(input).identity, Tensor());
    if (is_tracked(output)) find_order(output);
    accumulate(output, cotangent);
    for (; !order_.empty(); order_.pop_back()) pass_on(*order_.back());
  }

  Tensor gradient_of(const Tensor& input) {
    const Tensor& gradient = *slot_of(input);
    return gradient.defined() ? gradient : tensor::constant_like(input, 0);
  }

private:
  /// Null unless the tensor depends on an input.
  Tensor* slot_of(const Tensor& x) {
    const auto found = is_tracked(x) ? gradients_.find(origin_of(x).identity) : gradients_.end();
    return found == gradients_.end() ? nullptr : &found->second;
  }

  /// Not recursive, since a graph may be of any depth.
  void find_order(const Tensor& output) {
    std::unordered_set<const void*> seen;
    std::vector<std::pair<const Tensor*, std::size_t>> path;
    const auto enter = [&](const Tensor& x) {
      if (is_tracked(x) && slot_of(x) == nullptr && seen.insert(origin_of(x).identity).second) path.emplace_back(&x, 0);
    };
    for (enter(output); !path.empty();) {
      const Tensor* tensor = path.back().first;
      const std::span<const Tensor> inputs = inputs_of(origin_of(*tensor));
      if (const std::size_t next = path.back().second++; next < inputs.size()) {
        enter(inputs[next]);
        continue;
      }
      path.pop_back();
      if (std::ranges::none_of(inputs, [&](const Tensor& input) { return slot_of(input) != nullptr; })) continue;
      gradients_.emplace(origin_of(*tensor).identity, Tensor());
      order_.push_back(tensor);
    }
  }

  void accumulate(const Tensor& x, const Tensor& gradient) {
    Tensor* slot = slot_of(x);
    if (slot == nullptr || !gradient.defined()) return;
    if (!is_like(gradient, x)) tensor::fail_operands("gradient", "it differs from its tensor", gradient, x);
    const Tensor part = tensor::with_lengths_of(gradient, x);
    // The sum would end at the symbolic length, and lose the rest of the other part.
    if (slot->defined() && !tensor::have_same_symbolic_axes(*slot, part))
      fail(ErrorKind::usage, "gradient: {} is used both whole and up to a symbolic length", describe(x));
    *slot = slot->defined() ? *slot + part : part;
  }

  void pass_on(const Tensor& result) {
    const Tensor cotangent = std::exchange(*slot_of(result), {});
    if (!cotangent.defined()) return;
    const tensor::Origin origin = origin_of(result);
    const std::span<const Tensor> inputs = inputs_of(origin);
    if (origin.record == nullptr) {
      for (std::size_t index = 0; index < inputs.size(); ++index) {
        if (slot_of(inputs[index]) != nullptr)
          accumulate(inputs[index], tensor::source_gradient(result, index, cotangent));
      }
      return;
    }
    const std::vector<Tensor> given = static_cast<const CustomRule*>(origin.record)->rule(cotangent, inputs, result);
    if (given.size() != inputs.size())
      fail(ErrorKind::usage, "custom_gradient: the rule gave {} gradients for {} inputs", given.size(), inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index) accumulate(inputs[index], given[index]);
  }

  std::unordered_map<const void*, Tensor> gradients_;
  std::vector<const Tensor*> order_;
};

/// Counts the gradients being taken on this thread. Only an inner one's results need to remember their origins.
class Nesting : Pinned {
public:
  Nesting() { ++depth; }
  ~Nesting() { --depth; }
  static Tensor result(const Tensor& x) { return depth == 1 ? stop_gradient(x) : x; }

private:
  static inline thread_local int depth = 0;
};

ValueAndGradients differentiate(const Differentiable& function, std::vector<Tensor> inputs, const Tensor& cotangent) {
  const Nesting nesting;
  for (Tensor& input : inputs) {
    if (!is_float(input.dtype())) fail(ErrorKind::usage, "gradient: {} is not of a float type", describe(input));
    input = tensor::track(input);
  }
  const Tensor value = function(inputs);
  if (!cotangent.defined() && value.size() != 1)
    fail(ErrorKind::usage, "gradient: the function gives {}, not one element", describe(value));
  if (cotangent.defined() && !is_like(cotangent, value))
    tensor::fail_operands("vjp", "the cotangent differs from the value", cotangent, value);

  Backward backward(inputs, value, cotangent.defined() ? cotangent : tensor::constant_like(value, 1));
  ValueAndGradients result{Nesting::result(value)};
  for (const Tensor& input : inputs) result.gradients.push_back(Nesting::result(backward.gradient_of(input)));
  return result;
}

/// Puts other tensors in some variables for a while.
class Substitution : Pinned {
public:
  Substitution(const std::vector<Tensor*>& variables, std::span<const Tensor> values) : variables_(variables) {
    for (std::size_t index = 0; index < values.size(); ++index)
      saved_.push_back(std::exchange(*variables[index], values[index]));
  }
  ~Substitution() {
    for (std::size_t index = saved_.size(); index-- > 0;) *variables_[index] = std::move(saved_[index]);
  }

private:
  const std::vector<Tensor*>& variables_;
  std::vector<Tensor> saved_;
};

} // namespace

ValueAndGradients value_and_grad(const Differentiable& function, const std::vector<Tensor>& inputs) {
  return differentiate(function, inputs, {});
}

ValueAndGradients value_and_grad(const std::function<Tensor()>& function, const std::vector<Tensor*>& variables) {
  std::vector<Tensor> values;
  for (const Tensor* variable : variables) values.push_back(*variable);
  const auto with_inputs = [&](std::span<const Tensor> inputs) {
    const Substitution substitution(variables, inputs);
    return function();
  };
  return differentiate(with_inputs, std::move(values), {});
}

ValueAndGradients vjp(const Differentiable& function, const std::vector<Tensor>& inputs, const Tensor& cotangent) {
  return differentiate(function, inputs, cotangent);
}

std::function<Tensor(const Tensor&)> grad(std::function<Tensor(const Tensor&)> function) {
  return [function = std::move(function)](const Tensor& x) {
    return differentiate([&](std::span<const Tensor> inputs) { return function(inputs[0]); }, {x}, {}).gradients[0];
  };
}

Tensor stop_gradient(const Tensor& x) { return tensor::untracked(x); }

Tensor custom_gradient(const Tensor& result, std::vector<Tensor> inputs, GradientRule rule) {
  if (std::ranges::none_of(inputs, is_tracked)) return stop_gradient(result);
  return tensor::track(stop_gradient(result), std::make_shared<CustomRule>(std::move(rule)), std::move(inputs));
}

} // namespace baregpu
