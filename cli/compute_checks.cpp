#include "base/fail.hpp"
#include "cli/checks.hpp"
#include "cli/reference.hpp"
#include "tensor/statistics.hpp"

#include <baregpu/jit.hpp>

#include <array>
#include <cmath>
#include <numeric>

namespace baregpu::cli {
namespace {

std::string compare(std::string_view what, const Tensor& result, std::span<const double> expected, double absolute,
                    double relative) {
  const double error = require_close(result.to_vector<float>(), expected, absolute, relative);
  return fmt::format("{}, largest error {:.1e}", what, error);
}

std::string fused_elementwise(const Device& device, Random& random) {
  const Sample a(device, random, 37, 271);
  const Sample b(device, random, 37, 271);
  std::vector<double> expected;
  for (std::size_t index = 0; index < a.values.size(); ++index) {
    const double x = a.values[index];
    const double y = b.values[index];
    expected.push_back(std::max((x * y) + std::exp(x), 1.0) / std::sqrt(y + 2));
  }
  const std::uint64_t before = tensor::statistics(device).launches;
  const Tensor result = maximum((a.tensor * b.tensor) + exp(a.tensor), 1) / sqrt(b.tensor + 2);
  eval(result);
  if (const std::uint64_t launches = tensor::statistics(device).launches - before; launches != 1) {
    fail(ErrorKind::check_failed, "the chain took {} kernels, not one", launches);
  }
  return compare("7 operations in one kernel", result, expected, 0, 2e-6);
}

std::string replay(const Device& device, Random& random) {
  constexpr int rounds = 4;
  Jit function([](std::span<const Tensor> inputs) { return std::vector{(inputs[0] * 3) - inputs[1]}; });
  // All are started before any is read, so that a replay has to leave the earlier ones alone.
  std::vector<std::pair<Tensor, std::vector<double>>> results;
  for (int round = 0; round < rounds; ++round) {
    const Sample a(device, random, 1, 1001);
    const Sample b(device, random, 1, 1001);
    auto& [result, expected] = results.emplace_back(function({a.tensor, b.tensor})[0], a.values);
    for (std::size_t index = 0; index < expected.size(); ++index)
      expected[index] = (expected[index] * 3) - b.values[index];
  }
  for (const auto& [result, expected] : results) require_close(result.to_vector<float>(), expected, 1e-6, 0);
  if (function.captures() != 1)
    fail(ErrorKind::check_failed, "it was recorded {} times, not once", function.captures());
  return fmt::format("recorded once, run on {} patched inputs", rounds);
}

std::string reduction(const Device& device, Random& random) {
  const Sample a(device, random, 19, 1543);
  std::vector<double> expected;
  for (std::int64_t row = 0; row < a.rows; ++row) expected.push_back(std::reduce(a.row(row).begin(), a.row(row).end()));
  return compare("19 sums of 1543", sum(a.tensor, {1}), expected, 2e-4, 0);
}

std::string row_softmax(const Device& device, Random& random) {
  // Large enough to overflow f32 unless the row's maximum is taken off first.
  constexpr double offset = 100;
  const Sample a(device, random, 13, 257);
  std::vector<double> expected;
  for (std::int64_t row = 0; row < a.rows; ++row) {
    double total = 0;
    for (const double value : a.row(row)) total += std::exp((4 * value) + offset);
    for (const double value : a.row(row)) expected.push_back(std::exp((4 * value) + offset) / total);
  }
  return compare("13 rows of 257", softmax((4 * a.tensor) + offset), expected, 0, 2e-5);
}

template <DType dtype> std::string odd_matmul(const Device& device, Random& random) {
  const Sample a(device, random, 67, 131, dtype);
  const Sample b(device, random, 131, 93, dtype);
  std::vector<double> expected;
  for (std::int64_t row = 0; row < a.rows; ++row) {
    for (const double value : product_row(a, b, row)) expected.push_back(value);
  }
  // Sums are kept in f32, so an f16 result is off by its one rounding.
  return compare("67x131 by 131x93", matmul(a.tensor, b.tensor), expected, 5e-5, dtype == DType::f16 ? 0x1p-10 : 0);
}

} // namespace

std::span<const Check> compute_checks() {
  static constexpr std::array checks{
      Check{"elementwise", fused_elementwise},
      Check{"replay", replay},
      Check{"reduction", reduction},
      Check{"softmax", row_softmax},
      Check{"matmul f32", odd_matmul<DType::f32>},
      Check{"matmul f16", odd_matmul<DType::f16>},
  };
  return checks;
}

} // namespace baregpu::cli
