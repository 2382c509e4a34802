// The real functions beyond exp, log, sin and cos, built from those and from polynomials.
#include "compiler/element.hpp"
#include "tensor/polynomial.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/autograd.hpp>
#include <baregpu/ops.hpp>

#include <cmath>
#include <numbers>

namespace baregpu {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::ln2;
using std::numbers::pi;
using std::numbers::sqrt2;
using tensor::Polynomial;
using Function = Tensor (*)(const Tensor& x);
using Slope = Tensor (*)(const Tensor& x, const Tensor& y);

/// Computes in f32 at least, and rounds once.
Tensor in_wide_type(const Tensor& x, Function function) {
  const Tensor real = tensor::as_float(x);
  return astype(function(tensor::widened(real)), real.dtype());
}

/// The branch that a `where` leaves out may be infinite, and would turn a derived gradient into NaN. So each of these
/// functions states its own slope.
Tensor with_slope(const Tensor& x, Function function, Slope slope) {
  const Tensor real = tensor::as_float(x);
  const Tensor wide = tensor::widened(real);
  const auto rule = [slope](const Tensor& cotangent, std::span<const Tensor> inputs, const Tensor& y) {
    return std::vector{cotangent * slope(inputs[0], y)};
  };
  return astype(custom_gradient(function(stop_gradient(wide)), {wide}, rule), real.dtype());
}

/// True for -0 too.
Tensor is_negative(const Tensor& x) {
  return tensor::bitcast(x, x.dtype() == DType::f64 ? DType::i64 : DType::i32) < 0;
}
Tensor with_sign_of(const Tensor& magnitude, const Tensor& x) { return where(is_negative(x), -magnitude, magnitude); }

Tensor expm1_of(const Tensor& x) {
  static const Polynomial ratio([](long double t) { return t == 0 ? 1 : std::expm1(t) / t; }, -0.75, 0.75, 7, 13);
  return where(abs(x) < 0.75, x * ratio(x), exp(x) - 1);
}

Tensor log1p_of(const Tensor& x) {
  // The quotient makes up for the rounding of the sum.
  const Tensor sum = x + 1;
  return where(equal(sum, 1) | equal(x, INFINITY), x, log(sum) * (x / (sum - 1)));
}

Tensor erf_of(const Tensor& x) {
  static const Polynomial near([](long double t) { return std::erf(std::sqrt(t)) / std::sqrt(t); }, 0, 1, 6, 12);
  static const Polynomial far([](long double t) { return std::erfc(1 / t - 2) * std::exp((1 / t - 2) * (1 / t - 2)); },
                              1.0 / 8, 1.0 / 3, 6, 15);
  const Tensor size = minimum(abs(x), 6);
  return where(size < 1, x * near(x * x), with_sign_of(1 - (exp(-(size * size)) * far(1 / (size + 2))), x));
}

/// The normal distribution's cumulative function. It needs one formula where erf needs two, and keeps its small tail.
Tensor normal_below(const Tensor& x) {
  const auto ratio = [](long double t) {
    const long double at = (1 / t) - 4;
    return std::erfc(at / std::numbers::sqrt2_v<long double>) * std::exp(at * at / 2) / (2 * t);
  };
  static const Polynomial scaled_tail(ratio, 1.0 / 44, 1.0 / 4, 9, 22);
  const Tensor t = 1 / (abs(x) + 4);
  const Tensor tail = exp((x * x) * -0.5) * (t * scaled_tail(t));
  return where(x < 0, tail, 1 - tail);
}

Tensor normal_density(const Tensor& x, const Tensor& /*below*/) { return (inv_sqrtpi / sqrt2) * exp((x * x) * -0.5); }

Tensor atan2_of(const Tensor& y, const Tensor& x) {
  static const Polynomial ratio([](long double t) { return std::atan(std::sqrt(t)) / std::sqrt(t); }, 0, 1, 9, 21);
  const Tensor rise = abs(y);
  const Tensor run = abs(x);
  // Two zeros and two infinities have no quotient.
  const Tensor slope = where(equal(rise, run), astype(rise > 0, x.dtype()), minimum(rise, run) / maximum(rise, run));
  const Tensor octant = slope * ratio(slope * slope);
  const Tensor quadrant = where(rise > run, (pi / 2) - octant, octant);
  return with_sign_of(where(is_negative(x), pi - quadrant, quadrant), y);
}

Tensor cosine_of_arcsine(const Tensor& x) { return sqrt((1 - x) * (1 + x)); }

/// exp(x) / 2, which is finite a little further than exp(x).
Tensor half_exp(const Tensor& x) {
  const Tensor root = exp(x * 0.5);
  return (root * 0.5) * root;
}

Tensor sinh_of(const Tensor& x) {
  const Tensor grown = expm1_of(abs(x));
  return with_sign_of(where(abs(x) > 20, half_exp(abs(x)), (grown + (grown / (grown + 1))) * 0.5), x);
}

Tensor cosh_of(const Tensor& x) {
  const Tensor grown = exp(abs(x));
  return where(abs(x) > 20, half_exp(abs(x)), (grown + (1 / grown)) * 0.5);
}

Tensor tanh_of(const Tensor& x) {
  const Tensor shrunk = expm1_of(abs(x) * -2);
  return with_sign_of(-shrunk / (shrunk + 2), x);
}

/// Beyond this, 1 is lost beside a square.
constexpr double huge = 1e9;

Tensor asinh_of(const Tensor& x) {
  const Tensor size = abs(x);
  return with_sign_of(where(size > huge, log(size) + ln2, log1p_of(size + (x * x / (1 + sqrt(1 + (x * x)))))), x);
}

Tensor acosh_of(const Tensor& x) {
  const Tensor above = x - 1;
  return where(x < 1, NAN, where(x > huge, log(x) + ln2, log1p_of(above + sqrt(above * (x + 1)))));
}

Tensor real_power(const Tensor& base, const Tensor& exponent) {
  const Tensor size = exp(exponent * log(abs(base)));
  const Tensor is_whole = equal(floor(exponent), exponent);
  const Tensor is_odd = is_whole & not_equal(floor(exponent * 0.5), exponent * 0.5);
  const Tensor is_one = equal(exponent, 0) | equal(base, 1) | (equal(base, -1) & isinf(exponent));
  const Tensor is_complex = (base < 0) & ~isinf(base) & ~is_whole;
  return where(is_one, 1, where(is_complex, NAN, where(is_negative(base) & is_odd, -size, size)));
}

Tensor integer_power(Tensor base, const Tensor& exponent) {
  // Any higher power of a number but -1, 0 and 1 overflows, so only its parity matters.
  const Tensor bits = where((exponent > 63) | (exponent < 0), (exponent & 1) + 62, exponent);
  const Tensor vanishes = (exponent < 0) & not_equal(abs(base), 1);
  Tensor power = tensor::constant_like(base, 1);
  for (int bit = 1; bit < 64; bit *= 2) {
    power = where(not_equal(bits & bit, 0), power * base, power);
    base = base * base;
  }
  return where(vanishes, 0, power);
}

} // namespace

