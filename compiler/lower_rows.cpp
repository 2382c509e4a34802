#include "compiler/element.hpp"
#include "compiler/index.hpp"
#include "compiler/lower.hpp"

#include <algorithm>

namespace baregpu::compiler {
namespace {

constexpr std::int64_t max_kept_terms = 1 << 16;
constexpr std::int64_t prefetch_distance = 8;
/// A smaller array is likely to be in a near cache already.
constexpr std::int64_t min_prefetched_elements = 1 << 17;
constexpr std::int64_t prefetched_elements_ahead = 512;

/// The axes of one loop, with the vectorised one last.
struct Nest {
  std::vector<Axis> axes;
  Integers unroll;
  int lanes = 1;
  bool is_vectorized = false;

  Space space(ExprPool& pool) const {
    Integers widths = unroll;
    if (!widths.empty()) widths.back() *= lanes;
    return {pool, axes, widths};
  }
};

/// Whether a float is a product of two integers so short that many such products fit in an i32.
bool is_short_product(Expr value) {
  if (value->op != Op::cast || value[0]->op != Op::multiply || value[0]->dtype != DType::i32) return false;
  std::size_t bytes = 0;
  for (const Expr factor : value[0]->operands)
    bytes += factor->op == Op::cast && !is_float(factor[0]->dtype) ? size_of(factor[0]->dtype) : 4;
  return bytes <= 3;
}

/// Sums a step's terms down to the width of `sum` first, so that they are scaled once.
Expr add_scaled(const ScaledTerms& terms, Point& point, int lanes, Expr sum) {
  const int width = sum->lanes;
  Expr partial;
  if (!terms.right && is_short_product(terms.left) && lanes > width) {
    // Adding neighbours first is the shape of the instructions that multiply pairs of 16-bit integers.
    const Expr products = spread(point(terms.left[0]), lanes);
    const Expr pairs = take_lanes(products, 0, lanes / 2, 2) + take_lanes(products, 1, lanes / 2, 2);
    partial = cast(fold_lanes(Op::add, pairs, width), sum->dtype);
  } else {
    const Expr left = spread(point(terms.left), lanes);
    const Expr right = spread(terms.right ? point(terms.right) : real_like(left, 1), lanes);
    partial = take_lanes(left, 0, width) * take_lanes(right, 0, width);
    for (int first = width; first < lanes; first += width) {
      partial = fma(take_lanes(left, first, width), take_lanes(right, first, width), partial);
    }
  }
  return fma(partial, point(terms.scale), sum);
}

class RowLowering {
public:
  RowLowering(const Kernel& kernel, const Target& target, const Tuning& tuning)
      : kernel_(kernel), target_(target), tuning_(tuning), pool_(*kernel.pool), builder_(kernel) {
    const std::vector<bool> is_row = row_axes(kernel);
    rows_ = nest([&](std::size_t i) { return static_cast<bool>(is_row[i]); });
    columns_ = nest([&](std::size_t i) { return !is_row[i] && kernel.axes[i].loop <= serial_loop; });
  }

  Program run() {
    member_ = pool_.index(0);
    if (target_.is_gpu()) {
      spread_over_threads();
    } else {
      spread_over_cpu_groups();
    }
    return builder_.finish();
  }

private:
  Nest nest(FunctionRef<bool(std::size_t)> has_axis) const {
    Nest result;
    for (const bool vectorized : {false, true}) {
      for (std::size_t i = 0; i < kernel_.axes.size(); ++i) {
        if (!has_axis(i) || (tuning_.lanes[i] != 0) != vectorized) continue;
        result.axes.push_back(kernel_.axes[i]);
        result.unroll.push_back(tuning_.unroll[i]);
        result.lanes = std::max(tuning_.lanes[i], 1);
        result.is_vectorized = vectorized;
      }
    }
    return result;
  }

  /// The offsets, on each axis, of each of the rows that are computed together.
  std::vector<std::vector<Expr>> row_offsets() {
    std::vector<std::vector<Expr>> all;
    for (std::int64_t row = 0; row < product(rows_.unroll); ++row) {
      std::vector<Expr>& offsets = all.emplace_back(unflatten(pool_.index(row), rows_.unroll));
      if (!offsets.empty()) offsets.back() = (offsets.back() * rows_.lanes) + pool_.lane(rows_.lanes);
    }
    return all;
  }

