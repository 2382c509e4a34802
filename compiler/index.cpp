#include "compiler/index.hpp"

#include "base/fail.hpp"

#include <algorithm>
#include <numeric>

namespace baregpu::compiler {
namespace {

/// a + b * c. Bounds that wrapped would make every later simplification wrong.
std::int64_t add_product(std::int64_t a, std::int64_t b, std::int64_t c) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(b, c, &result) || __builtin_add_overflow(a, result, &result)) {
    fail(ErrorKind::unsupported, "a kernel's index arithmetic needs more than 64 bits");
  }
  return result;
}

std::int64_t round_down(std::int64_t value, std::int64_t divisor) {
  return (value / divisor) - (value % divisor < 0 ? 1 : 0);
}

struct Bounds {
  std::int64_t low;
  std::int64_t high;
};

Bounds bounds_of(const Linear& sum) {
  Bounds bounds{sum.constant, sum.constant};
  for (const auto& [expr, factor] : sum.terms) {
    bounds.low = add_product(bounds.low, factor, factor > 0 ? expr->low : expr->high);
    bounds.high = add_product(bounds.high, factor, factor > 0 ? expr->high : expr->low);
  }
  return bounds;
}

Expr make_index(Op op, std::vector<Expr> operands, Integers attributes, Bounds bounds) {
  ExprPool& pool = *operands[0]->pool;
  if (bounds.low == bounds.high) return pool.index(bounds.low);
  int lanes = 1;
  for (const Expr operand : operands) lanes = std::max(lanes, operand->lanes);
  return pool.intern(
      {op, DType::i64, true, lanes, std::move(operands), std::move(attributes), bounds.low, bounds.high});
}

/// quotient * divisor + rest, where the least value of the rest is from 0 to divisor - 1.
struct Division {
  Linear quotient;
  Linear rest;
  bool rest_is_remainder = false;
};

Division divide_terms(const Linear& sum, std::int64_t divisor) {
  Division result;
  for (const auto& [expr, factor] : sum.terms) {
    if (factor % divisor == 0) {
      result.quotient.terms.push_back({expr, factor / divisor});
    } else {
      result.rest.terms.push_back({expr, factor});
    }
  }
  result.rest.constant = sum.constant;
  result.quotient.constant = round_down(bounds_of(result.rest).low, divisor);
  result.rest.constant -= result.quotient.constant * divisor;
  result.rest_is_remainder = bounds_of(result.rest).high < divisor;
  return result;
}

/// The largest factor of `divisor` that splits `sum` exactly into a quotient and a remainder; 1 if there is none.
std::int64_t exact_factor(const Linear& sum, std::int64_t divisor) {
  std::int64_t best = 1;
  std::int64_t common = divisor;
  for (const auto& term : sum.terms) {
    common = std::gcd(common, term.factor);
    for (const std::int64_t factor : {common, std::gcd(divisor, term.factor)}) {
      if (factor > best && divide_terms(sum, factor).rest_is_remainder) best = factor;
    }
  }
  return best;
}

bool is_single(const Linear& sum, Op op) {
  return sum.terms.size() == 1 && sum.terms[0].factor == 1 && sum.terms[0].expr->op == op;
}

/// Joins one x % c with its x / c, or with (x / c) % n. This undoes a reshape and its inverse.
bool join_digits(Linear& sum) {
  for (const auto [digit, factor] : sum.terms) {
    if (digit->op != Op::modulo) continue;
    const std::int64_t base = digit->attributes[0];
    for (const auto [upper, upper_factor] : sum.terms) {
      if (upper_factor % base != 0 || upper_factor / base != factor) continue;
      if (upper->op != Op::floor_divide && upper->op != Op::modulo) continue;
      const Expr quotient = floor_divide(digit[0], base);
      Linear joined = sum;
      joined.add(digit, -factor);
      if (const Linear parts(quotient); parts.terms.size() == 1 && parts.factor_of(upper) == 1) {
        joined.add(digit[0], factor);
        joined.add(quotient, -upper_factor);
      } else if (upper->op == Op::modulo && modulo(quotient, upper->attributes[0]) == upper) {
        joined.add(upper, -upper_factor);
        joined.add(modulo(digit[0], add_product(0, base, upper->attributes[0])), factor);
      } else {
        continue;
      }
      sum = std::move(joined);
      return true;
    }
  }
  return false;
}

