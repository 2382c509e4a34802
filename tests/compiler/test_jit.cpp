#include "compiler/pipeline.hpp"
#include "tensor/plan.hpp"
#include "tests/compiler/rig.hpp"

#include <baregpu/autograd.hpp>

namespace baregpu::test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor ints(const std::vector<int>& values, const Device& device) {
  return Tensor::from(values, {std::ssize(values)}, device);
}

/// A device's program for `out = 3 * x`, as a user would bring one from a compiler of their own.
CustomKernel tripling_kernel(const Tensor& like) {
  const Tensors result{like * 3};
  tensor::Trace trace;
  trace.start_capture(result, {});
  const compiler::Kernel kernel = *compiler::schedule(trace.graph()).steps.at(0).kernel;
  const auto loaded =
      tensor::load_binary(like.device(), compile(kernel, tensor::DeviceState::of(like.device())->target, {}));
  return {loaded.kernel, loaded.grid, loaded.block};
}

} // namespace

TEST_CASE("a replay follows its inputs and allocates no device memory") {
  Rig rig;
  int calls = 0;
  Jit jit([&](std::span<const Tensor> in) {
    ++calls;
    return Tensors{contiguous(in[0] * 2) + in[1], sum(in[0])};
  });
  const Tensors inputs{ints({1, 2}, rig.device), ints({10, 20}, rig.device), ints({100, 200}, rig.device)};
  Tensors outputs;
  jit.run(std::span(inputs).first(2), outputs);
  const std::uint64_t allocations = rig.statistics().allocations;
  for (int i = 0; i < 6; ++i) {
    jit.run(std::span(inputs).subspan(i % 2, 2), outputs);
    const int scale = i % 2 == 0 ? 1 : 10;
    CHECK(outputs[0].to_vector<int>() == std::vector{12 * scale, 24 * scale});
    CHECK(outputs[1].item<int>() == 3 * scale);
  }
  CHECK(rig.statistics().allocations == allocations);
  CHECK(calls == 1);
}

TEST_CASE("results that are still held are never overwritten, and may be fed back") {
  Rig rig;
  Jit reverse([](std::span<const Tensor> in) { return Tensors{tensor::strided_slice(in[0], {1}, {-1}, {2}) + 1}; });
  Tensors outputs{ints({0, 100}, rig.device)};
  Tensors held;
  for (int i = 0; i < 8; ++i) {
    reverse.run(outputs, outputs);
    if (i % 4 == 1) held.push_back(outputs[0]);
    if (i == 3) held.push_back(outputs[0] * 1);
  }
  CHECK(outputs[0].to_vector<int>() == std::vector{8, 108});
  CHECK(held[0].to_vector<int>() == std::vector{2, 102});
  CHECK(held[1].to_vector<int>() == std::vector{4, 104});
  CHECK(held[2].to_vector<int>() == std::vector{6, 106});
}

TEST_CASE("a changed shape, type or device is captured anew") {
  Rig rig;
  Jit total([](std::span<const Tensor> in) { return Tensors{sum(in[0])}; });
  CHECK(total({ints({1, 2}, rig.device)})[0].item<int>() == 3);
  CHECK(total({ints({1, 2, 3}, rig.device)})[0].item<int>() == 6);
  CHECK(total({ints({1, 2}, rig.device) * 0.25})[0].item<float>() == 0.75);
  CHECK(total({ints({5, 2}, open_device("cpu"))})[0].item<int>() == 7);
  CHECK(total({ints({3, 4}, rig.device)})[0].item<int>() == 7);
  CHECK(total.captures() == 4);
}

