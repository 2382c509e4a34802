#include "tensor/polynomial.hpp"

#include "tensor/primitives.hpp"

#include <cmath>
#include <numbers>

namespace baregpu::tensor {
namespace {

/// The coefficients of the powers of (x - middle), from the highest.
std::vector<double> interpolate(Polynomial::Function function, long double middle, long double radius, int degree) {
  const int count = degree + 1;
  const auto angle = [&](int point) { return std::numbers::pi_v<long double> * (point + 0.5L) / count; };
  std::vector<long double> total(count);
  // Chebyshev's polynomials of this order and the one before, by their coefficients.
  std::vector<long double> current(count + 1);
  std::vector<long double> previous(count + 1);
  current[0] = previous[1] = 1;
  for (int order = 0; order < count; ++order) {
    long double weight = 0;
    for (int point = 0; point < count; ++point) {
      weight += function(middle + (radius * std::cos(angle(point)))) * std::cos(order * angle(point));
    }
    weight *= (order == 0 ? 1.0L : 2.0L) / count;
    for (int power = 0; power < count; ++power) total[power] += weight * current[power];
    for (int power = count; power >= 0; --power)
      previous[power] = (power > 0 ? 2 * current[power - 1] : 0) - previous[power];
    current.swap(previous);
  }
  std::vector<double> coefficients;
  for (int power = degree; power >= 0; --power)
    coefficients.push_back(static_cast<double>(total[power] / std::pow(radius, power)));
  return coefficients;
}

} // namespace

Polynomial::Polynomial(Function function, double low, double high, int f32_degree, int f64_degree)
    : middle_((low + high) / 2), for_f32_(interpolate(function, middle_, high - middle_, f32_degree)),
      for_f64_(interpolate(function, middle_, high - middle_, f64_degree)) {}

Tensor Polynomial::operator()(const Tensor& x) const {
  const Tensor offset = middle_ == 0 ? x : x - middle_;
  Tensor value;
  for (const double coefficient : x.dtype() == DType::f64 ? for_f64_ : for_f32_) {
    const Tensor constant = constant_like(x, coefficient);
    value = value.defined() ? elementwise(Op::fma, {value, offset, constant}) : constant;
  }
  return value;
}

} // namespace baregpu::tensor
