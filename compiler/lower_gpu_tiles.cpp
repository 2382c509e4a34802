// A workgroup computes one tile of the result. While it multiplies one stretch of k from local memory, the next is on
// its way from global memory to the other half of the buffer, so that each stretch needs one barrier.

#include "compiler/index.hpp"
#include "compiler/lower.hpp"
#include "compiler/matrix_unit.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace baregpu::compiler {
namespace {

/// Keeps the lines of a tile in different banks, and aligned for the widest load.
constexpr int padding_bytes = 16;

int thread_count(const Target& target, const Tuning& tuning) {
  const int blocks = (tuning.tile[0] / tuning.block[0]) * (tuning.tile[1] / tuning.block[1]);
  return tuning.tensor_core ? blocks * target.wave_size : blocks;
}

/// One operand's way into local memory. A line is a row of the left operand or a column of the right.
struct Stage {
  Expr value;
  std::vector<Axis> axes;
  int lines = 0;
  Expr first_line;

  /// Each thread fetches vectors of this width, along k or along the lines.
  int width = 1;
  bool fetches_along_k = false;

  Memory memory;
  std::int64_t line_stride = 0;
  std::int64_t k_stride = 0;

  Expr place(Expr half, Expr line, Expr k) const {
    return (half * (memory.size / 2)) + (line * line_stride) + (k * k_stride);
  }
};

class GpuTiles {
public:
  GpuTiles(const Kernel& kernel, const Target& target, const Tuning& tuning)
      : kernel_(kernel), target_(target), tuning_(tuning), pool_(*kernel.pool),
        product_(as_contraction(kernel).value()), builder_(kernel), depth_(tuning.tile[2]),
        threads_(thread_count(target, tuning)) {
    if (tuning.tensor_core) unit_ = find_matrix_unit(target, product_);
  }

  Program run() {
    const Space batches = Space::along_last(pool_, product_.batch, 1);
    const Space m = Space::flat(pool_, product_.m, 1);
    const Space n = Space::flat(pool_, product_.n, 1);
    const Integers counts{batches.steps(), divide_up(m.steps(), tuning_.tile[0]),
                          divide_up(n.steps(), tuning_.tile[1])};
    const std::vector<Expr> place = unflatten(builder_.group(product(counts)), counts);
    thread_ = builder_.thread(threads_);
    batch_ = batches.at(place[0]);
    stages_ = {plan_stage(product_.left, product_.m, tuning_.tile[0], place[1]),
               plan_stage(product_.right, product_.n, tuning_.tile[1], place[2])};
    const Expr is_live = less(stages_[0].first_line, m.live_steps()) & less(stages_[1].first_line, n.live_steps());
    builder_.branch(batch_.live & is_live, [&] { compute_tile(); });
    return builder_.finish();
  }

private:
  Stage plan_stage(Expr value, const std::vector<Axis>& axes, int lines, Expr tile) {
    Stage stage{unit_ ? as_matrix_input(value, *unit_) : value, axes, lines, tile * lines};
    const auto cost = [&](const std::vector<Axis>& along, int width) {
      return load_cost(value, Space::flat(pool_, along, width));
    };
    const auto coalescing = [&](const std::vector<Axis>& along) {
      return load_cost(value, Space::along_last(pool_, along, 2));
    };
    stage.fetches_along_k = coalescing(product_.k) <= coalescing(axes);
    const std::vector<Axis>& along = stage.fetches_along_k ? product_.k : axes;
    const int bytes = static_cast<int>(size_of(stage.value->dtype));
    const int widest =
        std::min({target_.vector_bytes / bytes, lines * depth_ / threads_, stage.fetches_along_k ? depth_ : lines});
    stage.width = static_cast<int>(std::gcd<std::int64_t>(point_count(along), widest));
    while (stage.width > 1 && cost(along, stage.width) > cost(along, 1)) stage.width /= 2;

    // A tensor core wants runs along k; a thread that multiplies by itself wants runs of lines.
    stage.line_stride = unit_ ? depth_ + (padding_bytes / bytes) : 1;
    stage.k_stride = unit_ ? 1 : lines + (padding_bytes / bytes);
    stage.memory =
        builder_.allocate_local(stage.value->dtype, 2 * (unit_ ? lines * stage.line_stride : depth_ * stage.k_stride));
    return stage;
  }

