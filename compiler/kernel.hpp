#pragma once

#include "compiler/expr.hpp"

#include <memory>

namespace baregpu::compiler {

/// The axes of this loop run in parallel, one point for each element that is written.
inline constexpr int output_loop = 0;
/// The axis of a scan or scatter, which is walked in order. Reductions number their loops from 2.
inline constexpr int serial_loop = 1;

/// An attention kernel has no reductions. Its output loop is the batch, and these are its others.
enum AttentionLoop { query_loop = serial_loop + 1, key_loop, depth_loop, feature_loop };

struct Axis {
  Expr variable;
  std::int64_t size = 0;
  int loop = output_loop;
  /// A symbol that is at most `size`, or null. Points past it may be computed, but must not be reduced.
  Expr length;
};

/// What one launch computes, with no word on how: `output[index] = value` at each point of its axes.
struct Kernel {
  enum class Store { assign, scan, scatter };

  std::shared_ptr<ExprPool> pool = std::make_shared<ExprPool>();
  std::vector<Axis> axes;
  Memory output;
  Expr index;
  Expr value;
  /// A scatter skips the points where this is false.
  Expr guard;
  Store store = Store::assign;
  /// How a scan joins the value with those before, or a scatter with what is there.
  Op combine = Op::identity;
  /// Arguments are the buffers, with the output first, and then the symbols.
  int buffer_count = 1;
  int symbol_count = 0;

  std::vector<Axis> axes_of(int loop) const;
  bool is_attention() const { return value->op == Op::attention; }
  /// Its reductions, each after those that it uses.
  std::vector<Expr> reductions() const { return nodes_under(value, Op::reduce); }
};

inline Op combiner_of(Expr reduction) { return static_cast<Op>(reduction->attributes[0]); }
inline int loop_of(Expr reduction) { return static_cast<int>(reduction->attributes[1]); }
std::int64_t point_count(std::span<const Axis> axes);

/// The output axes that the reductions depend on, or all of them if there is no reduction. Each point of these is a
/// row: its reductions run first, and then the remaining axes, its columns.
std::vector<bool> row_axes(const Kernel& kernel);

/// A kernel that is a batched matrix product with any elementwise work before and after.
struct Contraction {
  Expr reduction;
  Expr left;  ///< Depends on batch, m and k.
  Expr right; ///< Depends on batch, k and n.
  std::vector<Axis> batch;
  std::vector<Axis> m;
  std::vector<Axis> n; ///< Lies innermost in the output.
  std::vector<Axis> k;
};

std::optional<Contraction> as_contraction(const Kernel& kernel);

/// The terms of a sum as `scale * left * right`, where the scale stays the same along an axis, as it does in a block
/// of quantised weights. `right` may be null.
struct ScaledTerms {
  Expr scale;
  Expr left;
  Expr right;
};

std::optional<ScaledTerms> as_scaled_terms(Expr reduction, const Axis& along);

/// Splits axes that are divided by a constant, and merges neighbours that are always used together.
void simplify_axes(Kernel& kernel);
/// A copy with a pool of its own, which holds nothing else.
Kernel clone(const Kernel& kernel);
void verify(const Kernel& kernel);
/// Complete: kernels with the same text are the same.
std::string to_string(const Kernel& kernel);

} // namespace baregpu::compiler
