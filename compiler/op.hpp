#pragma once

#include <baregpu/dtype.hpp>

namespace baregpu::compiler {

/// The primitives. The elementwise ones mean the same on tensors and on a kernel's scalars.
/// "Attributes" are the integers that a graph node carries beside its sources.
enum class Op : std::uint8_t {
  // Leaves.
  parameter, ///< Data in memory. Attributes: its number.
  constant,  ///< Of any shape. Attributes: the element's bits.
  iota,      ///< 0, 1, ... along the only axis, as i32 or i64.
  symbol,    ///< An i32 scalar that is given at launch. Attributes: its limit, its number.

  // Elementwise. Operands have one shape and, but for the condition of `where`, one type. Integers wrap.
  cast,    ///< Float to integer truncates and saturates, and NaN gives 0. To bool is "not zero".
  bitcast, ///< Between types of one size, other than bool.
  negate,
  abs,
  sqrt, ///< From here to round_tf32: floats only.
  exp,
  log,
  sin,
  cos,
  floor,
  trunc,
  round,      ///< To the nearest even.
  round_tf32, ///< An f32 to 10 bits of fraction.
  add,        ///< On bool: or.
  subtract,
  multiply,  ///< On bool: and.
  divide,    ///< Integers truncate, and division by 0 gives 0.
  remainder, ///< Integers only. Has the dividend's sign; by 0 gives 0.
  maximum,   ///< NaN wins, as in minimum.
  minimum,
  bit_and, ///< Integers and bool, as are bit_or and bit_xor.
  bit_or,
  bit_xor,
  shift_left,  ///< A count that is negative or past the width shifts every bit out.
  shift_right, ///< Arithmetic on signed types.
  less,
  less_equal,
  equal,
  not_equal,
  where,
  fma, ///< Floats only: a * b + c, rounded once.

  // Movement. These become index arithmetic.
  identity, ///< A place for gradient rules and symbolic lengths.
  reshape,
  permute, ///< Attributes: for each axis, the source's axis.
  expand,  ///< Repeats axes of size 1.
  pad,     ///< Attributes: for each axis, the count put before it; then the bits of the fill.
  slice,   ///< Attributes: for each axis, a start and a step. A negative step flips.
  window,  ///< Attributes: axis, step, dilation. The axis counts windows, and a new last axis runs through each.

  // The rest.
  reduce,      ///< Attributes: the combining Op, then the axes in rising order, which stay with size 1.
  scan,        ///< Inclusive. Attributes: the combining Op, the axis.
  gather,      ///< Sources: data, indices. Attributes: the axis.
  scatter,     ///< Sources: base, indices, values. Attributes: the combining Op or identity, the axis, "unique".
  attention,   ///< Sources: queries, keys, values, bias. Attributes: the bits of the f32 scale, "causal".
  materialize, ///< Stores its source in memory.
  reinterpret, ///< The bytes of its source as another type and shape.
  transfer,    ///< Its source, on another device.
  custom,      ///< A user's kernel. Attributes: its number.

  // Only inside kernels; see expr.hpp.
  variable,
  lane,
  affine,
  floor_divide,
  modulo,
  to_index,
  load,
  pack,
  extract,
  shuffle,
  exchange,
  matrix_multiply,
};

std::string_view to_string(Op op);

constexpr bool is_leaf(Op op) { return op <= Op::symbol; }
constexpr bool is_elementwise(Op op) { return op >= Op::cast && op <= Op::fma; }
constexpr bool is_comparison(Op op) { return op >= Op::less && op <= Op::not_equal; }
constexpr bool is_transcendental(Op op) { return op >= Op::exp && op <= Op::cos; }
constexpr bool is_movement(Op op) { return op >= Op::identity && op <= Op::window; }
/// Whether reduce, scan and scatter can combine with it.
constexpr bool is_combiner(Op op) {
  return op == Op::add || op == Op::multiply || op == Op::maximum || op == Op::minimum;
}
/// The number of operands of an elementwise operation.
constexpr int arity(Op op) {
  if (op < Op::add) return 1;
  return op < Op::where ? 2 : 3;
}

/// Whether an elementwise operation is defined on operands of this type.
bool accepts(Op op, DType dtype);

} // namespace baregpu::compiler