  /// A vector that this thread carries from global to local memory.
  struct Parcel {
    const Stage* stage;
    Expr line;
    Expr k;
    Expr value;
  };

  std::vector<Parcel> fetch(Expr stretch) {
    std::vector<Parcel> parcels;
    for (const Stage& stage : stages_) {
      const int k_width = stage.fetches_along_k ? stage.width : 1;
      const int line_width = stage.width / k_width;
      const Space lines = Space::flat(pool_, stage.axes, line_width);
      const Space ks = Space::flat(pool_, product_.k, k_width);
      const int across = (stage.fetches_along_k ? depth_ : stage.lines) / stage.width;
      for (int first = 0; first < stage.lines * depth_ / stage.width; first += threads_) {
        const Expr inner = (thread_ + first) % across * stage.width;
        const Expr outer = (thread_ + first) / across;
        const Expr line = (stage.fetches_along_k ? outer : inner) + pool_.lane(line_width);
        const Expr k = (stage.fetches_along_k ? inner : outer) + pool_.lane(k_width);
        const Point along = ks.at((stretch * depth_) + k);
        const Expr value = (batch_ + lines.at(stage.first_line + line) + along)(stage.value);
        parcels.push_back(
            {&stage, line, k, where(along.fresh, builder_.define(value), pool_.constant(value->dtype, 0))});
      }
    }
    return parcels;
  }

  void deliver(const std::vector<Parcel>& parcels, Expr half) {
    for (const auto& [stage, line, k, value] : parcels)
      builder_.store(stage->memory, stage->place(half, line, k), value);
    builder_.barrier();
  }

  void compute_tile() {
    const Expr zero = pool_.constant(product_.reduction->dtype, 0);
    const int lanes = unit_ ? unit_->results : run_of(1);
    const int values = tuning_.block[0] * tuning_.block[1] / (unit_ ? target_.wave_size : 1);
    for (int i = 0; i < values / lanes; ++i) sums_.push_back(builder_.new_register(zero, lanes));

    const auto multiply = [&](Expr half) { unit_ ? multiply_in_waves(half) : multiply_in_threads(half); };
    const Expr last = maximum(divide_up(Space::flat(pool_, product_.k, 1).live_steps(), depth_), 1) - 1;
    deliver(fetch(pool_.index(0)), pool_.index(0));
    builder_.loop(last, [&](Expr stretch) {
      const std::vector<Parcel> next = fetch(stretch + 1);
      multiply(stretch % 2);
      deliver(next, (stretch + 1) % 2);
    });
    multiply(last % 2);
    unit_ ? finish_in_waves() : finish_in_threads();
  }

  void finish(Expr row, Expr column, Expr sum) {
    if (point_count(product_.n) % sum->lanes != 0) {
      for (int lane = 0; lane < sum->lanes; ++lane) finish(row, lane_of(column, lane), lane_of(sum, lane));
      return;
    }
    const Point m = Space::flat(pool_, product_.m, 1).at(stages_[0].first_line + row);
    const Point n = Space::flat(pool_, product_.n, sum->lanes).at(stages_[1].first_line + column);
    Point point = batch_ + m + n;
    point.bindings[product_.reduction] = sum;
    builder_.store_if(point.live, kernel_.output, point(kernel_.index), point(kernel_.value));
  }

  // Without tensor cores, a thread's lines come in short runs, interleaved with those of its neighbours.

  int run_of(int side) const { return std::min(tuning_.block[side], 4); }

  Expr thread_lines(int side, int run) const {
    const int across = tuning_.tile[1] / tuning_.block[1];
    const Expr place = side == 0 ? thread_ / across : thread_ % across;
    return ((place + (run * (tuning_.tile[side] / tuning_.block[side]))) * run_of(side)) + pool_.lane(run_of(side));
  }

  void multiply_in_threads(Expr half) {
    const int unroll = std::min(depth_, 2);
    builder_.loop(depth_ / unroll, [&](Expr turn) {
      for (int step = 0; step < unroll; ++step) {
        std::vector<Expr> runs[2];
        for (int side = 0; side < 2; ++side) {
          const Stage& stage = stages_[side];
          for (int run = 0; run < tuning_.block[side] / run_of(side); ++run) {
            runs[side].push_back(
                builder_.load(stage.memory, stage.place(half, thread_lines(side, run), (turn * unroll) + step)));
          }
        }
        auto sum = sums_.begin();
        for (int row = 0; row < tuning_.block[0]; ++row) {
          const Expr left = lane_of(runs[0][row / run_of(0)], row % run_of(0));
          for (const Expr right : runs[1]) {
            builder_.assign(*sum, multiply_add(left, right, builder_.read(*sum)));
            ++sum;
          }
        }
      }
    });
  }

