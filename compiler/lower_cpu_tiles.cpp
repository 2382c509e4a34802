// A workgroup computes one tile of the result. For each stretch of k it packs the right operand into panels that stay
// in the second-level cache, and then for each few rows packs those of the left operand, which stay in the first.
// Packing evaluates whatever the operands are made of, so windows, transposes and dequantisation cost no extra pass.

#include "compiler/index.hpp"
#include "compiler/lower.hpp"

#include <algorithm>

namespace baregpu::compiler {
namespace {

/// How far packing prefetches.
constexpr int rows_ahead = 4;

/// `count` things dealt into equal parts of at most `most`.
struct Partition {
  std::int64_t parts;
  std::int64_t each;

  Partition(std::int64_t count, std::int64_t most) : parts(divide_up(count, most)), each(divide_up(count, parts)) {
    parts = divide_up(count, each);
  }
};

/// Swaps the rows and lanes of a square of vectors, one bit of their numbers at a time.
void transpose(std::vector<Expr>& rows) {
  const std::int64_t size = std::ssize(rows);
  for (std::int64_t bit = 1; bit < size; bit *= 2) {
    Integers low;
    Integers high;
    for (std::int64_t lane = 0; lane < size; ++lane) {
      low.push_back((lane & bit) == 0 ? lane : size + lane - bit);
      high.push_back(low.back() + bit);
    }
    for (std::int64_t row = 0; row < size; ++row) {
      if ((row & bit) != 0) continue;
      const Expr first = rows[row];
      rows[row] = shuffle(first, rows[row + bit], low);
      rows[row + bit] = shuffle(first, rows[row + bit], high);
    }
  }
}

Space cheapest(std::initializer_list<Space> spaces, FunctionRef<double(const Space&)> cost_of_step) {
  return std::ranges::min(spaces, {},
                          [&](const Space& space) { return static_cast<double>(space.steps()) * cost_of_step(space); });
}

class CpuTiles {
public:
  CpuTiles(const Kernel& kernel, const Target& target, const Tuning& tuning)
      : kernel_(kernel), pool_(*kernel.pool), product_(as_contraction(kernel).value()), builder_(kernel),
        lanes_(target.vector_bytes / static_cast<int>(size_of(product_.reduction->dtype))), rows_(tuning.block[0]),
        vectors_(tuning.block[1] / lanes_), m_(Space::flat(pool_, product_.m, 1)), n_(choose_n()), k_(choose_k()),
        m_tiles_(divide_up(m_.steps(), rows_), divide_up(tuning.tile[0], rows_)),
        n_tiles_(divide_up(n_.steps(), vectors_), divide_up(tuning.tile[1], tuning.block[1])),
        k_tiles_(k_.steps(), divide_up(tuning.tile[2], k_.width())), depth_(k_tiles_.each * k_.width()),
        zero_(pool_.constant(product_.reduction->dtype, 0)) {}

  Program run() {
    const DType dtype = zero_->dtype;
    const std::int64_t blocks = k_tiles_.parts > 1 ? m_tiles_.each * n_tiles_.each : 1;
    left_ = builder_.allocate_local(dtype, rows_ * depth_);
    right_ = builder_.allocate_local(dtype, n_tiles_.each * depth_ * vectors_ * lanes_);
    sums_ = builder_.allocate_local(dtype, blocks * rows_ * vectors_ * lanes_);

    const Space batches = Space::along_last(pool_, product_.batch, 1);
    const Integers counts{batches.steps(), m_tiles_.parts, n_tiles_.parts};
    const std::vector<Expr> place = unflatten(builder_.group(product(counts)), counts);
    batch_ = batches.at(place[0]);
    first_row_block_ = place[1] * m_tiles_.each;
    first_panel_ = place[2] * n_tiles_.each;
    panels_ = minimum(divide_up(n_.live_steps(), vectors_) - first_panel_, n_tiles_.each);
    const Expr row_blocks = minimum(divide_up(m_.live_steps(), rows_) - first_row_block_, m_tiles_.each);
    const Expr stretches = maximum(divide_up(k_.live_steps(), k_tiles_.each), 1);

    builder_.branch(batch_.live & less(pool_.index(0), row_blocks) & less(pool_.index(0), panels_), [&] {
      builder_.loop(stretches, [&](Expr stretch) {
        first_k_ = stretch * k_tiles_.each;
        k_steps_ = minimum(k_.live_steps() - first_k_, k_tiles_.each);
        pack_right();
        builder_.loop(row_blocks, [&](Expr row_block) {
          pack_left(row_block);
          builder_.loop(panels_, [&](Expr panel) {
            multiply(row_block, panel, less(pool_.index(0), stretch));
            builder_.branch(equal(stretch + 1, stretches), [&] { finish(row_block, panel); });
          });
        });
      });
    });
    return builder_.finish();
  }

private:
  /// Vectors that stop at the end of the last axis waste lanes, but those that run on may have to be gathered.
  Space choose_n() const {
    const auto m = static_cast<double>(point_count(product_.m));
    const auto k = static_cast<double>(point_count(product_.k));
    const int across = load_cost(product_.right, Space::along_last(pool_, product_.k, lanes_)) + 4;
    return cheapest({Space::flat(pool_, product_.n, lanes_), Space::along_last(pool_, product_.n, lanes_)},
                    [&](const Space& n) {
                      const int storing = load_cost(pool_.load(kernel_.output, kernel_.index), n);
                      return (k * m / 2) + (k * std::min(load_cost(product_.right, n), across)) + (m * storing);
                    });
  }

