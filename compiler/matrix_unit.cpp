#include "compiler/matrix_unit.hpp"

#include "compiler/element.hpp"

namespace baregpu::compiler {
namespace {

using Layout = MatrixUnit::Layout;

/// The type that an f32 operand was widened from.
DType narrow_type(Expr operand) {
  const bool was_narrow = operand->op == Op::cast && !operand[0]->is_index && is_narrow_float(operand[0]->dtype);
  return was_narrow ? operand[0]->dtype : operand->dtype;
}

} // namespace

Expr MatrixUnit::operand_line(Expr lane) const { return layout == Layout::nvidia ? lane / 4 : lane % 16; }

Expr MatrixUnit::operand_start(Expr lane) const {
  // Both halves of an RDNA3 wave hold the whole of both operands.
  if (layout == Layout::rdna3) return lane->pool->index(0);
  return (layout == Layout::nvidia ? lane % 4 : lane / 16) * run;
}

Expr MatrixUnit::result_row(Expr lane, int result) const {
  if (layout == Layout::nvidia) return (lane / 4) + (result / 2 * 8);
  if (layout == Layout::rdna3) return (lane / 16) + (2 * result);
  return (lane / 16 * results) + result;
}

Expr MatrixUnit::result_column(Expr lane, int result) const {
  return layout == Layout::nvidia ? (lane % 4 * 2) + (result % 2) : lane % 16;
}

std::optional<MatrixUnit> find_matrix_unit(const Target& target, const Contraction& contraction) {
  DType input = narrow_type(contraction.left);
  if (!target.is_gpu() || contraction.left->dtype != DType::f32) return std::nullopt;
  if (input != narrow_type(contraction.right)) input = DType::f32;
  const std::string& name = target.architecture;
  // f16 holds every fp8 value. gfx942's own fp8 formats are not the standard ones.
  const bool multiplies_fp8 = name.starts_with("gfx12") || name == "gfx950";
  if (size_of(input) == 1 && !multiplies_fp8) input = DType::f16;
  const int bytes = static_cast<int>(size_of(input));

  if (name.starts_with("gfx9")) {
    const int run = input == DType::f32 ? 1 : 8 / bytes;
    return MatrixUnit{Layout::cdna, input, 16, 16, 4 * run, run, 4};
  }
  if (target.family == Target::Family::nvidia) {
    const bool is_tf32 = contraction.left->op == Op::round_tf32 && contraction.right->op == Op::round_tf32;
    if (input == DType::f32 && !is_tf32) return std::nullopt;
    return MatrixUnit{Layout::nvidia, input, 16, 8, 32 / bytes, 8 / bytes, 4};
  }
  if (input == DType::f32) return std::nullopt;
  if (name.starts_with("gfx12")) return MatrixUnit{Layout::rdna4, input, 16, 16, 16, 8, 8};
  return MatrixUnit{Layout::rdna3, input, 16, 16, 16, 16, 8};
}

Expr as_matrix_input(Expr operand, const MatrixUnit& unit) {
  return unit.input == DType::f32 ? operand : cast(operand[0], unit.input);
}

Expr matrix_multiply(const MatrixUnit& unit, std::vector<Expr> operands) {
  ExprPool& pool = *operands[0]->pool;
  const Integers layout{static_cast<std::int64_t>(unit.layout)};
  return pool.intern({Op::matrix_multiply, DType::f32, false, unit.results, std::move(operands), layout});
}

} // namespace baregpu::compiler
