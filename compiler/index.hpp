#pragma once

#include "compiler/expr.hpp"

/// Index arithmetic, simplified with the bounds of its terms.
namespace baregpu::compiler {

/// An index as a sum of multiples of terms that are not sums themselves.
struct Linear {
  struct Term {
    Expr expr;
    std::int64_t factor;
  };
  std::vector<Term> terms;
  std::int64_t constant = 0;

  Linear() = default;
  explicit Linear(Expr index) { add(index, 1); }
  void add(Expr index, std::int64_t factor);
  std::int64_t factor_of(Expr term) const;
  Expr build(ExprPool& pool) const;
};

Expr floor_divide(Expr index, std::int64_t divisor);
Expr modulo(Expr index, std::int64_t divisor);
/// An elementwise operation on two indices. A product has a constant side.
Expr apply_to_indices(Op op, Expr a, Expr b);

/// The place of an element in an array of this shape in C order, and back.
Expr flatten(ExprPool& pool, std::span<const Expr> indices, std::span<const std::int64_t> shape);
std::vector<Expr> unflatten(Expr index, std::span<const std::int64_t> shape);

/// If the lanes of a vector index are consecutive, the first; otherwise null.
Expr consecutive_start(Expr index);
/// The same, if they are every other element.
Expr alternate_start(Expr index);
/// The largest power of two, up to `limit`, that always divides the index.
std::int64_t known_alignment(Expr index, std::int64_t limit);

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }
inline Expr divide_up(Expr value, std::int64_t divisor) { return (value + (divisor - 1)) / divisor; }

} // namespace baregpu::compiler
