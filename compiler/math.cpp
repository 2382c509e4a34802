#include "compiler/math.hpp"

#include "compiler/element.hpp"

#include <cmath>
#include <numbers>

namespace baregpu::compiler {
namespace {

bool is_single(Expr x) { return x->dtype == DType::f32; }
Expr bits_of(Expr x) { return bitcast(x, signed_of_size(size_of(x->dtype))); }
Expr negate(Expr x) { return apply(Op::negate, {x}); }
Expr is_nan(Expr x) { return apply(Op::not_equal, {x, x}); }
Expr is_set(Expr bits, std::int64_t bit) { return cast(bits & bit, DType::boolean); }

/// The sum of coefficient(i) * x^i for i below `terms`.
Expr polynomial(Expr x, int terms, FunctionRef<double(int)> coefficient) {
  Expr sum = real_like(x, coefficient(terms - 1));
  for (int i = terms - 2; i >= 0; --i) sum = fma(sum, x, real_like(x, coefficient(i)));
  return sum;
}

double inverse_factorial(int n) {
  double factorial = 1;
  for (int i = 2; i <= n; ++i) factorial *= i;
  return 1 / factorial;
}

struct Rounded {
  Expr real;
  Expr integer;
};

/// The whole number nearest to a * b. Adding a large constant pushes the fraction out, and leaves it in the low bits.
Rounded round_product(Expr a, Expr b) {
  const Expr shift = real_like(a, std::ldexp(1.5, format_of(a->dtype).fraction_bits));
  const Expr shifted = fma(a, b, shift);
  return {shifted - shift, bits_of(shifted) - bits_of(shift)};
}

/// log(2) as a short leading part, whose multiples are exact, and the rest.
std::pair<double, double> log_2_parts(Expr x) {
  if (is_single(x)) return {0x1.62e4p-1, std::numbers::ln2 - 0x1.62e4p-1};
  return {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
}

Expr exponential(Expr x) {
  const FloatFormat format = format_of(x->dtype);
  const double limit = is_single(x) ? 105 : 750;
  x = minimum(maximum(x, real_like(x, -limit)), real_like(x, limit));
  const auto [n, exponent] = round_product(x, real_like(x, std::numbers::log2e));
  const auto [high, low] = log_2_parts(x);
  const Expr rest = fma(n, real_like(x, -low), fma(n, real_like(x, -high), x));
  const Expr power = polynomial(rest, is_single(x) ? 8 : 14, [](int i) { return inverse_factorial(i); });
  // 2^n alone would overflow or vanish where the result does not, so it is applied in two halves.
  const Expr half = exponent >> 1;
  const auto two_to = [&](Expr whole) { return bitcast((whole + format.bias()) << format.fraction_bits, x->dtype); };
  return power * two_to(half) * two_to(exponent - half);
}

Expr logarithm(Expr x) {
  const FloatFormat format = format_of(x->dtype);
  const auto real = [&](double value) { return real_like(x, value); };
  const Expr is_subnormal = less(x, real(std::ldexp(1, 1 - format.bias())));
  const Expr bits = bits_of(where(is_subnormal, x * real(0x1p60), x));
  // x = 2^exponent * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2).
  const Expr whole = (bits - bits_of(real(std::numbers::sqrt2 / 2))) >> format.fraction_bits;
  const Expr f = bitcast(bits - (whole << format.fraction_bits), x->dtype) - real(1);
  const Expr exponent = cast(cast(whole, DType::i32), x->dtype) - where(is_subnormal, real(60), real(0));
  // log(1 + f) = 2 atanh(s), with its leading terms written in f so that they stay exact.
  const Expr s = f / (f + real(2));
  const Expr tail = s * s * polynomial(s * s, is_single(x) ? 5 : 11, [](int i) { return 2.0 / ((2 * i) + 3); });
  const Expr half_square = real(0.5) * f * f;
  const auto [high, low] = log_2_parts(x);
  const Expr result = fma(exponent, real(high), f - (half_square - fma(s, half_square + tail, exponent * real(low))));
  const Expr special = where(equal(x, real(0)), real(-HUGE_VAL), where(less(x, real(0)), real(NAN), x));
  return where(less(real(0), x) & less(x, real(HUGE_VAL)), result, special);
}

/// The 53 bits of 2/pi from the one worth 2^-first on, with their weight.
double two_over_pi_bits(int first) {
  constexpr std::uint64_t words[] = {0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561};
  double sum = 0;
  for (int place = first; place < first + 53; ++place) {
    if (((words[(place - 1) / 64] >> (63 - ((place - 1) % 64))) & 1) != 0) sum += std::ldexp(1, -place);
  }
  return sum;
}

/// x = quadrant * pi/2 + angle, where only the quadrant's two low bits count.
struct Reduced {
  Expr angle;
  Expr quadrant;
};

/// A large x is a multiple of a large power of two, so the leading bits of 2/pi add only whole turns. Without them
/// the product fits in two doubles.
Reduced reduce_single(Expr x) {
  const Expr wide = cast(x, DType::f64);
  const Expr size = apply(Op::abs, {wide});
  Expr high = real_like(wide, two_over_pi_bits(1));
  Expr low = real_like(wide, two_over_pi_bits(54));
  for (int spacing = 22; spacing < 104; spacing += 22) {
    const Expr is_smaller = less(size, real_like(wide, std::ldexp(1, spacing + 23)));
    high = where(is_smaller, high, real_like(wide, two_over_pi_bits(spacing - 1)));
    low = where(is_smaller, low, real_like(wide, two_over_pi_bits(spacing + 52)));
  }
  const auto [n, quadrant] = round_product(wide, high);
  const Expr fraction = fma(wide, low, fma(wide, high, negate(n)));
  return {cast(fraction * real_like(wide, std::numbers::pi / 2), DType::f32), cast(quadrant, DType::i32)};
}

Reduced reduce_double(Expr x) {
  const auto [n, quadrant] = round_product(x, real_like(x, 2 / std::numbers::pi));
  Expr angle = x;
  for (const double part : {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}) {
    angle = fma(n, real_like(x, -part), angle);
  }
  return {where(less(apply(Op::abs, {x}), real_like(x, 0x1p48)), angle, real_like(x, NAN)), quadrant};
}

Expr sine(Expr x, bool is_cosine) {
  auto [angle, quadrant] = is_single(x) ? reduce_single(x) : reduce_double(x);
  if (is_cosine) quadrant = quadrant + 1;
  const Expr square = angle * angle;
  const auto series = [&](int first, int terms) {
    return polynomial(square, terms, [&](int i) { return (i % 2 == 0 ? -1 : 1) * inverse_factorial(first + (2 * i)); });
  };
  const Expr odd = fma(angle * square, series(3, is_single(x) ? 4 : 8), angle);
  const Expr even = fma(square, series(2, is_single(x) ? 5 : 9), real_like(x, 1));
  const Expr value = where(is_set(quadrant, 1), even, odd);
  const Expr result = where(is_set(quadrant, 2), negate(value), value);
  return is_cosine ? result : where(equal(x, real_like(x, 0)), x, result);
}

/// Rounds away the low `count` bits, to the nearest even.
Expr round_bits(Expr bits, int count) {
  return (bits + ((std::int64_t{1} << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

} // namespace

Expr transcendental(Op op, Expr x) {
  if (op == Op::exp) return exponential(x);
  return op == Op::log ? logarithm(x) : sine(x, op == Op::cos);
}

Expr softmax_weight(Expr x) {
  const auto [n, exponent] = round_product(x, real_like(x, std::numbers::log2e));
  const Expr rest = fma(n, real_like(x, -std::numbers::ln2), x);
  // The even and odd terms are summed side by side, which halves the wait for the result.
  const Expr even = polynomial(rest * rest, 4, [](int i) { return inverse_factorial(2 * i); });
  const Expr odd = polynomial(rest * rest, 3, [](int i) { return inverse_factorial((2 * i) + 1); });
  const Expr power = fma(odd, rest, even) * bitcast((exponent + 127) << 23, DType::f32);
  return where(less(x, real_like(x, -80)), real_like(x, 0), power);
}

Expr round_to_tf32(Expr x) {
  return where(is_nan(x), real_like(x, NAN), bitcast(round_bits(bitcast(x, DType::u32), 13) << 13, DType::f32));
}

Expr decode_float(Expr narrow) {
  const FloatFormat format = format_of(narrow->dtype);
  const Expr bits = cast(bitcast(narrow, unsigned_of_size(size_of(narrow->dtype))), DType::u32);
  if (narrow->dtype == DType::bf16) return bitcast(bits << 16, DType::f32);

  const Expr magnitude = bits & static_cast<std::int64_t>(format.nan());
  const Expr normal =
      bitcast((magnitude << (23 - format.fraction_bits)) + (std::int64_t{127 - format.bias()} << 23), DType::f32);
  const Expr subnormal = cast(cast(magnitude, DType::i32), DType::f32) *
                         real_like(normal, std::ldexp(1, 1 - format.bias() - format.fraction_bits));
  const Expr overflow = integer_like(bits, static_cast<std::int64_t>(format.overflow()));
  const Expr special = where(equal(magnitude, overflow), real_like(normal, format.has_infinity ? HUGE_VAL : NAN),
                             real_like(normal, NAN));
  const Expr finite = where(less(magnitude, std::int64_t{1} << format.fraction_bits), subnormal, normal);
  const Expr sign = (bits - magnitude) << (32 - bit_width(narrow->dtype));
  return bitcast(bitcast(where(less(magnitude, overflow), finite, special), DType::u32) | sign, DType::f32);
}

Expr encode_float(Expr x, DType narrow) {
  const FloatFormat format = format_of(narrow);
  const Expr bits = bitcast(x, DType::u32);
  const Expr nan = integer_like(bits, static_cast<std::int64_t>(format.nan()));
  const auto finish = [&](Expr result) {
    return bitcast(cast(where(is_nan(x), nan, result), unsigned_of_size(size_of(narrow))), narrow);
  };
  if (narrow == DType::bf16) return finish(round_bits(bits, 16));

  const Expr size = apply(Op::abs, {x});
  const Expr magnitude = bitcast(size, DType::u32);
  const Expr normal = round_bits(magnitude - (std::int64_t{127 - format.bias()} << 23), 23 - format.fraction_bits);
  // The last place of this number is the step between subnormals, so adding it rounds to them.
  const Expr anchor = real_like(x, std::ldexp(1, 24 - format.bias() - format.fraction_bits));
  const Expr subnormal = bitcast(size + anchor, DType::u32) - bitcast(anchor, DType::u32);
  const Expr is_subnormal = less(size, real_like(x, std::ldexp(1, 1 - format.bias())));
  const Expr rounded = where(is_subnormal, subnormal, minimum(normal, static_cast<std::int64_t>(format.overflow())));
  return finish(rounded | ((bits >> 31) << (bit_width(narrow) - 1)));
}

} // namespace baregpu::compiler