TEST_CASE("state grows in place along a symbolic length, under one capture") {
  Rig rig;
  Tensor cache = zeros({16}, DType::i32, rig.device);
  Jit append(
      [&](std::span<const Tensor> in) {
        cache = tensor::scatter(tensor::Op::identity, cache, reshape(in[1] - 1, {1}), in[0], 0, true);
        const Tensor seen = prefix(cache, 0, in[1]);
        return Tensors{max(-seen), seen * 2};
      },
      {&cache});
  Tensor snapshot;
  Tensors outputs;
  for (int length = 1; length <= 16; ++length) {
    const Tensors inputs{ints({100 - length}, rig.device), symbol(length, 16, rig.device)};
    const std::uint64_t allocations = rig.statistics().allocations;
    append.run(inputs, outputs);
    if (length > 1) CHECK(rig.statistics().allocations - allocations == (length == 4 ? 1 : 0));
    CHECK(outputs[0].item<int>() == length - 100);
    CHECK(live_shape(outputs[1]) == Shape{length});
    if (length == 3) snapshot = cache;
  }
  CHECK(append.captures() == 1);
  CHECK(sum(snapshot).item<int>() == 99 + 98 + 97);
  CHECK(cache.to_vector<int>()[15] == 84);
}

TEST_CASE("a capture cannot read or leak a value that would go stale") {
  Rig rig;
  Tensor state = ints({5}, rig.device);
  Jit reads([&](std::span<const Tensor> in) { return Tensors{state * in[0].item<int>()}; }, {&state});
  check_error(ErrorKind::usage, "has no value", [&] { reads({ints({1}, rig.device)}); });
  CHECK(state.item<int>() == 5);

  Tensor leaked;
  Jit leaks([&](std::span<const Tensor> in) { return Tensors{leaked = in[0] + 1}; });
  leaks({state});
  check_error(ErrorKind::usage, "name its variable as state", [&] { leaked.item<int>(); });
  Jit borrows([&](std::span<const Tensor> in) { return Tensors{leaked + in[0]}; });
  check_error(ErrorKind::usage, "another capture", [&] { borrows({state}); });
}

TEST_CASE("a replay spans devices, custom kernels and other Jits") {
  Rig rig;
  const Device other = open_device("cpu");
  const CustomKernel triple = tripling_kernel(ints({0, 0}, rig.device));
  Jit inner([&](std::span<const Tensor> in) { return Tensors{apply_kernel(triple, {in[0] + 1}, {2}, DType::i32)}; });
  Jit outer([&](std::span<const Tensor> in) {
    return Tensors{to_device(inner({to_device(-in[0], rig.device)})[0], other) + in[0]};
  });
  CHECK(inner({ints({1, 2}, rig.device)})[0].to_vector<int>() == std::vector{6, 9});
  for (int i = 0; i < 3; ++i) CHECK(outer({ints({i, 5}, other)})[0].to_vector<int>() == std::vector{3 - (2 * i), -7});
  CHECK(outer.captures() == 1);
}

TEST_CASE("a custom kernel has the gradient that it is given, also in a replay") {
  Rig rig;
  const auto floats = [&](float a, float b) { return Tensor::from(std::vector{a, b}, {2}, rig.device); };
  const CustomKernel kernel = tripling_kernel(floats(0, 0));
  const auto bare = [&](const Tensor& x) { return apply_kernel(kernel, {x}, {2}, DType::f32); };
  const auto triple = [&](const Tensor& x) {
    return custom_gradient(bare(x), {x},
                           [&](const Tensor& cotangent, auto, const Tensor&) { return Tensors{bare(cotangent)}; });
  };
  // The gradient of the sum of (3x)^2 is 18x.
  const auto slope = grad([&](const Tensor& x) { return sum(triple(x) * triple(x)); });
  CHECK(slope(floats(1, -2)).to_vector<float>() == std::vector<float>{18, -36});
  Jit replayed([&](std::span<const Tensor> in) { return Tensors{slope(in[0])}; });
  for (const float x : {1.0F, 0.5F})
    CHECK(replayed({floats(x, 3)})[0].to_vector<float>() == std::vector<float>{18 * x, 54});
  CHECK(replayed.captures() == 1);
  check_error(ErrorKind::usage, "custom_gradient",
              [&] { grad([&](const Tensor& x) { return sum(bare(x)); })(floats(1, 2)); });
}

} // namespace baregpu::test