/// Writes each x % c as x - c * (x / c), and keeps that if all the divisions cancel. Vectors are tried on their own,
/// because it is they that decide whether a load is consecutive.
void cancel_digits(Linear& sum, bool vectors) {
  const auto is_digit = [&](const Linear::Term& term) {
    return (term.expr->op == Op::modulo || term.expr->op == Op::floor_divide) && (term.expr->lanes > 1) == vectors;
  };
  if (std::ranges::count_if(sum.terms, is_digit) < 3) return;
  Linear expanded = sum;
  for (const Linear::Term& term : sum.terms) {
    if (!is_digit(term) || term.expr->op != Op::modulo) continue;
    const std::int64_t base = term.expr->attributes[0];
    expanded.add(term.expr, -term.factor);
    expanded.add(term.expr[0], term.factor);
    expanded.add(floor_divide(term.expr[0], base), add_product(0, -term.factor, base));
  }
  if (std::ranges::none_of(expanded.terms, is_digit)) sum = std::move(expanded);
}

Expr compare(Op op, Expr a, Expr b) {
  ExprPool& pool = *a->pool;
  if (op == Op::less_equal) return compare(Op::less, a, b + 1);
  const Expr difference = a - b;
  if (op == Op::less) {
    if (difference->high < 0 || difference->low >= 0) return pool.truth(difference->high < 0);
  } else if (difference->low > 0 || difference->high < 0 || difference->low == difference->high) {
    return pool.truth((known_value(difference) == 0) == (op == Op::equal));
  }
  return pool.intern({op, DType::boolean, false, std::max(a->lanes, b->lanes), {a, b}});
}

Expr start_of_run(Expr index, std::int64_t stride) {
  Linear sum(index);
  sum.add(index->pool->lane(index->lanes), -stride);
  const Expr start = sum.build(*index->pool);
  return start->lanes == 1 ? start : Expr();
}

} // namespace

void Linear::add(Expr index, std::int64_t factor) {
  if (index->op == Op::constant) {
    constant = add_product(constant, index->low, factor);
  } else if (index->op == Op::affine) {
    for (std::size_t i = 0; i < index->operands.size(); ++i)
      add(index[i], add_product(0, index->attributes[i], factor));
    constant = add_product(constant, index->attributes.back(), factor);
  } else {
    auto term = std::ranges::find_if(terms, [&](const Term& other) { return other.expr->id >= index->id; });
    if (term == terms.end() || term->expr != index) term = terms.insert(term, {index, 0});
    term->factor = add_product(term->factor, factor, 1);
    if (term->factor == 0) terms.erase(term);
  }
}

std::int64_t Linear::factor_of(Expr term) const {
  const auto found = std::ranges::find(terms, term, &Term::expr);
  return found == terms.end() ? 0 : found->factor;
}

Expr Linear::build(ExprPool& pool) const {
  Linear sum = *this;
  for (const bool vectors : {false, true}) cancel_digits(sum, vectors);
  for (std::size_t joins = 0; joins < terms.size() && join_digits(sum);) ++joins;
  if (sum.terms.empty()) return pool.index(sum.constant);
  if (sum.terms.size() == 1 && sum.terms[0].factor == 1 && sum.constant == 0) return sum.terms[0].expr;
  std::vector<Expr> operands;
  Integers attributes;
  for (const auto& [expr, factor] : sum.terms) {
    operands.push_back(expr);
    attributes.push_back(factor);
  }
  attributes.push_back(sum.constant);
  return make_index(Op::affine, std::move(operands), std::move(attributes), bounds_of(sum));
}

Expr floor_divide(Expr index, std::int64_t divisor) {
  BAREGPU_ASSERT(divisor > 0);
  ExprPool& pool = *index->pool;
  auto [quotient, rest, rest_is_remainder] = divide_terms(Linear(index), divisor);
  if (rest_is_remainder) return quotient.build(pool);

  const Expr first = rest.terms[0].expr;
  const auto is_quotient = [](const Linear::Term& term) { return term.expr->op == Op::floor_divide; };
  const auto nested = std::ranges::find_if(rest.terms, is_quotient);
  if (const std::int64_t factor = exact_factor(rest, divisor); factor > 1) {
    quotient.add(floor_divide(divide_terms(rest, factor).quotient.build(pool), divisor / factor), 1);
  } else if (std::ranges::count_if(rest.terms, is_quotient) == 1 && nested->factor == 1) {
    // (a + x / d) / c = (a * d + x) / (c * d)
    const Expr inner = nested->expr;
    rest.terms.erase(nested);
    const std::int64_t base = inner->attributes[0];
    quotient.add(floor_divide((rest.build(pool) * base) + inner[0], add_product(0, base, divisor)), 1);
  } else if (is_single(rest, Op::modulo) && rest.constant == 0 && first->attributes[0] % divisor == 0) {
    quotient.add(modulo(floor_divide(first[0], divisor), first->attributes[0] / divisor), 1);
  } else {
    // Joining digits can widen the bounds, so those of the parts are the ones to trust.
    const Bounds bounds = bounds_of(rest);
    quotient.add(make_index(Op::floor_divide, {rest.build(pool)}, {divisor}, {0, bounds.high / divisor}), 1);
  }
  return quotient.build(pool);
}

