#pragma once

#include "compiler/kernel.hpp"

namespace baregpu::compiler {

struct Statement {
  enum class Kind {
    loop,   ///< Runs up to its `end` with `variable` from 0 to below the operand.
    branch, ///< Runs up to its `end` if the operand holds.
    end,
    define,   ///< Computes the operand here, as `variable`.
    assign,   ///< Puts the operand in the register `variable`.
    read,     ///< Defines `variable` as what the register `source` holds.
    store,    ///< Operands: an index, and a value whose lanes go to consecutive elements of `memory`.
    prefetch, ///< Asks for the cache line of `memory` at the operand, which may lie outside it.
    barrier,  ///< Waits for the workgroup, and makes its stores to local memory visible.
    group_id, ///< Defines `variable` as the workgroup's place along the grid's axis `dimension`.
    thread_id,
  };

  Kind kind;
  Expr variable;
  std::vector<Expr> operands;
  Expr source;
  Memory memory;
  int dimension = 0;
};

struct LaunchShape {
  std::uint32_t groups_x = 1;
  std::uint32_t groups_y = 1;
  std::uint32_t threads = 1;
  std::int64_t local_bytes = 0;
};

/// A kernel as loops and stores. An expression that no statement defines is computed wherever it is used.
struct Program {
  std::shared_ptr<ExprPool> pool;
  std::vector<Statement> statements;
  LaunchShape launch;
  int buffer_count = 0;
  int symbol_count = 0;
};

/// Asserts that blocks nest, and that each variable is defined where it is used.
void verify(const Program& program);
std::string to_string(const Program& program);

class ProgramBuilder {
public:
  explicit ProgramBuilder(const Kernel& kernel);
  Program finish() { return std::move(program_); }

  /// Sets the number of workgroups and gives this one's number. A few more may run, and then it can be that high.
  Expr group(std::int64_t count);
  Expr thread(std::int64_t count);
  Memory allocate_local(DType dtype, std::int64_t size);

  void loop(Expr count, FunctionRef<void(Expr)> body);
  void loop(std::int64_t count, FunctionRef<void(Expr)> body) { loop(program_.pool->index(count), body); }
  void branch(Expr condition, FunctionRef<void()> body);
  void barrier();

  Expr define(Expr value);
  /// An index with narrower bounds, which the caller knows to hold here. For the CPU, where indices have one type.
  Expr assume(Expr index, std::int64_t low, std::int64_t high);
  Expr new_register(Expr initial, int lanes);
  void assign(Expr target, Expr value);
  Expr read(Expr source);
  /// A scalar from the thread whose place in the wave is this one's xor `mask`. The whole wave must take part.
  Expr exchange(Expr value, int mask);

  /// Reads memory that the program also writes.
  Expr load(const Memory& memory, Expr index);
  void store(const Memory& memory, Expr index, Expr value);
  void store_if(Expr guard, const Memory& memory, Expr index, Expr value);
  /// Asks the CPU for the consecutive loads under a value that will be needed soon.
  void prefetch(Expr value);

private:
  Program program_;
  std::int64_t loads_ = 0;
};

/// A value with exactly this many lanes.
Expr spread(Expr value, int lanes);
/// `count` lanes, from `first` on in steps of `step`.
Expr take_lanes(Expr vector, int first, int count, int step = 1);
/// Combines the halves of a vector until it has `lanes_left` lanes.
Expr fold_lanes(Op combine, Expr vector, int lanes_left);

/// Where a kernel's axes stand at one step of a loop.
struct Point {
  ExprMap bindings;
  /// False in lanes that repeat an earlier point or lie past a symbolic length. They must not be reduced.
  Expr fresh;
  /// A scalar that is false if the whole step can be skipped.
  Expr live;

  /// This point and one on other axes.
  Point operator+(const Point& other) const;
  Expr operator()(Expr expr) { return substitute(expr, bindings); }
};

/// Walks axes in steps that cover `width` neighbouring points on each.
///
/// A step that would pass the end of an axis is moved back to overlap the one before. So no access needs a mask, and
/// any size works: a point that is reached twice is stored twice, with the same value.
class Space {
public:
  Space(ExprPool& pool, std::vector<Axis> axes, Integers widths);
  /// With a width on the last axis only.
  static Space along_last(ExprPool& pool, std::vector<Axis> axes, std::int64_t width);
  /// As if the axes were one.
  static Space flat(ExprPool& pool, std::vector<Axis> axes, std::int64_t width);

  std::size_t rank() const { return axes_.size(); }
  std::int64_t width() const { return widths_.empty() ? 1 : widths_.back(); }
  std::int64_t steps() const;
  std::int64_t steps(std::size_t axis) const;
  /// The steps up to the last that can be live.
  Expr live_steps() const;
  Expr live_steps(std::size_t axis) const;

  Point origin() const { return {{}, pool_->truth(true), pool_->truth(true)}; }
  /// Adds one axis to a point. `offset` is below the axis's width.
  void bind(Point& point, std::size_t axis, Expr step, Expr offset) const;
  /// One step through all the axes, with an offset for each.
  Point at(Expr step, std::span<const Expr> offsets) const;
  /// With an offset on the last axis only.
  Point at(Expr step, Expr offset) const;
  Point at(Expr position) const { return at(position / width(), position % width()); }

private:
  ExprPool* pool_;
  std::vector<Axis> axes_;
  Integers widths_;
  /// What the only axis of a flat space is made of.
  std::vector<Axis> parts_;
};

/// About how many instructions the loads under a value take.
int load_cost(Expr value);
/// The same, for one step of a space with a lane for each point of its width.
int load_cost(Expr value, const Space& space);

} // namespace baregpu::compiler
