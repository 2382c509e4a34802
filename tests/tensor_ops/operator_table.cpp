// Our side of the operator table. It needs no Python, so it also runs where only a card is.
//
//   python tests/outside/operator_cases.py FOLDER    writes the inputs, and what PyTorch makes of them
//   operator_table DEVICE FOLDER                     prints each difference, and fails if there is one
#include "base/fail.hpp"
#include "base/file.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/autograd.hpp>
#include <baregpu/nn.hpp>
#include <baregpu/npy.hpp>
#include <baregpu/open.hpp>
#include <baregpu/random.hpp>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>

using namespace baregpu;

namespace {

using In = std::span<const Tensor>;
using Table = std::map<std::string, Tensor (*)(In)>;

#define OP(name, expression) {name, [](In x) -> Tensor { return expression; }}
#define UNARY(name) OP(#name, baregpu::name(x[0]))
#define BINARY(name) OP(#name, baregpu::name(x[0], x[1]))

Table elementwise_operations() {
  return {
      UNARY(abs),
      UNARY(sqrt),
      UNARY(rsqrt),
      UNARY(exp),
      UNARY(expm1),
      UNARY(log),
      UNARY(log1p),
      UNARY(log2),
      UNARY(sin),
      UNARY(cos),
      UNARY(tan),
      UNARY(asin),
      UNARY(acos),
      UNARY(atan),
      UNARY(sinh),
      UNARY(cosh),
      UNARY(tanh),
      UNARY(asinh),
      UNARY(acosh),
      UNARY(atanh),
      UNARY(erf),
      UNARY(floor),
      UNARY(ceil),
      UNARY(trunc),
      UNARY(round),
      UNARY(sign),
      UNARY(isnan),
      UNARY(isinf),
      UNARY(relu),
      UNARY(sigmoid),
      UNARY(silu),
      UNARY(softplus),
      UNARY(gelu),
      UNARY(gelu_tanh),
      BINARY(maximum),
      BINARY(minimum),
      BINARY(atan2),
      BINARY(pow),
      BINARY(floor_divide),
      BINARY(remainder),
      BINARY(fmod),
      BINARY(shift_left),
      BINARY(shift_right),
      OP("arithmetic", ((x[0] + x[1]) * x[0]) - (-x[0] / x[1])),
      OP("add", x[0] + x[1]),
      OP("scalars", (x[0] * 3) - 1),
      OP("scalar_divide", x[0] / 2.5),
      OP("compare",
         stack({x[0]<x[1], x[0] <= x[1], x[0]> x[1], x[0] >= x[1], equal(x[0], x[1]), not_equal(x[0], x[1])})),
      OP("bitwise", (x[0] & x[1]) ^ (~x[0] | x[1])),
      OP("where", where(x[0] > 0, x[1], x[0] * 2)),
      OP("clamp", clamp(x[0], -0.5, 1)),
      OP("scalar_powers", pow(x[0], 3) + pow(x[0], -2) + pow(x[0], 0.5) + pow(x[0], 1.7)),
      OP("to_i32", astype(x[0], DType::i32)),
      OP("bitcast", bitcast(x[0], DType::i32)),
      OP("identity", contiguous(x[0])),
  };
}

Table movement_operations() {
  return {
      OP("reshape_permute", flatten(permute(reshape(x[0], {2, -1, 3}), {2, 0, 1}), 1)),
      OP("expand", broadcast_to(unsqueeze(x[0], 1), {2, x[0].shape(0), 3, x[0].shape(1)})),
      OP("pad", pad(x[0], {1, -1}, {2, 3}, PadMode::constant, 7)),
      OP("pad_edge", pad(x[0], {1, 2}, {3, 0}, PadMode::edge)),
      OP("pad_reflect", pad(x[0], {1, 2}, {3, 0}, PadMode::reflect)),
      OP("pad_wrap", pad(x[0], {1, 2}, {3, 0}, PadMode::wrap)),
      OP("flip_roll", roll(flip(x[0], {0, -1}), -9, 1)),
      OP("tile", tile(x[0], {2, 3})),
      OP("slice", slice(x[0], {{1, -1, 2}, {-2, {}, -3}})),
      OP("empty_slice", sum(slice(x[0], {{3, 1}}), {0})),
      OP("concatenate", concatenate({x[0], x[1], x[0]}, 1)),
      OP("split_stack", stack(split(x[0], {3, 3}, 1), -1)),
      OP("triangles", tril(x[0], 1) - (2 * triu(x[0], -1))),
      OP("assign_slice", assign_slice(x[0], {{1, {}, 2}, {2, 5}}, x[1])),
      OP("take", take(x[0], x[1], 1)),
      OP("put", put(x[0], x[1], x[2])),
      OP("gather", gather(x[0], x[1], 1)),
      OP("scatter", scatter(x[0], x[1], x[2], 1)),
      OP("scatter_add", scatter_add(x[0], x[1], x[2], 1)),
      OP("one_hot", one_hot(x[0], 7, DType::i64)),
  };
}

Table reductions() {
  return {
      OP("sum", sum(x[0], {0, 2}, true)),
      OP("sum_all", sum(x[0])),
      OP("mean", mean(x[0], {-1})),
      OP("max", max(x[0], {1})),
      OP("min", min(x[0], {0})),
      OP("prod", prod(x[0], {1})),
      OP("any_all", stack({any(x[0], {1}), all(x[0], {1})})),
      OP("variance", variance(x[0], {1}, false, 1)),
      OP("logsumexp", logsumexp(x[0], {1})),
      OP("argmax", stack({argmax(x[0]), argmin(x[0])})),
      UNARY(cumsum),
      UNARY(cumprod),
      UNARY(softmax),
      UNARY(log_softmax),
      UNARY(layer_norm),
      UNARY(rms_norm),
      OP("softmax_first", softmax(x[0], 0)),
      OP("group_norm", group_norm(x[0], 2)),
      OP("sort", sort(x[0]).values),
      OP("argsort_down", sort(x[0], 0, true).indices),
      OP("topk", topk(x[0], 3).values),
  };
}

Table contractions() {
  return {
      BINARY(matmul),
      BINARY(conv),
      OP("einsum_batched", einsum("b...ij,b...kj->b...ik", {x[0], x[1]})),
      OP("einsum_chain", einsum("ij,jk,kl", {x[0], x[1], x[2]})),
      OP("einsum_diagonal", einsum("iij,k->ki", {x[0], x[1]})),
      OP("conv_options", conv(x[0], x[1], {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2})),
      OP("conv_transpose", conv_transpose(x[0], x[1], {{2, 3}, {1, 0}, {2, 1}, 2, {1, 2}})),
      OP("max_pool", max_pool(x[0], {2, 2})),
      OP("max_pool_options", max_pool(x[0], {3, 2}, {{2, 1}, {1, 0}, {1, 2}})),
      OP("avg_pool", avg_pool(x[0], {3, 3}, {{2}, {1}})),
      OP("attention", attention(x[0], x[1], x[2], {.causal = true})),
      OP("attention_masked", attention(x[0], x[1], x[2], {.mask = x[3], .scale = 0.3})),
  };
}

template <typename Layer> Layer with_weights(Layer layer, In x) {
  for (std::size_t index = 0; index < layer.parameters().size(); ++index) *layer.parameters()[index] = x[index + 1];
  return layer;
}

template <typename Layer, typename... Sizes> Layer drawn(In x, const Sizes&... sizes) {
  Tensor key = rng::key(0, x[0].device());
  return Layer(key, sizes...);
}

/// Three steps on the loss sum(w^4 * x[1]).
template <typename Optimizer, typename Options> Tensor optimized(In x, const Options& options) {
  Tensor weights = x[0];
  Optimizer optimizer({&weights}, 0.05, options);
  for (int step = 0; step < 3; ++step) {
    optimizer.step(value_and_grad([&] { return sum(pow(weights, 4) * x[1]); }, {&weights}).gradients);
    optimizer.eval();
  }
  return weights;
}

Tensor batch_norm_twice(In x) {
  nn::BatchNorm norm = with_weights(nn::BatchNorm(x[1].size(), x[0].device()), x);
  const Tensor trained = norm(x[0], true);
  return trained + norm(x[0], false);
}

Table training() {
  return {
      OP("Linear", with_weights(drawn<nn::Linear>(x, 1, 1), x)(x[0])),
      OP("Conv", with_weights(drawn<nn::Conv>(x, 1, 1, Shape{1}, ConvOptions{.padding = {1}}), x)(x[0])),
      OP("Embedding", with_weights(drawn<nn::Embedding>(x, 1, 1), x)(x[0])),
      OP("LayerNorm", with_weights(nn::LayerNorm(1, x[0].device()), x)(x[0])),
      OP("RmsNorm", with_weights(nn::RmsNorm(1, x[0].device()), x)(x[0])),
      OP("GroupNorm", with_weights(nn::GroupNorm(2, 2, x[0].device()), x)(x[0])),
      OP("BatchNorm", batch_norm_twice(x)),
      OP("losses",
         stack({nn::mse_loss(x[0], x[1]), nn::l1_loss(x[0], x[1]), nn::binary_cross_entropy_with_logits(x[0], x[1])})),
      OP("cross_entropy", nn::cross_entropy(x[0], x[1])),
      OP("Sgd", optimized<nn::Sgd>(x, nn::SgdOptions{0.9, 0.1, true})),
      OP("AdamW", optimized<nn::AdamW>(x, nn::AdamWOptions{})),
      OP("second_derivative", grad([](const Tensor& at) {
           return sum(pow(grad([](const Tensor& t) { return sum(tanh(t) * softmax(t)); })(at), 2));
         })(x[0])),
      OP("gradient_of_matmul", grad([&](const Tensor& at) { return sum(sin(matmul(at, x[1]))); })(x[0])),
  };
}

struct Case {
  std::string name;
  std::string operation;
  int input_count = 0;
  std::string float_type;
  std::string result_type;
};

double tolerance_of(DType dtype) {
  switch (dtype) {
  case DType::f64: return 1e-12;
  case DType::f32: return 1e-5;
  case DType::f16: return 3e-3;
  case DType::bf16: return 3e-2;
  default: return 0;
  }
}

/// PyTorch's floats are saved as f64, and its integers as i64.
void compare(const Tensor& actual, DType dtype, const std::string& path) {
  const HostArray expected = load_npy(path);
  if (actual.dtype() != dtype || actual.shape() != expected.shape) {
    fail(ErrorKind::check_failed, "{}: {} has the wrong type or shape", path, tensor::describe(actual));
  }
  if (!is_float(dtype)) {
    if (astype(actual, DType::i64).to_bytes() != expected.bytes)
      fail(ErrorKind::check_failed, "{}: the integers differ", path);
    return;
  }
  const std::vector<double> values = actual.to_vector<double>();
  const auto wanted = [&](std::size_t index) { return load<double>(expected.bytes, 8 * index); };
  // Sums err in proportion to their terms. But a few huge values must not excuse errors in the rest.
  double scale = 0;
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (std::isfinite(wanted(index))) scale = std::clamp(std::abs(wanted(index)), scale, 100.0);
  }
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double want = wanted(index);
    if (values[index] == want || (std::isnan(values[index]) && std::isnan(want))) continue;
    if (std::isfinite(want) && std::abs(values[index] - want) <= tolerance_of(dtype) * (scale + std::abs(want)))
      continue;
    fail(ErrorKind::check_failed, "{}: element {} is {}, not {}", path, index, values[index], want);
  }
}

