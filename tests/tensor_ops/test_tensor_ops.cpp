#include "base/random.hpp"
#include "tests/support/support.hpp"

#include <baregpu/autograd.hpp>
#include <baregpu/distributed.hpp>
#include <baregpu/jit.hpp>
#include <baregpu/nn.hpp>
#include <baregpu/open.hpp>
#include <baregpu/random.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

using namespace baregpu;
using namespace baregpu::test;

namespace {

struct Bound {
  const char* name;
  Tensor (*ours)(const Tensor&);
  long double (*exact)(long double);
  double low;
  double high;
  double ulps;
};

template <typename Real> double largest_error(const Bound& bound, const Device& device) {
  Random random(1);
  std::vector<Real> inputs(40'000);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    // Every other point is pulled towards the range's end that is nearest to zero.
    const double anchor = std::clamp(0.0, bound.low, bound.high);
    const double shrink = index % 2 == 0 ? 1 : std::exp2(random.uniform(-20, 0));
    inputs[index] = static_cast<Real>(anchor + ((random.uniform(bound.low, bound.high) - anchor) * shrink));
  }
  const auto results = bound.ours(Tensor::from(inputs, {std::ssize(inputs)}, device)).template to_vector<Real>();
  double largest = 0;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const long double exact = bound.exact(inputs[index]);
    if (results[index] == exact) continue;
    const long double ulp = std::ldexp(1.0L, std::ilogb(exact) + 1 - std::numeric_limits<Real>::digits);
    const auto error = static_cast<double>(std::abs(results[index] - exact) / ulp);
    if (!(error <= largest)) largest = std::isnan(error) ? INFINITY : error;
  }
  return largest;
}

float largest_difference(const Tensor& a, const Tensor& b) {
  return max(abs(to_device(a, b.device()) - b)).item<float>();
}

} // namespace

TEST_CASE("the real functions keep the error bounds of docs/tensors.md") {
  const Device device = open_device("cpu");
  const std::vector<Bound> bounds{
      {"rsqrt", baregpu::rsqrt, [](long double x) { return 1 / std::sqrt(x); }, 1e-3, 1e9, 2},
      {"expm1", baregpu::expm1, expm1l, -30, 80, 4},
      {"log1p", baregpu::log1p, log1pl, -0.999, 1e3, 4},
      {"log2", baregpu::log2, log2l, 1e-3, 1e3, 4},
      {"erf", baregpu::erf, erfl, -7, 7, 4},
      {"tan", baregpu::tan, tanl, -100, 100, 5},
      {"asin", baregpu::asin, asinl, -1, 1, 5},
      {"acos", baregpu::acos, acosl, -1, 1, 5},
      {"atan", baregpu::atan, atanl, -50, 50, 4},
      {"sinh", baregpu::sinh, sinhl, -89, 89, 5},
      {"cosh", baregpu::cosh, coshl, -89, 89, 5},
      {"tanh", baregpu::tanh, tanhl, -20, 20, 5},
      {"asinh", baregpu::asinh, asinhl, -1e3, 1e3, 5},
      {"acosh", baregpu::acosh, acoshl, 1, 1e3, 5},
      {"atanh", baregpu::atanh, atanhl, -0.999, 0.999, 5},
      {"sigmoid", baregpu::sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }, -80, 80, 4},
      {"gelu", baregpu::gelu, [](long double x) { return x * std::erfc(-x / std::sqrt(2.0L)) / 2; }, -2, 50, 8},
      {"softplus", baregpu::softplus, [](long double x) { return std::log1p(std::exp(x)); }, -80, 80, 5},
  };
  for (const Bound& bound : bounds) {
    const std::string_view name = bound.name;
    CAPTURE(name);
    CHECK(largest_error<float>(bound, device) <= bound.ulps);
    CHECK(largest_error<double>(bound, device) <= bound.ulps);
  }
}