Expr modulo(Expr index, std::int64_t divisor) {
  BAREGPU_ASSERT(divisor > 0);
  ExprPool& pool = *index->pool;
  Division division = divide_terms(Linear(index), divisor);
  if (division.rest_is_remainder) return division.rest.build(pool);

  Linear unwrapped;
  unwrapped.constant = division.rest.constant;
  for (const auto& [expr, factor] : division.rest.terms) {
    const bool is_redundant = expr->op == Op::modulo && expr->attributes[0] % divisor == 0;
    unwrapped.add(is_redundant ? expr[0] : expr, factor);
  }
  division = divide_terms(unwrapped, divisor);
  if (division.rest_is_remainder) return division.rest.build(pool);
  if (const std::int64_t factor = exact_factor(division.rest, divisor); factor > 1) {
    Division parts = divide_terms(division.rest, factor);
    parts.rest.add(modulo(parts.quotient.build(pool), divisor / factor), factor);
    return parts.rest.build(pool);
  }
  return make_index(Op::modulo, {division.rest.build(pool)}, {divisor}, {0, divisor - 1});
}

Expr apply_to_indices(Op op, Expr a, Expr b) {
  if (is_comparison(op)) return compare(op, a, b);
  if (op == Op::divide) return floor_divide(a, known_value(b).value());
  if (op == Op::remainder) return modulo(a, known_value(b).value());
  Linear sum;
  if (op == Op::multiply) {
    if (known_value(a)) std::swap(a, b);
    sum.add(a, known_value(b).value());
    return sum.build(*a->pool);
  }
  sum.add(a, 1);
  sum.add(b, op == Op::add ? 1 : -1);
  if (op == Op::add || op == Op::subtract) return sum.build(*a->pool);

  BAREGPU_ASSERT(op == Op::minimum || op == Op::maximum);
  const Bounds difference = bounds_of(sum);
  if (difference.high <= 0) return op == Op::minimum ? a : b;
  if (difference.low >= 0) return op == Op::minimum ? b : a;
  if (op == Op::minimum) return make_index(op, {a, b}, {}, {std::min(a->low, b->low), std::min(a->high, b->high)});
  return make_index(op, {a, b}, {}, {std::max(a->low, b->low), std::max(a->high, b->high)});
}

Expr flatten(ExprPool& pool, std::span<const Expr> indices, std::span<const std::int64_t> shape) {
  Linear sum;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) sum.add(indices[axis], stride);
  return sum.build(pool);
}

std::vector<Expr> unflatten(Expr index, std::span<const std::int64_t> shape) {
  std::vector<Expr> indices(shape.size());
  const std::int64_t total = product(shape);
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    // The outermost axis needs no modulo: an index outside the array is one whose value is thrown away.
    const bool is_outermost = shape[axis] > 1 && stride * shape[axis] == total;
    indices[axis] = is_outermost ? index / stride : index / stride % shape[axis];
  }
  return indices;
}

Expr consecutive_start(Expr index) { return start_of_run(index, 1); }
Expr alternate_start(Expr index) { return start_of_run(index, 2); }

std::int64_t known_alignment(Expr index, std::int64_t limit) {
  if (index->op == Op::minimum || index->op == Op::maximum) {
    return std::min(known_alignment(index[0], limit), known_alignment(index[1], limit));
  }
  const Linear sum(index);
  std::int64_t alignment = std::gcd(limit, sum.constant);
  for (const auto& term : sum.terms) alignment = std::gcd(alignment, term.factor);
  return alignment;
}

} // namespace baregpu::compiler