  Space choose_k() const {
    const auto m = static_cast<double>(m_.steps());
    const auto vectors = static_cast<double>(n_.steps());
    const auto spaces = {Space::flat(pool_, product_.k, lanes_), Space::along_last(pool_, product_.k, lanes_),
                         Space::flat(pool_, product_.k, 1)};
    return cheapest(spaces, [&](const Space& k) {
      const int right = transposes(k) ? load_cost(product_.right, k) + 4 : load_cost(product_.right, n_);
      const double packing_left = m * std::max(vectors / 32, 1.0) * (load_cost(product_.left, k) + 1);
      return (static_cast<double>(k.width()) * vectors * ((m / 2) + right)) + packing_left;
    });
  }

  bool transposes(const Space& k) const {
    return k.width() == lanes_ && load_cost(product_.right, k) + 4 < load_cost(product_.right, n_);
  }

  Expr operand(Expr value, const Point& line, const Point& k) const {
    return where(k.fresh, (batch_ + line + k)(value), zero_);
  }

  Point k_vector(Expr step) const { return k_.at(first_k_ + step, pool_.lane(static_cast<int>(k_.width()))); }
  Point row(Expr row_block, Expr offset) const { return m_.at(((first_row_block_ + row_block) * rows_) + offset); }
  Point columns(Expr panel, int vector, Expr offset) const {
    return n_.at(((first_panel_ + panel) * vectors_) + vector, offset);
  }

  Expr right_place(Expr panel, Expr k, int vector) const {
    return (((((panel * depth_) + k) * vectors_) + vector) * lanes_) + pool_.lane(lanes_);
  }

  Expr sum_place(Expr row_block, Expr panel, Expr offset, int vector) const {
    const Expr block = k_tiles_.parts > 1 ? (row_block * n_tiles_.each) + panel : pool_.index(0);
    return (((((block * rows_) + offset) * vectors_) + vector) * lanes_) + pool_.lane(lanes_);
  }

  void pack_left(Expr row_block) {
    builder_.loop(k_steps_, [&](Expr step) {
      const Expr k = (step * k_.width()) + pool_.lane(static_cast<int>(k_.width()));
      for (int offset = 0; offset < rows_; ++offset) {
        builder_.prefetch((batch_ + row(row_block + 1, pool_.index(offset)) + k_vector(step))(product_.left));
        builder_.store(left_, k + (offset * depth_),
                       operand(product_.left, row(row_block, pool_.index(offset)), k_vector(step)));
      }
    });
  }

  void pack_right_transposed(Expr panel, int vector) {
    builder_.loop(k_steps_, [&](Expr step) {
      std::vector<Expr> square;
      for (int lane = 0; lane < lanes_; ++lane) {
        square.push_back(
            spread(operand(product_.right, columns(panel, vector, pool_.index(lane)), k_vector(step)), lanes_));
      }
      transpose(square);
      for (int lane = 0; lane < lanes_; ++lane)
        builder_.store(right_, right_place(panel, (step * lanes_) + lane, vector), square[lane]);
    });
  }