Tensor rsqrt(const Tensor& x) {
  return in_wide_type(x, [](const Tensor& wide) { return 1 / sqrt(wide); });
}
Tensor log2(const Tensor& x) {
  return in_wide_type(x, [](const Tensor& wide) { return log(wide) / ln2; });
}
Tensor tan(const Tensor& x) {
  return in_wide_type(x, [](const Tensor& wide) { return sin(wide) / cos(wide); });
}
Tensor expm1(const Tensor& x) {
  return with_slope(x, expm1_of, [](const Tensor& at, const Tensor&) { return exp(at); });
}
Tensor log1p(const Tensor& x) {
  return with_slope(x, log1p_of, [](const Tensor& at, const Tensor&) { return 1 / (at + 1); });
}
Tensor erf(const Tensor& x) {
  return with_slope(x, erf_of, [](const Tensor& at, const Tensor&) { return 2 * inv_sqrtpi * exp(-(at * at)); });
}
Tensor asin(const Tensor& x) {
  return with_slope(
      x, [](const Tensor& at) { return atan2_of(at, cosine_of_arcsine(at)); },
      [](const Tensor& at, const Tensor&) { return 1 / cosine_of_arcsine(at); });
}
Tensor acos(const Tensor& x) {
  return with_slope(
      x, [](const Tensor& at) { return atan2_of(cosine_of_arcsine(at), at); },
      [](const Tensor& at, const Tensor&) { return -1 / cosine_of_arcsine(at); });
}
Tensor atan(const Tensor& x) {
  return with_slope(
      x, [](const Tensor& at) { return atan2_of(at, tensor::constant_like(at, 1)); },
      [](const Tensor& at, const Tensor&) { return 1 / (1 + (at * at)); });
}
Tensor sinh(const Tensor& x) {
  return with_slope(x, sinh_of, [](const Tensor& at, const Tensor&) { return cosh(at); });
}
Tensor cosh(const Tensor& x) {
  return with_slope(x, cosh_of, [](const Tensor& at, const Tensor&) { return sinh(at); });
}
Tensor tanh(const Tensor& x) {
  return with_slope(x, tanh_of, [](const Tensor&, const Tensor& y) { return 1 - (y * y); });
}
Tensor asinh(const Tensor& x) {
  return with_slope(x, asinh_of, [](const Tensor& at, const Tensor&) { return rsqrt((at * at) + 1); });
}
Tensor acosh(const Tensor& x) {
  return with_slope(x, acosh_of, [](const Tensor& at, const Tensor&) { return rsqrt((at - 1) * (at + 1)); });
}
Tensor atanh(const Tensor& x) {
  return with_slope(
      x, [](const Tensor& at) { return with_sign_of(0.5 * log1p_of(2 * abs(at) / (1 - abs(at))), at); },
      [](const Tensor& at, const Tensor&) { return 1 / ((1 - at) * (1 + at)); });
}

