#pragma once

#include "compiler/expr.hpp"

/// Functions that not every target has, built from arithmetic and bit operations so that all give the same bits.
/// Their error bounds are in docs/compiler.md.
namespace baregpu::compiler {

/// exp, log, sin or cos of an f32 or f64.
Expr transcendental(Op op, Expr x);
/// exp(x) of an f32 that is at most 0, to 5 parts in 10^7. Below -80 it is 0, as subnormals slow a product down.
Expr softmax_weight(Expr x);
Expr round_to_tf32(Expr x);
/// A narrow float as an f32.
Expr decode_float(Expr narrow);
/// An f32 as a narrow float, rounded to the nearest even.
Expr encode_float(Expr x, DType narrow);

} // namespace baregpu::compiler
