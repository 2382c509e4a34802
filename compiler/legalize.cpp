#include "compiler/element.hpp"
#include "compiler/index.hpp"
#include "compiler/lower.hpp"
#include "compiler/math.hpp"

namespace baregpu::compiler {
namespace {

/// The hardware's own division is undefined for 0, and for the lowest number over -1.
Expr safe_division(Op op, Expr a, Expr b) {
  if (const auto known = known_value(b); known && *known != 0 && *known != -1) return apply(op, {a, b});
  const Expr zero = integer_like(a, 0);
  const Expr by_zero = equal(b, zero);
  const Expr by_minus_one = is_signed_integer(a->dtype) ? equal(b, integer_like(a, -1)) : a->pool->truth(false);
  const Expr result = apply(op, {a, where(by_zero | by_minus_one, integer_like(a, 1), b)});
  return op == Op::remainder ? result : where(by_zero, zero, where(by_minus_one, zero - a, result));
}

Expr safe_shift(Op op, Expr value, Expr count) {
  const int width = bit_width(value->dtype);
  const Expr fits = less(bitcast(count, unsigned_of_size(size_of(count->dtype))), width);
  if (op == Op::shift_right && is_signed_integer(value->dtype)) {
    return apply(op, {value, where(fits, count, integer_like(count, width - 1))});
  }
  return where(fits, apply(op, {value, count}), integer_like(value, 0));
}

class Legalizer {
public:
  Legalizer(ExprPool& pool, const Target& target) : pool_(pool), target_(target) {}

  Expr operator()(Expr root) {
    const auto visit = [&](Expr expr) {
      std::vector<Expr> operands = expr->operands;
      for (Expr& operand : operands) operand = legal_.at(operand);
      legal_.emplace(expr, replace(expr, std::move(operands)));
    };
    walk(root, [&](Expr expr) { return legal_.contains(expr); }, visit);
    return legal_.at(root);
  }

private:
  bool is_native(DType narrow) const { return narrow == DType::f16 && target_.converts_half; }

  Expr widen(Expr value) const {
    if (value->is_index || !is_narrow_float(value->dtype)) return value;
    return is_native(value->dtype) || value->op == Op::constant ? cast(value, DType::f32) : decode_float(value);
  }

  Expr convert(Expr value, DType dtype) const {
    if (!is_narrow_float(dtype)) return cast(value, dtype);
    value = cast(value, DType::f32);
    return is_native(dtype) || value->op == Op::constant ? cast(value, dtype) : encode_float(value, dtype);
  }

  Expr scalar_load(Expr original, Expr index) {
    const Memory memory = memory_of(original);
    // Local memory is only indexed by the lowerings, which stay inside it where the bounds cannot show that.
    if (!memory.is_local) index = minimum(maximum(index, 0), memory.size - 1);
    return pool_.load(memory, index, original->attributes[3]);
  }

  Expr load(Expr original, Expr index) {
    if (index->lanes == 1) return scalar_load(original, index);
    const Memory memory = memory_of(original);
    if (const Expr start = consecutive_start(index)) {
      ExprNode vector = *original;
      vector.operands = {start};
      if (memory.is_local || (index->low >= 0 && index->high < memory.size)) return pool_.intern(vector);
      vector.operands.push_back(less(pool_.index(-1), index) & less(index, memory.size));
      if (!target_.is_gpu() && size_of(memory.dtype) >= 4) return pool_.intern(vector);
    }
    if (const Expr start = alternate_start(index); start && !target_.is_gpu() && size_of(memory.dtype) >= 4) {
      // The second vector ends at the last element that is wanted.
      const Expr first = start + pool_.lane(index->lanes);
      Integers picks;
      for (int lane = 0; lane < index->lanes; ++lane) picks.push_back((2 * lane) + (2 * lane < index->lanes ? 0 : 1));
      return shuffle(load(original, first), load(original, first + (index->lanes - 1)), picks);
    }
    std::vector<Expr> lanes;
    for (int lane = 0; lane < index->lanes; ++lane) lanes.push_back(scalar_load(original, lane_of(index, lane)));
    return pack(std::move(lanes));
  }

  Expr replace(Expr expr, std::vector<Expr> operands) {
    const Op op = expr->op;
    if (op == Op::load) return load(expr, operands[0]);
    if (op == Op::shuffle) operands = {spread(operands[0], expr[0]->lanes), spread(operands[1], expr[1]->lanes)};
    if (!is_elementwise(op) || op == Op::where || op == Op::bitcast) return pool_.rebuild(expr, std::move(operands));
    if (op == Op::cast) return convert(widen(operands[0]), expr->dtype);
    if (operands[0]->is_index) return pool_.rebuild(expr, std::move(operands));

    if (op == Op::shift_left || op == Op::shift_right) return safe_shift(op, operands[0], operands[1]);
    if ((op == Op::divide || op == Op::remainder) && !is_float(expr->dtype))
      return safe_division(op, operands[0], operands[1]);
    if (op == Op::round_tf32) return round_to_tf32(operands[0]);
    for (Expr& operand : operands) operand = widen(operand);
    return convert(is_transcendental(op) ? transcendental(op, operands[0]) : apply(op, std::move(operands)),
                   expr->dtype);
  }

  ExprPool& pool_;
  const Target& target_;
  ExprMap legal_;
};

} // namespace

Program legalize(Program program, const Target& target) {
  Legalizer legal(*program.pool, target);
  for (Statement& statement : program.statements) {
    for (Expr& operand : statement.operands) operand = spread(legal(operand), operand->lanes);
  }
  return program;
}

} // namespace baregpu::compiler