  void pack_right() {
    if (transposes(k_)) {
      return builder_.loop(panels_, [&](Expr panel) {
        for (int vector = 0; vector < vectors_; ++vector) pack_right_transposed(panel, vector);
      });
    }
    const auto copy = [&](Expr panel, Expr k) {
      const Point along = k_.at((first_k_ * k_.width()) + k);
      for (int vector = 0; vector < vectors_; ++vector) {
        builder_.store(right_, right_place(panel, k, vector),
                       operand(product_.right, columns(panel, vector, pool_.lane(lanes_)), along));
      }
    };
    const Expr depth = k_steps_ * k_.width();
    // Whole rows suit the prefetcher, but with several axes in n it is better to work out a column's place once.
    if (product_.n.size() == 1) {
      builder_.loop(depth, [&](Expr k) {
        const Point ahead = batch_ + k_.at((first_k_ * k_.width()) + k + rows_ahead);
        builder_.loop(panels_, [&](Expr panel) {
          builder_.prefetch((ahead + columns(panel, 0, pool_.lane(lanes_)))(product_.right));
          copy(panel, k);
        });
      });
    } else {
      builder_.loop(panels_, [&](Expr panel) { builder_.loop(depth, [&](Expr k) { copy(panel, k); }); });
    }
  }

  void multiply(Expr row_block, Expr panel, Expr resumes) {
    std::vector<Expr> sums;
    for (int i = 0; i < rows_ * vectors_; ++i) sums.push_back(builder_.new_register(zero_, lanes_));
    const auto place = [&](int i) { return sum_place(row_block, panel, pool_.index(i / vectors_), i % vectors_); };
    builder_.branch(resumes, [&] {
      for (int i = 0; i < rows_ * vectors_; ++i) builder_.assign(sums[i], builder_.load(sums_, place(i)));
    });

    const std::int64_t unroll = std::min<std::int64_t>(k_.width(), 4);
    builder_.loop(k_steps_ * (k_.width() / unroll), [&](Expr turn) {
      for (std::int64_t step = 0; step < unroll; ++step) {
        const Expr k = (turn * unroll) + step;
        std::vector<Expr> right;
        for (int vector = 0; vector < vectors_; ++vector)
          right.push_back(builder_.load(right_, right_place(panel, k, vector)));
        for (int offset = 0; offset < rows_; ++offset) {
          const Expr left = builder_.load(left_, k + (offset * depth_));
          for (int vector = 0; vector < vectors_; ++vector) {
            const Expr sum = sums[(offset * vectors_) + vector];
            builder_.assign(sum, multiply_add(left, right[vector], builder_.read(sum)));
          }
        }
      }
    });
    for (int i = 0; i < rows_ * vectors_; ++i) builder_.store(sums_, place(i), builder_.read(sums[i]));
  }

  /// Going through memory keeps the code for what follows the product short.
  void finish(Expr row_block, Expr panel) {
    builder_.loop(rows_, [&](Expr offset) {
      for (int vector = 0; vector < vectors_; ++vector) {
        Point point = batch_ + row(row_block, offset) + columns(panel, vector, pool_.lane(lanes_));
        point.bindings[product_.reduction] = builder_.load(sums_, sum_place(row_block, panel, offset, vector));
        builder_.store(kernel_.output, point(kernel_.index), point(kernel_.value));
      }
    });
  }

  const Kernel& kernel_;
  ExprPool& pool_;
  Contraction product_;
  ProgramBuilder builder_;
  int lanes_;
  /// The block of sums that is held in registers.
  int rows_;
  int vectors_;
  Space m_;
  Space n_;
  Space k_;
  Partition m_tiles_;
  Partition n_tiles_;
  Partition k_tiles_;
  std::int64_t depth_;
  Expr zero_;

  Memory left_;
  Memory right_;
  Memory sums_;
  Point batch_;
  Expr first_row_block_;
  Expr first_panel_;
  Expr panels_;
  Expr first_k_;
  Expr k_steps_;
};

} // namespace

bool suits_cpu_tiles(const Contraction& product, const Target& target, const Tuning& tuning) {
  const auto bytes = static_cast<std::int64_t>(size_of(product.reduction->dtype));
  const std::int64_t lanes = target.vector_bytes / bytes;
  const std::int64_t m = tuning.tile[0] + tuning.block[0];
  const std::int64_t n = tuning.tile[1] + tuning.block[1];
  const std::int64_t k = tuning.tile[2] + lanes;
  const bool fits = ((m * n) + (n * k) + (tuning.block[0] * k)) * bytes <= target.local_bytes;
  return fits && !tuning.tensor_core && tuning.block[1] % lanes == 0 && tuning.block[0] * tuning.block[1] <= 32 * lanes;
}

Program lower_cpu_tiles(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  return CpuTiles(kernel, target, tuning).run();
}

} // namespace baregpu::compiler
