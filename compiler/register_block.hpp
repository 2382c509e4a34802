#pragma once

#include "compiler/program.hpp"

namespace baregpu::compiler {

/// Sums of a product that stay in the CPU's vector registers: some rows of a few vectors each.
class RegisterBlock {
public:
  using Element = FunctionRef<Expr(int row, int vector)>;

  RegisterBlock(ProgramBuilder& builder, int rows, int vectors, int lanes, Element initial);

  void assign(Element value);
  /// One step of the product: each sum gains its row's scalar times its vector.
  void add_products(FunctionRef<Expr(int row)> left, FunctionRef<Expr(int vector)> right);
  void for_each(FunctionRef<void(int row, int vector, Expr sum)> visit);

private:
  ProgramBuilder& builder_;
  int vectors_;
  std::vector<Expr> sums_;
};

/// Runs `body` for 0 to below `count`, with `unroll` steps to a turn of the loop.
void unrolled_loop(ProgramBuilder& builder, Expr count, int unroll, FunctionRef<void(Expr step)> body);

/// The square whose vector i has lane j equal to lane i of row(j).
std::vector<Expr> transposed(int lanes, FunctionRef<Expr(int)> row);
/// What that adds to the load_cost() of each vector.
inline constexpr int transposing_cost = 4;

} // namespace baregpu::compiler