Tensor sigmoid(const Tensor& x) {
  return with_slope(
      x, [](const Tensor& at) { return 1 / (1 + exp(-at)); },
      [](const Tensor&, const Tensor& y) { return y * (1 - y); });
}
Tensor softplus(const Tensor& x) {
  return with_slope(
      x, [](const Tensor& at) { return relu(at) + log1p_of(exp(-abs(at))); },
      [](const Tensor& at, const Tensor&) { return sigmoid(at); });
}
Tensor silu(const Tensor& x) {
  return in_wide_type(x, [](const Tensor& wide) { return wide * sigmoid(wide); });
}
Tensor gelu(const Tensor& x) {
  return in_wide_type(x, [](const Tensor& wide) { return wide * with_slope(wide, normal_below, normal_density); });
}
Tensor gelu_tanh(const Tensor& x) {
  // (1 + tanh(t)) / 2 is sigmoid(2t).
  return in_wide_type(x, [](const Tensor& wide) {
    return wide * sigmoid(2 * sqrt2 * inv_sqrtpi * wide * (1 + (0.044715 * wide * wide)));
  });
}

Tensor atan2(const Tensor& y, const Tensor& x) {
  const auto [rise, run] = tensor::unify("atan2", y, x);
  const std::vector wide{tensor::widened(tensor::as_float(rise)), tensor::widened(tensor::as_float(run))};
  const auto rule = [](const Tensor& cotangent, std::span<const Tensor> in, const Tensor&) {
    const Tensor scale = cotangent / ((in[0] * in[0]) + (in[1] * in[1]));
    return std::vector{scale * in[1], -(scale * in[0])};
  };
  return astype(custom_gradient(atan2_of(stop_gradient(wide[0]), stop_gradient(wide[1])), wide, rule),
                tensor::as_float(rise).dtype());
}

Tensor pow(const Tensor& base, const Tensor& exponent) {
  const auto [a, b] = tensor::unify("pow", base, exponent);
  if (a.dtype() == DType::boolean) tensor::fail_operands("pow", "not defined on this type", a, b);
  if (!is_float(a.dtype())) return integer_power(a, b);
  const std::vector wide{tensor::widened(a), tensor::widened(b)};
  const auto rule = [](const Tensor& cotangent, std::span<const Tensor> in, const Tensor& power) {
    return std::vector{cotangent * where(equal(in[1], 0), 0, in[1] * pow(in[0], in[1] - 1)),
                       cotangent * where(equal(in[0], 0) & (in[1] >= 0), 0, power * log(in[0]))};
  };
  return astype(custom_gradient(real_power(stop_gradient(wide[0]), stop_gradient(wide[1])), wide, rule), a.dtype());
}

Tensor pow(const Tensor& base, double exponent) {
  if (exponent == 0.5) return sqrt(base);
  const bool is_whole = exponent == std::floor(exponent);
  const Tensor x = is_whole && exponent >= 0 ? base : tensor::as_float(base);
  Tensor square = tensor::widened(x);
  if (!is_whole || std::abs(exponent) > 16) {
    // The tensor's own type might round or clip the exponent.
    const DType dtype = compiler::is_integer(x.dtype()) ? DType::i64 : square.dtype();
    return astype(pow(astype(square, dtype), full({}, exponent, dtype, x.device())), x.dtype());
  }
  // Multiplying is quicker, and exact where the result is.
  Tensor power = tensor::constant_like(square, 1);
  for (auto bits = static_cast<unsigned>(std::abs(exponent)); bits != 0; bits /= 2, square = square * square) {
    if (bits % 2 == 1) power = power * square;
  }
  return astype(exponent < 0 ? 1 / power : power, x.dtype());
}

} // namespace baregpu
