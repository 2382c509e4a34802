#pragma once

#include "compiler/matrix_unit.hpp"
#include "compiler/program.hpp"
#include "compiler/tuning.hpp"

namespace baregpu::compiler {

/// A GPU workgroup's product of two tiles that pass through local memory, summed in its threads' registers.
/// A line is a row of the left operand or a column of the right.
class TileProduct {
public:
  enum Side { left, right };

  /// A vector that this thread carries from global to local memory.
  struct Parcel {
    Side side;
    Expr line;
    Expr k;
    Expr value;
  };

  static int thread_count(const Target& target, const Tuning& tuning);
  static std::int64_t local_bytes(const Tuning& tuning, DType staged);

  /// Local memory holds `buffers` stretches of k: two for accumulate().
  TileProduct(ProgramBuilder& builder, const Target& target, const Tuning& tuning, const Contraction& product,
              Expr thread, int buffers);

  /// Moves the tile, and sets its sums to zero.
  void start(const Point& batch, Expr first_row, Expr first_column);
  /// Adds the product over all of k. While one stretch is multiplied the next is on its way to the other buffer, so
  /// each needs one barrier. There is none after the last.
  void accumulate();

  // The steps of accumulate().
  std::vector<Parcel> fetch(Side side, Expr stretch);
  /// Ends with a barrier.
  void deliver(const std::vector<Parcel>& parcels, Expr buffer);
  void multiply(Expr buffer);
  /// The type in which the operands lie in local memory.
  DType staged_type() const { return stages_[left].value->dtype; }

  /// Visits this thread's sums with their places in the tile. The lanes of a sum, if it has several, are neighbouring
  /// columns from a multiple of their number on.
  void for_each_sum(FunctionRef<void(Expr row, Expr column, Expr sum)> visit);
  void scale_rows(FunctionRef<Expr(Expr row)> factor);
  /// Stores the kernel's value at each point of the tile that exists, given the sum there.
  void store(const Kernel& kernel, FunctionRef<Expr(Point& point, Expr sum)> value);

private:
  /// One operand's way into local memory.
  struct Stage {
    Expr value;
    std::vector<Axis> axes;
    int lines = 0;
    /// Each thread fetches vectors of this width, along k or along the lines.
    int width = 1;
    bool fetches_along_k = false;
    Memory memory;
    std::int64_t line_stride = 0;
    std::int64_t k_stride = 0;
    std::int64_t buffer_stride = 0;
    Expr first_line;

    Expr place(Expr buffer, Expr line, Expr k) const {
      return (buffer * buffer_stride) + (line * line_stride) + (k * k_stride);
    }
  };

  /// A register of sums, and the row and column of each of its lanes.
  struct Sums {
    Expr values;
    std::vector<Expr> rows;
    std::vector<Expr> columns;
  };

  Stage plan_stage(Expr value, const std::vector<Axis>& axes, int lines, int buffers);
  int run_of(Side side) const;
  Expr thread_lines(Side side, int run) const;
  Expr wave_start(Side side) const;
  void place_sums();
  void multiply_in_threads(Expr buffer);
  void multiply_in_waves(Expr buffer);

  ProgramBuilder& builder_;
  const Target& target_;
  Tuning tuning_;
  ExprPool& pool_;
  std::vector<Axis> k_;
  int depth_;
  int threads_;
  Expr thread_;
  Expr zero_;
  std::optional<MatrixUnit> unit_;
  std::array<Stage, 2> stages_;
  Point batch_;
  std::vector<Sums> sums_;
};

/// Gives each workgroup one tile of a product's result, and skips those past a symbolic length.
void for_this_tile(ProgramBuilder& builder, const Contraction& whole, const Tuning& tuning,
                   FunctionRef<void(const Point& batch, Expr first_row, Expr first_column)> body);

} // namespace baregpu::compiler