  void spread_over_threads() {
    const Space space = rows_.space(pool_);
    const std::int64_t rows_in_group = tuning_.split / tuning_.share;
    const Expr group = builder_.group(divide_up(space.steps(), rows_in_group));
    const Expr thread = builder_.thread(tuning_.split);
    // Neighbouring threads go along whichever axis is vectorised, since that is where memory is consecutive.
    member_ = rows_.is_vectorized ? thread / rows_in_group : thread % tuning_.share;
    row_in_group_ = rows_.is_vectorized ? thread % rows_in_group : thread / tuning_.share;
    std::vector<Point> points;
    for (const auto& offsets : row_offsets())
      points.push_back(space.at((group * rows_in_group) + row_in_group_, offsets));
    compute_rows(std::move(points));
  }

  /// Rows that are reduced together are taken from far apart, so that each follows the one before it in memory.
  void bind_cpu_row(const Space& space, Point& point, std::size_t axis, Expr step, Expr offset) const {
    const Axis& along = rows_.axes[axis];
    if (rows_.is_vectorized || along.length || rows_.unroll[axis] == 1 || kernel_.store != Kernel::Store::assign) {
      return space.bind(point, axis, step, offset);
    }
    point.bindings[along.variable] = minimum(step + (offset * space.steps(axis)), along.size - 1);
  }

  /// A workgroup takes a run of pieces, each a stretch of the last axis, so that the inner loop needs no division.
  void spread_over_cpu_groups() {
    const Space space = rows_.space(pool_);
    if (rows_.axes.empty()) return compute_rows({space.origin()});
    const std::size_t last = space.rank() - 1;
    const std::int64_t lines = space.steps() / space.steps(last);
    const std::int64_t stretch = divide_up(space.steps(last), divide_up(tuning_.split, lines));
    Integers counts;
    for (std::size_t axis = 0; axis < last; ++axis) counts.push_back(space.steps(axis));
    counts.push_back(divide_up(space.steps(last), stretch));
    const std::int64_t pieces = product(counts);
    const std::int64_t run = divide_up(pieces, tuning_.split);
    const Expr first = builder_.group(divide_up(pieces, run)) * run;

    builder_.loop(minimum(pool_.index(pieces) - first, run), [&](Expr piece) {
      std::vector<Expr> steps = unflatten(first + piece, counts);
      const Expr start = steps[last] * stretch;
      builder_.loop(minimum(space.live_steps(last) - start, stretch), [&](Expr step) {
        steps[last] = start + step;
        std::vector<Point> points;
        for (const auto& offsets : row_offsets()) {
          Point& point = points.emplace_back(space.origin());
          for (std::size_t axis = 0; axis <= last; ++axis) bind_cpu_row(space, point, axis, steps[axis], offsets[axis]);
        }
        compute_rows(std::move(points));
      });
    });
  }

  void nested_loops(const Nest& loop, const Point& outer, std::size_t axis, FunctionRef<void(const Point&)> body) {
    if (axis == loop.axes.size()) return body(outer);
    const Space space = loop.space(pool_);
    const int lanes = axis + 1 == loop.axes.size() ? loop.lanes : 1;
    const auto run_step = [&](Expr step) {
      Point point = outer;
      space.bind(point, axis, step, pool_.lane(lanes));
      nested_loops(loop, point, axis + 1, body);
    };
    const Axis& along = loop.axes[axis];
    if (along.length || along.loop == output_loop || along.size % lanes == 0) {
      return builder_.loop(space.live_steps(axis), run_step);
    }
    // Only the last step of a reduction overlaps, so the others need no mask.
    builder_.loop(along.size / lanes, run_step);
    run_step(pool_.index(along.size / lanes));
  }

  /// Runs this thread's share of a loop.
  void for_each_point(const Nest& loop, FunctionRef<void(const Point&)> body) {
    const Space space = loop.space(pool_);
    if (tuning_.share == 1) return nested_loops(loop, space.origin(), 0, body);
    builder_.loop(divide_up(space.live_steps(), tuning_.share),
                  [&](Expr turn) { body(space.at((turn * tuning_.share) + member_, pool_.lane(loop.lanes))); });
  }

