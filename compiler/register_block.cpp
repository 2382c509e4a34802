#include "compiler/register_block.hpp"

#include "compiler/lower.hpp"

namespace baregpu::compiler {

RegisterBlock::RegisterBlock(ProgramBuilder& builder, int rows, int vectors, int lanes, Element initial)
    : builder_(builder), vectors_(vectors) {
  for (int i = 0; i < rows * vectors; ++i)
    sums_.push_back(builder.new_register(initial(i / vectors, i % vectors), lanes));
}

void RegisterBlock::assign(Element value) {
  for (int i = 0; i < std::ssize(sums_); ++i) builder_.assign(sums_[i], value(i / vectors_, i % vectors_));
}

void RegisterBlock::add_products(FunctionRef<Expr(int row)> left, FunctionRef<Expr(int vector)> right) {
  std::vector<Expr> vectors;
  for (int vector = 0; vector < vectors_; ++vector) vectors.push_back(right(vector));
  Expr scalar;
  assign([&](int row, int vector) {
    if (vector == 0) scalar = left(row);
    return multiply_add(scalar, vectors[vector], builder_.read(sums_[(row * vectors_) + vector]));
  });
}

void RegisterBlock::for_each(FunctionRef<void(int row, int vector, Expr sum)> visit) {
  for (int i = 0; i < std::ssize(sums_); ++i) visit(i / vectors_, i % vectors_, builder_.read(sums_[i]));
}

void unrolled_loop(ProgramBuilder& builder, Expr count, int unroll, FunctionRef<void(Expr step)> body) {
  builder.loop(count / unroll, [&](Expr turn) {
    for (int step = 0; step < unroll; ++step) body((turn * unroll) + step);
  });
  builder.loop(count % unroll, [&](Expr step) { body((count / unroll * unroll) + step); });
}

std::vector<Expr> transposed(int lanes, FunctionRef<Expr(int)> row) {
  std::vector<Expr> rows;
  for (int i = 0; i < lanes; ++i) rows.push_back(spread(row(i), lanes));
  // Rows and lanes are swapped one bit of their numbers at a time.
  for (int bit = 1; bit < lanes; bit *= 2) {
    Integers low;
    Integers high;
    for (int lane = 0; lane < lanes; ++lane) {
      low.push_back((lane & bit) == 0 ? lane : lanes + lane - bit);
      high.push_back(low.back() + bit);
    }
    for (int i = 0; i < lanes; ++i) {
      if ((i & bit) != 0) continue;
      const Expr first = rows[i];
      rows[i] = shuffle(first, rows[i + bit], low);
      rows[i + bit] = shuffle(first, rows[i + bit], high);
    }
  }
  return rows;
}

} // namespace baregpu::compiler
