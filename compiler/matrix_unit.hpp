#pragma once

#include "compiler/kernel.hpp"
#include "compiler/target.hpp"

namespace baregpu::compiler {

/// A tensor-core instruction: a wave adds the product of an m x k and a k x n matrix to an m x n one.
///
/// Each lane holds `run` consecutive values along k of one row of the left matrix (two rows on NVIDIA) and of one
/// column of the right. The hardware numbers k otherwise, but alike on both sides, which leaves the sum the same.
struct MatrixUnit {
  enum class Layout { rdna3, rdna4, cdna, nvidia };

  Layout layout;
  /// f32 stands for tf32 on NVIDIA.
  DType input;
  int m;
  int n;
  int k;
  int run;
  /// The f32 results in each lane.
  int results;

  /// The row of the left matrix, and the column of the right, that a lane holds. NVIDIA's second row is 8 further.
  Expr operand_line(Expr lane) const;
  Expr operand_start(Expr lane) const;
  Expr result_row(Expr lane, int result) const;
  Expr result_column(Expr lane, int result) const;
};

/// The unit that can multiply a contraction's operands exactly, if the target has one.
std::optional<MatrixUnit> find_matrix_unit(const Target& target, const Contraction& contraction);
/// One of the contraction's operands in the unit's input type.
Expr as_matrix_input(Expr operand, const MatrixUnit& unit);
/// Operands: the left matrix's one or two runs, the right one's, and the sums so far.
Expr matrix_multiply(const MatrixUnit& unit, std::vector<Expr> operands);

} // namespace baregpu::compiler