  /// Combines the partial results of the threads that share a row, and gives each of them the total.
  Expr join_threads(Op combine, Expr partial) {
    const int in_wave = rows_.is_vectorized ? 1 : std::min(tuning_.share, target_.wave_size);
    for (int mask = in_wave / 2; mask > 0; mask /= 2)
      partial = apply(combine, {partial, builder_.exchange(partial, mask)});
    const int parts = tuning_.share / in_wave;
    if (parts == 1) return partial;

    const std::int64_t rows_in_group = tuning_.split / tuning_.share;
    const Memory memory = builder_.allocate_local(partial->dtype, parts * rows_in_group * partial->lanes);
    const auto place = [&](Expr part) {
      return (((part * rows_in_group) + row_in_group_) * partial->lanes) + pool_.lane(partial->lanes);
    };
    builder_.store_if(less(member_ % in_wave, 1), memory, place(member_ / in_wave), builder_.define(partial));
    builder_.barrier();
    Expr total = builder_.load(memory, place(pool_.index(0)));
    for (int part = 1; part < parts; ++part)
      total = apply(combine, {total, builder_.load(memory, place(pool_.index(part)))});
    return total;
  }

  /// Whether a reduction runs over the same points as the stores, and so few that they stay in a cache.
  bool spans_columns(const Nest& loop) const {
    if (loop.axes.size() != 1 || columns_.axes.size() != 1) return false;
    const Axis& along = loop.axes[0];
    const Axis& column = columns_.axes[0];
    return along.size == column.size && along.length == column.length && along.size <= max_kept_terms;
  }

  /// Keeps the terms of a reduction in local memory if the stores need them again and they are costly, as in softmax.
  std::vector<Memory> keep_terms(Expr terms, const Nest& loop, std::size_t row_count) {
    if (target_.is_gpu() || rows_.lanes > 1 || !spans_columns(loop)) return {};
    const Axis& along = loop.axes[0];
    const Axis& column = columns_.axes[0];
    if (terms->op != Op::exp) return {};
    ExprMap renamed{{along.variable, column.variable}};
    const Expr again = substitute(terms, renamed);
    if (!depends_on(kernel_.value, again)) return {};
    std::vector<Memory> memories;
    for (std::size_t i = 0; i < row_count; ++i) memories.push_back(builder_.allocate_local(terms->dtype, along.size));
    kept_.emplace_back(again, memories);
    return memories;
  }

  /// Rows that are vectorised walk down the columns of an array, which the CPU's own prefetcher does not follow.
  void prefetch_ahead(Expr terms, const Nest& loop, const Point& row, Point inner) {
    if (target_.is_gpu() || rows_.lanes == 1 || loop.axes.empty() || loop.axes.back().size < 4 * prefetch_distance)
      return;
    Expr& position = inner.bindings.at(loop.axes.back().variable);
    position = position + prefetch_distance;
    builder_.prefetch((row + inner)(terms));
  }

  /// Softmax and the norms pass over a row several times, and only the first pass and the last touch memory. So the one
  /// before the last asks for the row's results and for the next row, which then arrive while it computes.
  void prefetch_around(Expr reduction, const Nest& loop, const Point& row, const Point& inner) {
    if (target_.is_gpu() || rows_.lanes > 1 || rows_.axes.empty() || !spans_columns(loop)) return;
    const std::vector<Expr> reductions = kernel_.reductions();
    if (reduction != reductions.back() || kernel_.output.size < min_prefetched_elements) return;
    Point here = row + inner;
    here.bindings[columns_.axes[0].variable] = here(loop.axes[0].variable);
    builder_.prefetch(pool_.load(kernel_.output, here(kernel_.index)));

    const Expr first = reductions[0];
    const std::vector<Axis> first_axes = kernel_.axes_of(loop_of(first));
    if (first == reduction || first_axes.size() != 1) return;
    Point next = row + inner;
    next.bindings[first_axes[0].variable] = here(loop.axes[0].variable);
    Expr& position = next.bindings.at(rows_.axes.back().variable);
    position = position + divide_up(prefetched_elements_ahead, loop.axes[0].size);
    builder_.prefetch(next(first[0]));
  }

