#include "compiler/tile_product.hpp"

#include "compiler/index.hpp"
#include "compiler/lower.hpp"

#include <algorithm>
#include <numeric>

namespace baregpu::compiler {
namespace {

/// Keeps the lines of a tile in different banks, and aligned for the widest load.
constexpr int padding_bytes = 16;

} // namespace

int TileProduct::thread_count(const Target& target, const Tuning& tuning) {
  const int blocks = (tuning.tile[0] / tuning.block[0]) * (tuning.tile[1] / tuning.block[1]);
  return tuning.tensor_core ? blocks * target.wave_size : blocks;
}

std::int64_t TileProduct::local_bytes(const Tuning& tuning, DType staged) {
  const auto [m, n, k] = tuning.tile;
  const std::int64_t padded_lines = tuning.tensor_core ? m + n : 2 * k;
  return 2 * (((m + n) * k * static_cast<std::int64_t>(size_of(staged))) + ((padded_lines + 4) * padding_bytes));
}

TileProduct::TileProduct(ProgramBuilder& builder, const Target& target, const Tuning& tuning,
                         const Contraction& product, Expr thread, int buffers)
    : builder_(builder), target_(target), tuning_(tuning), pool_(*thread->pool), k_(product.k), depth_(tuning.tile[2]),
      threads_(thread_count(target, tuning)), thread_(thread), zero_(pool_.constant(product.left->dtype, 0)) {
  if (tuning.tensor_core) unit_ = find_matrix_unit(target, product);
  stages_ = {plan_stage(product.left, product.m, tuning.tile[0], buffers),
             plan_stage(product.right, product.n, tuning.tile[1], buffers)};
  place_sums();
}

TileProduct::Stage TileProduct::plan_stage(Expr value, const std::vector<Axis>& axes, int lines, int buffers) {
  Stage stage{unit_ ? as_matrix_input(value, *unit_) : value, axes, lines};
  const auto coalescing = [&](const std::vector<Axis>& along) {
    return load_cost(value, Space::along_last(pool_, along, 2));
  };
  stage.fetches_along_k = coalescing(k_) <= coalescing(axes);
  const std::vector<Axis>& along = stage.fetches_along_k ? k_ : axes;
  const auto cost = [&](int width) { return load_cost(value, Space::flat(pool_, along, width)); };
  const int bytes = static_cast<int>(size_of(stage.value->dtype));
  const int widest =
      std::min({target_.vector_bytes / bytes, lines * depth_ / threads_, stage.fetches_along_k ? depth_ : lines});
  stage.width = static_cast<int>(std::gcd<std::int64_t>(point_count(along), widest));
  while (stage.width > 1 && cost(stage.width) > cost(1)) stage.width /= 2;

  // A tensor core wants runs along k; a thread that multiplies by itself wants runs of lines.
  stage.line_stride = unit_ ? depth_ + (padding_bytes / bytes) : 1;
  stage.k_stride = unit_ ? 1 : lines + (padding_bytes / bytes);
  stage.buffer_stride = unit_ ? lines * stage.line_stride : depth_ * stage.k_stride;
  stage.memory = builder_.allocate_local(stage.value->dtype, buffers * stage.buffer_stride);
  return stage;
}

int TileProduct::run_of(Side side) const { return std::min(tuning_.block[side], 4); }

/// Without tensor cores, a thread's lines come in short runs, interleaved with those of its neighbours.
Expr TileProduct::thread_lines(Side side, int run) const {
  const int across = tuning_.tile[right] / tuning_.block[right];
  const Expr place = side == left ? thread_ / across : thread_ % across;
  return ((place + (run * (tuning_.tile[side] / tuning_.block[side]))) * run_of(side)) + pool_.lane(run_of(side));
}

Expr TileProduct::wave_start(Side side) const {
  const Expr wave = thread_ / target_.wave_size;
  const int across = tuning_.tile[right] / tuning_.block[right];
  return (side == left ? wave / across : wave % across) * tuning_.block[side];
}

void TileProduct::place_sums() {
  const Expr lane = thread_ % target_.wave_size;
  for (int row = 0; row < tuning_.block[left]; row += unit_ ? unit_->m : 1) {
    for (int column = 0; column < tuning_.block[right]; column += unit_ ? unit_->n : run_of(right)) {
      Sums& sums = sums_.emplace_back();
      if (!unit_) {
        sums.rows = {lane_of(thread_lines(left, row / run_of(left)), row % run_of(left))};
        sums.columns = {thread_lines(right, column / run_of(right))};
        continue;
      }
      for (int i = 0; i < unit_->results; ++i) {
        sums.rows.push_back(wave_start(left) + row + unit_->result_row(lane, i));
        sums.columns.push_back(wave_start(right) + column + unit_->result_column(lane, i));
      }
    }
  }
}

void TileProduct::start(const Point& batch, Expr first_row, Expr first_column) {
  batch_ = batch;
  stages_[left].first_line = first_row;
  stages_[right].first_line = first_column;
  for (Sums& sums : sums_) sums.values = builder_.new_register(zero_, unit_ ? unit_->results : run_of(right));
}

std::vector<TileProduct::Parcel> TileProduct::fetch(Side side, Expr stretch) {
  const Stage& stage = stages_[side];
  const int k_width = stage.fetches_along_k ? stage.width : 1;
  const int line_width = stage.width / k_width;
  const Space lines = Space::flat(pool_, stage.axes, line_width);
  const Space ks = Space::flat(pool_, k_, k_width);
  const int across = (stage.fetches_along_k ? depth_ : stage.lines) / stage.width;
  std::vector<Parcel> parcels;
  for (int first = 0; first < stage.lines * depth_ / stage.width; first += threads_) {
    const Expr inner = (thread_ + first) % across * stage.width;
    const Expr outer = (thread_ + first) / across;
    const Expr line = (stage.fetches_along_k ? outer : inner) + pool_.lane(line_width);
    const Expr k = (stage.fetches_along_k ? inner : outer) + pool_.lane(k_width);
    const Point along = ks.at((stretch * depth_) + k);
    const Expr value = (batch_ + lines.at(stage.first_line + line) + along)(stage.value);
    // Only the load is placed here. The mask comes with the store, so that nothing waits for the load before then.
    parcels.push_back({side, line, k, where(along.fresh, builder_.define(value), pool_.constant(value->dtype, 0))});
  }
  return parcels;
}

void TileProduct::deliver(const std::vector<Parcel>& parcels, Expr buffer) {
  for (const auto& [side, line, k, value] : parcels)
    builder_.store(stages_[side].memory, stages_[side].place(buffer, line, k), value);
  builder_.barrier();
}

void TileProduct::accumulate() {
  const auto fetch_both = [&](Expr stretch) {
    std::vector<Parcel> parcels = fetch(left, stretch);
    for (const Parcel& parcel : fetch(right, stretch)) parcels.push_back(parcel);
    return parcels;
  };
  const Expr last = maximum(divide_up(Space::flat(pool_, k_, 1).live_steps(), depth_), 1) - 1;
  deliver(fetch_both(pool_.index(0)), pool_.index(0));
  builder_.loop(last, [&](Expr stretch) {
    const std::vector<Parcel> next = fetch_both(stretch + 1);
    multiply(stretch % 2);
    deliver(next, (stretch + 1) % 2);
  });
  multiply(last % 2);
}

void TileProduct::multiply(Expr buffer) {
  if (unit_) return multiply_in_waves(buffer);
  multiply_in_threads(buffer);
}

void TileProduct::multiply_in_threads(Expr buffer) {
  const int unroll = std::min(depth_, 2);
  builder_.loop(depth_ / unroll, [&](Expr turn) {
    for (int step = 0; step < unroll; ++step) {
      std::vector<Expr> runs[2];
      for (const Side side : {left, right}) {
        for (int run = 0; run < tuning_.block[side] / run_of(side); ++run) {
          const Expr place = stages_[side].place(buffer, thread_lines(side, run), (turn * unroll) + step);
          runs[side].push_back(builder_.load(stages_[side].memory, place));
        }
      }
      auto sums = sums_.begin();
      for (int row = 0; row < tuning_.block[left]; ++row) {
        const Expr factor = lane_of(runs[left][row / run_of(left)], row % run_of(left));
        for (const Expr run : runs[right]) {
          const Expr values = (sums++)->values;
          builder_.assign(values, multiply_add(factor, run, builder_.read(values)));
        }
      }
    }
  });
}

void TileProduct::multiply_in_waves(Expr buffer) {
  const MatrixUnit& unit = *unit_;
  const Expr lane = thread_ % target_.wave_size;
  for (int k = 0; k < depth_; k += unit.k) {
    const auto load = [&](Side side, int line) {
      const Expr run = unit.operand_start(lane) + k + pool_.lane(unit.run);
      return builder_.load(stages_[side].memory,
                           stages_[side].place(buffer, wave_start(side) + line + unit.operand_line(lane), run));
    };
    std::vector<Expr> columns;
    for (int column = 0; column < tuning_.block[right]; column += unit.n) columns.push_back(load(right, column));
    auto sums = sums_.begin();
    for (int row = 0; row < tuning_.block[left]; row += unit.m) {
      std::vector<Expr> rows{load(left, row)};
      if (unit.layout == MatrixUnit::Layout::nvidia) rows.push_back(load(left, row + 8));
      for (const Expr column : columns) {
        const Expr values = (sums++)->values;
        std::vector<Expr> operands = rows;
        operands.insert(operands.end(), {column, builder_.read(values)});
        builder_.assign(values, matrix_multiply(unit, std::move(operands)));
      }
    }
  }
}

void TileProduct::for_each_sum(FunctionRef<void(Expr row, Expr column, Expr sum)> visit) {
  for (const Sums& sums : sums_) {
    const Expr values = builder_.read(sums.values);
    if (!unit_ && point_count(stages_[right].axes) % values->lanes == 0) {
      visit(sums.rows[0], sums.columns[0], values);
      continue;
    }
    for (int i = 0; i < values->lanes; ++i) {
      visit(sums.rows[unit_ ? i : 0], unit_ ? sums.columns[i] : lane_of(sums.columns[0], i), lane_of(values, i));
    }
  }
}

void TileProduct::scale_rows(FunctionRef<Expr(Expr row)> factor) {
  ExprMap known;
  for (const Sums& sums : sums_) {
    std::vector<Expr> factors;
    for (const Expr row : sums.rows) {
      if (!known.contains(row)) known[row] = factor(row);
      factors.push_back(known[row]);
    }
    builder_.assign(sums.values, builder_.read(sums.values) * pack(std::move(factors)));
  }
}

void TileProduct::store(const Kernel& kernel, FunctionRef<Expr(Point& point, Expr sum)> value) {
  for_each_sum([&](Expr row, Expr column, Expr sum) {
    const Point m = Space::flat(pool_, stages_[left].axes, 1).at(stages_[left].first_line + row);
    const Point n = Space::flat(pool_, stages_[right].axes, sum->lanes).at(stages_[right].first_line + column);
    Point point = batch_ + m + n;
    const Expr result = value(point, sum);
    builder_.store_if(point.live, kernel.output, point(kernel.index), result);
  });
}

void for_this_tile(ProgramBuilder& builder, const Contraction& whole, const Tuning& tuning,
                   FunctionRef<void(const Point& batch, Expr first_row, Expr first_column)> body) {
  ExprPool& pool = *whole.right->pool;
  const Space batches = Space::along_last(pool, whole.batch, 1);
  const Space m = Space::flat(pool, whole.m, 1);
  const Space n = Space::flat(pool, whole.n, 1);
  const Integers counts{batches.steps(), divide_up(m.steps(), tuning.tile[0]), divide_up(n.steps(), tuning.tile[1])};
  const std::vector<Expr> place = unflatten(builder.group(product(counts)), counts);
  const Point batch = batches.at(place[0]);
  const Expr row = place[1] * tuning.tile[0];
  const Expr column = place[2] * tuning.tile[1];
  builder.branch(batch.live & less(row, m.live_steps()) & less(column, n.live_steps()),
                 [&] { body(batch, row, column); });
}

} // namespace baregpu::compiler