  void finish_in_threads() {
    auto sum = sums_.begin();
    for (int row = 0; row < tuning_.block[0]; ++row) {
      for (int run = 0; run < tuning_.block[1] / run_of(1); ++run) {
        finish(lane_of(thread_lines(0, row / run_of(0)), row % run_of(0)), thread_lines(1, run), builder_.read(*sum++));
      }
    }
  }

  Expr wave_start(int side) const {
    const Expr wave = thread_ / target_.wave_size;
    const int across = tuning_.tile[1] / tuning_.block[1];
    return (side == 0 ? wave / across : wave % across) * tuning_.block[side];
  }

  void multiply_in_waves(Expr half) {
    const MatrixUnit& unit = *unit_;
    const Expr lane = thread_ % target_.wave_size;
    for (int k = 0; k < depth_; k += unit.k) {
      const auto load = [&](int side, int line) {
        const Expr run = unit.operand_start(lane) + k + pool_.lane(unit.run);
        return builder_.load(stages_[side].memory,
                             stages_[side].place(half, wave_start(side) + line + unit.operand_line(lane), run));
      };
      std::vector<Expr> rights;
      for (int column = 0; column < tuning_.block[1]; column += unit.n) rights.push_back(load(1, column));
      auto sum = sums_.begin();
      for (int row = 0; row < tuning_.block[0]; row += unit.m) {
        std::vector<Expr> left{load(0, row)};
        if (unit.layout == MatrixUnit::Layout::nvidia) left.push_back(load(0, row + 8));
        for (const Expr right : rights) {
          std::vector<Expr> operands = left;
          operands.insert(operands.end(), {right, builder_.read(*sum)});
          builder_.assign(*sum++, matrix_multiply(unit, std::move(operands)));
        }
      }
    }
  }

  void finish_in_waves() {
    const MatrixUnit& unit = *unit_;
    const Expr lane = thread_ % target_.wave_size;
    auto sum = sums_.begin();
    for (int row = 0; row < tuning_.block[0]; row += unit.m) {
      for (int column = 0; column < tuning_.block[1]; column += unit.n) {
        const Expr results = builder_.read(*sum++);
        for (int i = 0; i < unit.results; ++i) {
          finish(wave_start(0) + row + unit.result_row(lane, i), wave_start(1) + column + unit.result_column(lane, i),
                 lane_of(results, i));
        }
      }
    }
  }

  const Kernel& kernel_;
  const Target& target_;
  const Tuning& tuning_;
  ExprPool& pool_;
  Contraction product_;
  ProgramBuilder builder_;
  int depth_;
  int threads_;
  std::optional<MatrixUnit> unit_;

  Expr thread_;
  Point batch_;
  std::array<Stage, 2> stages_;
  std::vector<Expr> sums_;
};

} // namespace

bool suits_gpu_tiles(const Contraction& product, const Target& target, const Tuning& tuning) {
  const auto [m, n, k] = tuning.tile;
  for (const int size : {m, n, k, tuning.block[0], tuning.block[1]}) {
    if (!std::has_single_bit(static_cast<unsigned>(size)) || size > 256) return false;
  }
  if (tuning.block[0] > m || tuning.block[1] > n) return false;
  const int threads = thread_count(target, tuning);
  if (threads < target.wave_size || threads > 256) return false;
  if (std::min(m, n) * k < threads || std::max(m, n) * k > 64 * threads || m * n > 128 * threads) return false;

  if (!tuning.tensor_core) {
    const int bytes = static_cast<int>(size_of(product.reduction->dtype));
    return 2 * k * (((m + n) * bytes) + (2 * padding_bytes)) + 128 <= target.local_bytes;
  }
  const std::optional<MatrixUnit> unit = find_matrix_unit(target, product);
  if (!unit || tuning.block[0] < unit->m || tuning.block[1] < unit->n || k < unit->k) return false;
  return 2 * (m + n) * ((k * static_cast<int>(size_of(unit->input))) + padding_bytes) + 128 <= target.local_bytes;
}

Program lower_gpu_tiles(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  return GpuTiles(kernel, target, tuning).run();
}

} // namespace baregpu::compiler