  void reduce(Expr reduction, std::vector<Point>& rows) {
    const Op combine = combiner_of(reduction);
    const Expr body = reduction[0];
    const Nest loop = nest([&](std::size_t i) { return kernel_.axes[i].loop == loop_of(reduction); });
    const int register_lanes = target_.is_gpu() ? 1 : target_.vector_bytes / 4;
    std::optional<ScaledTerms> scaled;
    if (loop.lanes > register_lanes && loop.axes.back().size % loop.lanes == 0)
      scaled = as_scaled_terms(reduction, loop.axes.back());
    const std::vector<Memory> kept = keep_terms(body, loop, rows.size());

    const Expr neutral = pool_.constant(reduction->dtype, neutral_bits(combine, reduction->dtype));
    std::vector<Expr> totals(rows.size());
    for (Expr& total : totals)
      total = builder_.new_register(neutral, scaled ? register_lanes : rows_.lanes * loop.lanes);
    const auto accumulate = [&](Point& point, Expr total) {
      if (scaled) return add_scaled(*scaled, point, loop.lanes, total);
      const bool is_dot = combine == Op::add && body->op == Op::multiply && !is_narrow_float(body->dtype);
      return is_dot ? multiply_add(point(body[0]), point(body[1]), total) : apply(combine, {total, point(body)});
    };
    builder_.branch(rows[0].live, [&] {
      for_each_point(loop, [&](const Point& inner) {
        prefetch_ahead(body, loop, rows[0], inner);
        prefetch_around(reduction, loop, rows[0], inner);
        for (std::size_t i = 0; i < rows.size(); ++i) {
          Point point = rows[i] + inner;
          const Expr before = builder_.read(totals[i]);
          builder_.assign(totals[i], where(inner.fresh, accumulate(point, before), before));
          if (!kept.empty()) builder_.store(kept[i], point(loop.axes[0].variable), point(body));
        }
      });
    });
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Expr partial = fold_lanes(combine, builder_.read(totals[i]), rows_.lanes);
      rows[i].bindings[reduction] = builder_.define(join_threads(combine, partial));
    }
  }

  void store(Point point, Expr running) {
    const Expr index = point(kernel_.index);
    Expr value = point(kernel_.value);
    if (kernel_.store == Kernel::Store::assign) return builder_.store_if(point.live, kernel_.output, index, value);
    if (kernel_.store == Kernel::Store::scan) {
      builder_.assign(running, apply(kernel_.combine, {builder_.read(running), value}));
      return builder_.store(kernel_.output, index, builder_.read(running));
    }
    if (kernel_.combine != Op::identity) value = apply(kernel_.combine, {builder_.load(kernel_.output, index), value});
    builder_.store_if(point.fresh & point(kernel_.guard), kernel_.output, index, value);
  }

  void compute_rows(std::vector<Point> rows) {
    for (const Expr reduction : kernel_.reductions()) reduce(reduction, rows);
    std::vector<Expr> running(rows.size());
    if (kernel_.store == Kernel::Store::scan) {
      const Expr neutral = pool_.constant(kernel_.output.dtype, neutral_bits(kernel_.combine, kernel_.output.dtype));
      for (Expr& total : running) total = builder_.new_register(neutral, rows_.lanes);
    }
    const Expr live = rows[0].live;
    for (Point& row : rows) row.live = pool_.truth(true);
    builder_.branch(live, [&] {
      for_each_point(columns_, [&](const Point& column) {
        for (std::size_t i = 0; i < rows.size(); ++i) {
          Point point = rows[i] + column;
          for (const auto& [terms, memories] : kept_)
            point.bindings[terms] = builder_.load(memories[i], point(columns_.axes[0].variable));
          store(std::move(point), running[i]);
        }
      });
    });
  }

  const Kernel& kernel_;
  const Target& target_;
  const Tuning& tuning_;
  ExprPool& pool_;
  ProgramBuilder builder_;
  Nest rows_;
  Nest columns_;
  /// This thread's place among those that share its row.
  Expr member_;
  Expr row_in_group_;
  /// Parts of the stored value, and where each of the rows has kept them.
  std::vector<std::pair<Expr, std::vector<Memory>>> kept_;
};

} // namespace

Program lower_rows(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  return RowLowering(kernel, target, tuning).run();
}

} // namespace baregpu::compiler