TEST_CASE("random numbers are Threefry's, and the same on every device") {
  const Device cpu = open_device("cpu");
  // The first word of Random123's known answer for a zero key and counter.
  CHECK(rng::bits(rng::key(0, cpu), {1}).item<std::uint32_t>() == 0x6b200159);
  const auto draw = [](const Device& device) {
    Tensor key = rng::key(0x1234'5678'9abc, device);
    const Tensor first = rng::split(key);
    return concatenate({rng::uniform(first, {999}), rng::normal(key, {999})}).to_bytes();
  };
  for (const char* name : {"mock:gfx1100", "mock:gfx942", "mock:ad102"}) CHECK((draw(open_device(name)) == draw(cpu)));
}

TEST_CASE("random numbers have their distributions") {
  Tensor key = rng::key(7, open_device("cpu"));
  const Tensor uniform = rng::uniform(rng::split(key), {200'000}, DType::bf16);
  CHECK(max(uniform).item<float>() < 1);
  CHECK(std::abs(mean(astype(uniform, DType::f32)).item<float>() - 0.498) < 0.003);
  const Tensor normal = rng::normal(rng::split(key), {200'000});
  CHECK(std::abs(mean(normal).item<float>()) < 0.01);
  CHECK(std::abs(variance(normal, {0}).item<float>() - 1) < 0.02);
  const Tensor dice = rng::integers(rng::split(key), {60'000}, -2, 4);
  for (const int count : sum(one_hot(dice + 2, 6), {0}).to_vector<int>()) CHECK(std::abs(count - 10'000) < 400);
  const Tensor dropped = rng::dropout(key, ones({100'000}, DType::f32, key.device()), 0.75);
  CHECK(max(dropped).item<float>() == 4);
  CHECK(std::abs(mean(dropped).item<float>() - 1) < 0.03);
}

TEST_CASE("a long sort is right") {
  Random random(1);
  std::vector<int> values(5003);
  for (int& value : values) value = static_cast<int>(random.below(1000)) - 500;
  const Tensor sorted = sort(Tensor::from(values, {5003}, open_device("cpu"))).values;
  std::ranges::sort(values);
  CHECK((sorted.to_vector<int>() == values));
}

TEST_CASE("the gradient of a very deep graph does not overflow the stack") {
  const auto chain = [](const Tensor& start) {
    Tensor x = start;
    for (int step = 0; step < 100'000; ++step) x = x + 1;
    return x;
  };
  CHECK(grad(chain)(Tensor::from(std::vector{1.0F}, {}, open_device("cpu"))).item<float>() == 1);
}

TEST_CASE("a gradient stops where it is told to, and follows a rule that it is given") {
  const Tensor x = Tensor::from(std::vector{3.0F}, {}, open_device("cpu"));
  CHECK(grad([](const Tensor& at) { return at * stop_gradient(at); })(x).item<float>() == 3);
  const auto straight_through = [](const Tensor& at) {
    return custom_gradient(round(at), {at}, [](const Tensor& g, auto, const Tensor&) { return std::vector{g * 5}; });
  };
  CHECK(grad(straight_through)(x).item<float>() == 5);
  // The inner gradient must not be confused with the outer one's variable.
  CHECK(grad([](const Tensor& a) { return a * grad([&](const Tensor& b) { return a + b; })(a); })(x).item<float>() ==
        1);
}

TEST_CASE("a mismatch names the operation and both operands") {
  const Device device = open_device("cpu");
  const Tensor a = zeros({2, 3, 4}, DType::f32, device);
  const Tensor b = zeros({5, 2, 9}, DType::f16, device);
  const auto refused = [](std::string_view name, FunctionRef<void()> action) {
    check_error(ErrorKind::usage, name, action);
    for (const char* operand : {"[2, 3, 4]", "[5, 2, 9]"}) check_error(ErrorKind::usage, operand, action);
  };
  refused("conv", [&] { conv(a, b); });
  refused("concatenate", [&] { concatenate({a, b}); });
  refused("einsum", [&] { einsum("ijk,ijk", {a, b}); });
  refused("attention", [&] { attention(a, b, b); });
  refused("gather", [&] { gather(a, b, 0); });
  refused("pow", [&] { pow(a, b); });
  refused("mse_loss", [&] { nn::mse_loss(a, b); });
  refused("all_reduce", [&] { all_reduce({a, b}); });
  check_error(ErrorKind::usage, "not one element", [&] { grad([](const Tensor& x) { return x; })(a); });
}

TEST_CASE("a ring all-reduce gives each device the same sum, and a sharded matmul matches one device") {
  const std::vector<Device> devices = open_devices(std::vector<std::string>{"mock:gfx1100", "mock:gfx1100", "cpu"});
  Tensor key = rng::key(1, devices[2]);
  const Tensor a = rng::normal(rng::split(key), {5, 11});
  const Tensor b = rng::normal(key, {11, 7});
  CHECK(largest_difference(unshard(shard(a, devices, 1), devices[0], 1), a) == 0);

  // Each device holds a part of the inner axis.
  const auto product = [&](std::span<const Tensor> inputs) {
    const std::vector<Tensor> left = shard(inputs[0], devices, 1);
    std::vector<Tensor> partial = shard(inputs[1], devices, 0);
    for (std::size_t index = 0; index < partial.size(); ++index) partial[index] = matmul(left[index], partial[index]);
    return all_reduce(partial);
  };
  Jit replayed(product);
  for (const float scale : {1.0F, -2.0F}) {
    const std::vector<Tensor> sums = replayed({a * scale, b});
    for (const Tensor& each : sums) CHECK((each.to_bytes() == sums[0].to_bytes()));
    CHECK(largest_difference(sums[1], matmul(a * scale, b)) < 1e-5);
  }
  const auto sharded = value_and_grad([&](std::span<const Tensor> in) { return sum(sin(product(in)[1])); }, {a, b});
  const auto plain = value_and_grad([](std::span<const Tensor> in) { return sum(sin(matmul(in[0], in[1]))); }, {a, b});
  CHECK(largest_difference(sharded.gradients[0], plain.gradients[0]) < 1e-4);
  for (const Device& device : devices) device.close();
}

TEST_CASE("an operation either stops at a symbolic length or refuses it") {
  const Device device = open_device("cpu");
  const Tensor x = ones({2000}, DType::f32, device);
  Jit total([&](std::span<const Tensor> in) { return std::vector{max(cumsum(prefix(x, 0, in[0]), 0))}; });
  for (const int length : {7, 2000}) CHECK(total({symbol(length, 2000, device)})[0].item<int>() == length);

  const Tensor part = prefix(x, 0, symbol(7, 2000, device));
  check_error(ErrorKind::usage, "symbolic length", [&] { sort(part); });
  check_error(ErrorKind::usage, "symbolic length", [&] { roll(part, 1, 0); });
  check_error(ErrorKind::usage, "symbolic length", [&] { pad(part, {0}, {1}, PadMode::edge); });
}

TEST_CASE("a gradient counts only the entries before a symbolic length") {
  const Device device = open_device("cpu");
  const Tensor x = ones({8}, DType::f32, device);
  const Tensor length = symbol(3, 8, device);
  const Tensor part = prefix(x, 0, length);
  CHECK(grad([&](const Tensor& bias) { return sum(part + bias); })(ones({}, DType::f32, device)).item<float>() == 3);
  check_error(ErrorKind::usage, "prefix()",
              [&] { grad([&](const Tensor& w) { return sum(prefix(w, 0, length)); })(x); });
  check_error(ErrorKind::usage, "both whole",
              [&] { grad([&](const Tensor& w) { return sum(w * part) + sum(w); })(x); });
}

TEST_CASE("max_pool pads a float that has no infinity with its lowest number") {
  const Tensor x = full({1, 1, 2}, -3, DType::f8e4m3, open_device("cpu"));
  CHECK((max_pool(x, {2}, {.padding = {1}}).to_vector<float>() == std::vector{-3.0F, -3.0F}));
}
