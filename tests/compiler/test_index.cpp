#include "base/random.hpp"
#include "compiler/index.hpp"
#include "tests/support/support.hpp"

#include <algorithm>

namespace baregpu::test {
namespace {

using namespace compiler;

constexpr std::int64_t sizes[] = {6, 8, 5};
constexpr std::int64_t point_count = 6 * 8 * 5;

std::int64_t rounded_down(std::int64_t a, std::int64_t b) { return (a - (((a % b) + b) % b)) / b; }

std::int64_t variable_at(std::int64_t number, std::int64_t point) {
  for (std::int64_t i = 0; i < number; ++i) point /= sizes[i];
  return point % sizes[number];
}

/// As the generated code would, checking each node's bounds on the way.
std::int64_t value_at(Expr expr, std::int64_t point) {
  Integers operands;
  for (const Expr operand : expr->operands) operands.push_back(value_at(operand, point));
  std::int64_t value = expr->attributes.empty() ? 0 : expr->attributes.back();
  if (expr->op == Op::variable) value = variable_at(value, point);
  if (expr->op == Op::minimum) value = std::ranges::min(operands);
  if (expr->op == Op::maximum) value = std::ranges::max(operands);
  if (expr->op == Op::floor_divide || expr->op == Op::modulo) {
    if (operands[0] < 0) FAIL("a negative number is divided");
    value = expr->op == Op::modulo ? operands[0] % value : operands[0] / value;
  }
  for (std::size_t i = 0; expr->op == Op::affine && i < operands.size(); ++i)
    value += operands[i] * expr->attributes[i];
  if (value < expr->low || value > expr->high) FAIL("an index leaves its bounds");
  return value;
}

/// An index, and its value at every point by plain arithmetic.
struct Sample {
  Expr expr;
  Integers values;
};

Sample combine(const Sample& a, const Sample& b, Random& random) {
  constexpr std::int64_t numbers[] = {2, 3, 4, 5, 6, 8, 12, 16, 24, 40};
  const std::int64_t number = numbers[random.below(std::size(numbers))];
  const auto with = [&](Expr expr, auto operation) {
    Sample result{expr};
    for (std::int64_t i = 0; i < point_count; ++i) result.values.push_back(operation(a.values[i], b.values[i]));
    return result;
  };
  switch (random.below(9)) {
  case 0: return with(a.expr - b.expr, [](auto x, auto y) { return x - y; });
  case 1: return with(a.expr - number, [&](auto x, auto) { return x - number; });
  case 2: return with(minimum(a.expr, b.expr), [](auto x, auto y) { return std::min(x, y); });
  case 3:
  case 4: return with(a.expr / number, [&](auto x, auto) { return rounded_down(x, number); });
  case 5:
  case 6: return with(a.expr % number, [&](auto x, auto) { return x - (rounded_down(x, number) * number); });
  default: return with((a.expr * number) + b.expr, [&](auto x, auto y) { return (x * number) + y; });
  }
}

} // namespace

TEST_CASE("simplified indices equal plain arithmetic at every point") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    INFO("seed " << seed);
    Random random(seed);
    ExprPool pool;
    std::vector<Sample> samples;
    for (std::int64_t number = 0; number < 3; ++number) {
      Sample& sample = samples.emplace_back(Sample{pool.variable(0, sizes[number] - 1)});
      for (std::int64_t point = 0; point < point_count; ++point) sample.values.push_back(variable_at(number, point));
    }
    for (int step = 0; step < 12; ++step) {
      const Sample& recent = samples[samples.size() - 1 - random.below(3)];
      samples.push_back(combine(recent, samples[random.below(samples.size())], random));
      Integers values;
      for (std::int64_t point = 0; point < point_count; ++point) values.push_back(value_at(samples.back().expr, point));
      REQUIRE(values == samples.back().values);
    }
  }
}

TEST_CASE("a reshape and its inverse cancel") {
  ExprPool pool;
  const Expr index = pool.variable(0, (4 * 6 * 35) - 1);
  for (const Integers& shape : {Integers{24, 35}, Integers{4, 6, 5, 7}, Integers{2, 1, 420}}) {
    CHECK(flatten(pool, unflatten(index, shape), shape) == index);
  }
  const Expr block = pool.variable(0, 99);
  CHECK(((block * 8) + pool.lane(8)) / 32 == block / 4);
  CHECK(consecutive_start(((block * 8) + pool.lane(8)) % 32) == block % 4 * 8);
}

TEST_CASE("bounds that overflow are refused") {
  ExprPool pool;
  const Expr large = pool.variable(0, std::int64_t{1} << 40);
  check_error(ErrorKind::unsupported, "64 bits", [&] { static_cast<void>(large * (std::int64_t{1} << 30)); });
}

} // namespace baregpu::test
