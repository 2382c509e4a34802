#include "compiler/element.hpp"
#include "tests/compiler/rig.hpp"

#include <cmath>
#include <limits>

namespace baregpu::test {
namespace {

/// The worst error in units of the last place, over random bit patterns, ordinary values and the special ones.
template <typename Real>
double worst_error(Rig& rig, Tensor (*function)(const Tensor&), long double (*exact)(long double), Real limit) {
  using Limits = std::numeric_limits<Real>;
  std::vector<Real> inputs{0,
                           -Real{0},
                           1,
                           -1,
                           Limits::infinity(),
                           -Limits::infinity(),
                           Limits::quiet_NaN(),
                           Limits::denorm_min(),
                           Limits::min()};
  while (inputs.size() < 20'000) {
    const std::uint64_t bits = rig.random.next();
    const Real any = load<Real>(object_bytes(bits));
    if (std::abs(any) <= limit) inputs.push_back(any);
    for (const double range : {2.0, 110.0, 760.0})
      inputs.push_back(static_cast<Real>(rig.random.uniform(-range, range)));
    inputs.push_back(static_cast<Real>(static_cast<long double>(bits % 100'000) * std::acos(0.0L)));
  }
  const std::vector<Real> results =
      function(Tensor::from(inputs, {std::ssize(inputs)}, rig.device)).template to_vector<Real>();
  double worst = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const long double wanted = exact(inputs[i]);
    const auto rounded = static_cast<Real>(wanted);
    if (std::isnan(rounded) ? std::isnan(results[i]) : results[i] == rounded) continue;
    const Real step = std::nextafter(std::abs(rounded), Limits::infinity()) - std::abs(rounded);
    const auto error = static_cast<double>(std::abs(results[i] - wanted) / step);
    worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
  }
  return worst;
}

template <typename Real> void check_functions(Real sine_limit) {
  Rig rig;
  const Real any = std::numeric_limits<Real>::max();
  CHECK(worst_error<Real>(rig, exp, expl, any) <= 1);
  CHECK(worst_error<Real>(rig, log, logl, any) <= 1);
  CHECK(worst_error<Real>(rig, sqrt, sqrtl, any) <= 0.5);
  CHECK(worst_error<Real>(rig, sin, sinl, sine_limit) <= 2);
  CHECK(worst_error<Real>(rig, cos, cosl, sine_limit) <= 2);
}

} // namespace

TEST_CASE("f32 functions keep their error bounds") { check_functions<float>(std::numeric_limits<float>::max()); }
TEST_CASE("f64 functions keep their error bounds") { check_functions<double>(0x1p47); }

TEST_CASE("narrow floats decode every code, and round every tie and its neighbours") {
  Rig rig;
  for (const DType dtype : {DType::f8e4m3, DType::f8e5m2, DType::f16, DType::bf16}) {
    const std::int64_t count = std::int64_t{1} << compiler::bit_width(dtype);
    const Tensor codes = tensor::bitcast(arange(count, compiler::unsigned_of_size(size_of(dtype)), rig.device), dtype);
    rig.check({astype(codes, DType::f32)});

    std::vector<float> values{HUGE_VALF, -HUGE_VALF, NAN, 3e38F, 1e-45F, 464, 465, 61440, 65519, 65520};
    for (std::int64_t code = 0; code + 1 < count; code += 1 + (count / 5000)) {
      const auto tie =
          static_cast<float>((compiler::real_of_bits(code, dtype) + compiler::real_of_bits(code + 1, dtype)) / 2);
      values.insert(values.end(), {std::nextafter(tie, -HUGE_VALF), tie, std::nextafter(tie, HUGE_VALF)});
    }
    rig.check({astype(Tensor::from(values, {std::ssize(values)}, rig.device), dtype)});
  }
}

TEST_CASE("the fp8 formats are the standard ones") {
  CHECK(compiler::real_of_bits(0x7e, DType::f8e4m3) == 448);
  CHECK(compiler::real_of_bits(0x01, DType::f8e4m3) == 0x1p-9);
  CHECK(std::isnan(compiler::real_of_bits(0x7f, DType::f8e4m3)));
  CHECK(compiler::real_of_bits(0x7b, DType::f8e5m2) == 57344);
  CHECK(compiler::real_of_bits(0x7c, DType::f8e5m2) == HUGE_VAL);
}

TEST_CASE("what hardware leaves undefined has one result") {
  Rig rig;
  const Tensor a = Tensor::from<int>(std::vector{INT32_MIN, 7, -7, 1, -8, 5}, {6}, rig.device);
  const Tensor b = Tensor::from<int>(std::vector{-1, 0, 2, 32, 40, -1}, {6}, rig.device);
  CHECK(tensor::elementwise(tensor::Op::divide, {a, b}).to_vector<int>() == std::vector{INT32_MIN, 0, -3, 0, 0, -5});
  CHECK(tensor::elementwise(tensor::Op::shift_right, {a, b}).to_vector<int>() == std::vector{-1, 7, -2, 0, -1, 0});

  const Tensor reals = Tensor::from<float>(std::vector{NAN, 1e20F, -1e20F, -2.9F}, {4}, rig.device);
  CHECK(astype(reals, DType::i16).to_vector<int>() == std::vector{0, 32767, -32768, -2});
  CHECK(std::isnan(max(reals).item<float>()));
  CHECK(std::isnan(minimum(1, reals).to_vector<float>()[0]));
}

} // namespace baregpu::test
