#include "compiler/op.hpp"

#include <array>

namespace baregpu::compiler {

std::string_view to_string(Op op) {
  static constexpr auto names = std::to_array<std::string_view>({
      "parameter",   "constant", "iota",     "symbol",     "cast",        "bitcast",   "negate",          "abs",
      "sqrt",        "exp",      "log",      "sin",        "cos",         "floor",     "trunc",           "round",
      "round_tf32",  "add",      "subtract", "multiply",   "divide",      "remainder", "maximum",         "minimum",
      "bit_and",     "bit_or",   "bit_xor",  "shift_left", "shift_right", "less",      "less_equal",      "equal",
      "not_equal",   "where",    "fma",      "identity",   "reshape",     "permute",   "expand",          "pad",
      "slice",       "window",   "reduce",   "scan",       "gather",      "scatter",   "attention",       "materialize",
      "reinterpret", "transfer", "custom",   "variable",   "lane",        "affine",    "floor_divide",    "modulo",
      "to_index",    "load",     "pack",     "extract",    "shuffle",     "exchange",  "matrix_multiply",
  });
  static_assert(names.size() == static_cast<std::size_t>(Op::matrix_multiply) + 1);
  return names[static_cast<std::size_t>(op)];
}

bool accepts(Op op, DType dtype) {
  const bool is_bool = dtype == DType::boolean;
  switch (op) {
  case Op::round_tf32: return dtype == DType::f32;
  case Op::sqrt:
  case Op::exp:
  case Op::log:
  case Op::sin:
  case Op::cos:
  case Op::floor:
  case Op::trunc:
  case Op::round:
  case Op::fma: return is_float(dtype);
  case Op::bit_and:
  case Op::bit_or:
  case Op::bit_xor: return !is_float(dtype);
  case Op::remainder:
  case Op::shift_left:
  case Op::shift_right: return !is_float(dtype) && !is_bool;
  case Op::bitcast:
  case Op::negate:
  case Op::subtract:
  case Op::divide: return !is_bool;
  default: return is_elementwise(op);
  }
}

} // namespace baregpu::compiler