void run(const Case& test, Tensor (*operation)(In), const Device& device, const std::string& folder) {
  const auto path = [&](std::string_view name) { return fmt::format("{}/{}/{}.npy", folder, test.name, name); };
  const auto upload = [&](std::string_view name) {
    const HostArray array = load_npy(path(name));
    return Tensor::from_bytes(array.bytes, array.shape, array.dtype, device);
  };
  std::vector<Tensor> inputs(test.input_count);
  nn::Variables floats;
  for (int index = 0; index < test.input_count; ++index) {
    Tensor& input = inputs[index] = upload(std::to_string(index));
    if (!is_float(input.dtype())) continue;
    input = astype(input, *parse_dtype(test.float_type));
    floats.push_back(&input);
  }
  eval(inputs);
  compare(operation(inputs), *parse_dtype(test.result_type), path("result"));
  if (!file_exists(path("cotangent"))) return;

  const auto loss = [&] {
    const Tensor value = operation(inputs);
    return sum(value * astype(upload("cotangent"), value.dtype()));
  };
  const std::vector<Tensor> gradients = value_and_grad(loss, floats).gradients;
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    compare(gradients[index], floats[index]->dtype(), path(fmt::format("gradient{}", index)));
  }
}

} // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  Table table;
  for (Table some : {elementwise_operations(), movement_operations(), reductions(), contractions(), training()})
    table.merge(some);
  const Device device = open_device(argv[1]);
  std::ifstream list(std::string(argv[2]) + "/cases");
  int agreed = 0;
  int differed = 0;
  for (Case test; list >> test.name >> test.operation >> test.input_count >> test.float_type >> test.result_type;) {
    try {
      run(test, table.at(test.operation), device, argv[2]);
      ++agreed;
    } catch (const Error& error) {
      fmt::print("{}: {}\n", test.name, error.what());
      ++differed;
    }
  }
  fmt::print("{} cases agree with PyTorch, {} differ\n", agreed, differed);
  std::fflush(stdout);
  device.close();
  return agreed > 0 && differed == 0 ? 0 : 1;
}
