// A workgroup computes one tile of the result. For each stretch of k it packs the right operand into panels that stay
// in the second-level cache, and then for each few rows packs those of the left operand, which stay in the first.
// Packing evaluates whatever the operands are made of, so windows, transposes and dequantisation cost no extra pass.
// An operand that is a plain array, and would be used only a few times once packed, is read where it lies.

#include "compiler/index.hpp"
#include "compiler/lower.hpp"
#include "compiler/register_block.hpp"

#include <algorithm>
#include <numeric>

namespace baregpu::compiler {
namespace {

/// How far packing prefetches.
constexpr int rows_ahead = 4;
/// A left operand that lies along m is packed this many blocks at a time, which use whole cache lines.
constexpr std::int64_t blocks_in_slab = 16;
/// The most points of a convolution's window that are packed by straight-line code.
constexpr std::int64_t max_window = 12;

/// `count` things dealt into equal parts of at most `most`.
struct Partition {
  std::int64_t parts;
  std::int64_t each;

  Partition(std::int64_t count, std::int64_t most) : parts(divide_up(count, most)), each(divide_up(count, parts)) {
    parts = divide_up(count, each);
  }
};

Space cheapest(const std::vector<Space>& spaces, FunctionRef<double(const Space&)> cost_of_step) {
  return std::ranges::min(spaces, {},
                          [&](const Space& space) { return static_cast<double>(space.steps()) * cost_of_step(space); });
}

/// How the left operand reaches the registers.
enum class Route { in_place, packed_along_k, packed_along_m };

class CpuTiles {
public:
  CpuTiles(const Kernel& kernel, const Target& target, const Tuning& tuning)
      : kernel_(kernel), pool_(*kernel.pool), product_(as_contraction(kernel).value()), builder_(kernel),
        lanes_(target.vector_bytes / static_cast<int>(size_of(product_.reduction->dtype))), rows_(tuning.block[0]),
        vectors_(tuning.block[1] / lanes_), m_(Space::flat(pool_, product_.m, rows_)), n_(choose_n()),
        m_tiles_(m_.steps(), divide_up(tuning.tile[0], rows_)),
        n_tiles_(divide_up(n_.steps(), vectors_), divide_up(tuning.tile[1], tuning.block[1])),
        left_route_(choose_left_route()), packs_right_(should_pack_right(tuning)), k_(choose_k()),
        k_tiles_(k_.steps(), divide_up(tuning.tile[2], k_.width())), depth_(k_tiles_.each * k_.width()),
        slab_(left_route_ == Route::packed_along_m ? std::min(blocks_in_slab, m_tiles_.each) : 1),
        zero_(pool_.constant(product_.reduction->dtype, 0)) {}

  Program run() {
    const DType dtype = zero_->dtype;
    const std::int64_t blocks = k_tiles_.parts > 1 ? m_tiles_.each * n_tiles_.each : 1;
    // With a spare line, blocks and panels that are written by turns do not compete for one set of the cache.
    left_ = builder_.allocate_local(dtype, slab_ * (depth_ + 1) * rows_);
    right_ = builder_.allocate_local(dtype, n_tiles_.each * (depth_ + 1) * vectors_ * lanes_);
    sums_ = builder_.allocate_local(dtype, blocks * rows_ * vectors_ * lanes_);

    const Space batches = Space::along_last(pool_, product_.batch, 1);
    const Integers counts{batches.steps(), m_tiles_.parts, n_tiles_.parts};
    const std::vector<Expr> place = unflatten(builder_.group(product(counts)), counts);
    batch_ = batches.at(place[0]);
    first_row_block_ = place[1] * m_tiles_.each;
    first_panel_ = place[2] * n_tiles_.each;
    panels_ = minimum(divide_up(n_.live_steps(), vectors_) - first_panel_, n_tiles_.each);
    const Expr row_blocks = minimum(m_.live_steps() - first_row_block_, m_tiles_.each);
    const Expr stretches = maximum(divide_up(k_.live_steps(), k_tiles_.each), 1);

    builder_.branch(batch_.live & less(pool_.index(0), row_blocks) & less(pool_.index(0), panels_), [&] {
      builder_.loop(stretches, [&](Expr stretch) {
        first_k_ = stretch * k_tiles_.each;
        k_steps_ = minimum(k_.live_steps() - first_k_, k_tiles_.each);
        if (packs_right_) pack_right();
        builder_.loop(row_blocks, [&](Expr row_block) {
          pack_left(row_block, row_blocks);
          builder_.loop(panels_, [&](Expr panel) {
            multiply(row_block, panel, less(pool_.index(0), stretch), equal(stretch + 1, stretches));
          });
        });
      });
    });
    return builder_.finish();
  }

private:
  Space along_k(std::int64_t width) const { return Space::flat(pool_, product_.k, width); }

  /// Vectors that stop at the end of the last axis waste lanes, but those that run on may have to be gathered.
  Space choose_n() const {
    const auto m = static_cast<double>(point_count(product_.m));
    const auto k = static_cast<double>(point_count(product_.k));
    const int across = load_cost(product_.right, Space::along_last(pool_, product_.k, lanes_)) + transposing_cost;
    return cheapest({Space::flat(pool_, product_.n, lanes_), Space::along_last(pool_, product_.n, lanes_)},
                    [&](const Space& n) {
                      const int storing = load_cost(pool_.load(kernel_.output, kernel_.index), n);
                      return (k * m / 2) + (k * std::min(load_cost(product_.right, n), across) / 3) + (m * storing);
                    });
  }

  /// Whether an operand is one load with a constant stride along k, every point of which counts.
  bool is_plain(Expr operand) const {
    if (operand->op != Op::load) return false;
    if (std::ranges::any_of(std::span(product_.k).subspan(1), [](const Axis& axis) { return !!axis.length; }))
      return false;
    const Expr k = pool_.variable(0, point_count(product_.k) - 1);
    return std::ranges::all_of(Linear(along_k(1).at(k)(operand[0])).terms,
                               [&](const Linear::Term& term) { return term.expr == k || !depends_on(term.expr, k); });
  }

  Route choose_left_route() const {
    const int along_m = load_cost(product_.left, m_);
    const int along_last_k = load_cost(product_.left, Space::along_last(pool_, product_.k, lanes_));
    const int along_flat_k = load_cost(product_.left, along_k(lanes_));
    if (along_m * lanes_ < std::min(along_last_k, along_flat_k) * rows_) return Route::packed_along_m;
    // Rows that lie a multiple of a page apart share a set of the cache, which has room for only a few.
    const bool is_in_place = is_plain(product_.left) && rows_ <= 8;
    return is_in_place ? Route::in_place : Route::packed_along_k;
  }

  bool should_pack_right(const Tuning& tuning) const {
    if (!is_plain(product_.right) || load_cost(product_.right, n_) > 1) return true;
    // A panel's rows may lie far apart only if there are few, and the next block does not need them again.
    const bool is_compact = point_count(product_.n) <= std::int64_t{2} * tuning.block[1];
    return !is_compact && (m_tiles_.each > 2 || tuning.tile[2] > 32);
  }

  Space choose_k() const {
    const std::int64_t k = point_count(product_.k);
    const bool is_symbolic = static_cast<bool>(product_.k[0].length);
    Space exact = along_k(is_symbolic ? 1 : std::gcd<std::int64_t>(k, 4));
    if (!packs_right_) return exact;
    // The other spaces are padded with zeros, which only packing can do.
    const bool may_pad = left_route_ != Route::in_place;
    std::vector<Space> spaces{exact};
    if (may_pad || (!is_symbolic && k % lanes_ == 0)) spaces.insert(spaces.begin(), along_k(lanes_));
    if (may_pad) spaces.push_back(Space::along_last(pool_, product_.k, lanes_));
    if (window() > 1 && (may_pad || !is_symbolic)) spaces.insert(spaces.begin(), along_k(window()));

    const auto m = static_cast<double>(point_count(product_.m));
    const auto vectors = static_cast<double>(n_.steps());
    return cheapest(spaces, [&](const Space& space) {
      int right =
          transposes(space) ? load_cost(product_.right, space) + transposing_cost : load_cost(product_.right, n_);
      if (window() > 1 && space.width() != window() && !transposes(space)) right += 4;
      const double left = left_route_ == Route::packed_along_k ? load_cost(product_.left, space) + 1 : 0;
      return (static_cast<double>(space.width()) * vectors * ((m / 2) + right)) +
             (m * std::max(vectors / 32, 1.0) * left);
    });
  }

  /// The points in the short inner axes of k. With a whole window in each step, the tests for padding are the same at
  /// every step, and leave the loop.
  std::int64_t window() const {
    std::int64_t points = 1;
    for (std::size_t i = product_.k.size() - 1; i >= 1 && points * product_.k[i].size <= max_window; --i)
      points *= product_.k[i].size;
    return points;
  }

  bool transposes(const Space& k) const {
    return k.width() == lanes_ && load_cost(product_.right, k) + transposing_cost < load_cost(product_.right, n_);
  }

  Expr operand(Expr value, const Point& line, const Point& k) const {
    return where(k.fresh, (batch_ + line + k)(value), zero_);
  }

  Expr k_lanes() const { return pool_.lane(static_cast<int>(k_.width())); }
  Point row(Expr row_block, Expr offset) const { return m_.at(first_row_block_ + row_block, offset); }
  Point columns(Expr panel, Expr vector, Expr offset) const {
    return n_.at(((first_panel_ + panel) * vectors_) + vector, offset);
  }
  Point columns(Expr panel, int vector) const { return columns(panel, pool_.index(vector), pool_.lane(lanes_)); }

  std::int64_t k_unroll() const {
    std::int64_t unroll = 4;
    while (k_.width() % unroll != 0) --unroll;
    return unroll;
  }

  /// Loops over the stretch, `together` points of k at a time. `body` gets each one's place in it and on the axes.
  void for_each_k(std::int64_t together, FunctionRef<void(Expr k, const Point& along)> body) {
    const std::int64_t turns = k_.width() / together;
    builder_.loop(k_steps_ * turns, [&](Expr turn) {
      const Expr first = builder_.assume((first_k_ * turns) + turn, 0, (k_.steps() * turns) - 1) * together;
      for (std::int64_t offset = 0; offset < together; ++offset)
        body((turn * together) + offset, k_.at(first + offset));
    });
  }

  Expr left_place(Expr row_block, Expr offset, Expr k) const {
    if (left_route_ == Route::packed_along_k) return (offset * depth_) + k;
    return ((((row_block % slab_) * (depth_ + 1)) + k) * rows_) + offset;
  }

  Expr right_place(Expr panel, Expr k, Expr vector) const {
    return (((((panel * (depth_ + 1)) + k) * vectors_) + vector) * lanes_) + pool_.lane(lanes_);
  }

  Expr sum_place(Expr row_block, Expr panel, Expr offset, int vector) const {
    const Expr block = k_tiles_.parts > 1 ? (row_block * n_tiles_.each) + panel : pool_.index(0);
    return (((((block * rows_) + offset) * vectors_) + vector) * lanes_) + pool_.lane(lanes_);
  }

  void pack_left(Expr row_block, Expr row_blocks) {
    if (left_route_ == Route::packed_along_m) {
      builder_.branch(less(row_block % slab_, 1),
                      [&] { pack_slab(row_block, minimum(row_blocks - row_block, slab_)); });
    } else if (left_route_ == Route::packed_along_k) {
      builder_.loop(k_steps_, [&](Expr step) {
        const Point along = k_.at(first_k_ + step, k_lanes());
        for (int i = 0; i < rows_; ++i) {
          const Expr offset = pool_.index(i);
          builder_.prefetch((batch_ + row(row_block + 1, offset) + along)(product_.left));
          builder_.store(left_, left_place(row_block, offset, (step * k_.width()) + k_lanes()),
                         operand(product_.left, row(row_block, offset), along));
        }
      });
    }
  }

  /// A few points of k go together, so that each block's place is worked out once for them.
  void pack_slab(Expr first_block, Expr blocks) {
    const Expr offsets = pool_.lane(rows_);
    std::vector<std::pair<Expr, Point>> points;
    for_each_k(k_unroll(), [&](Expr k, const Point& along) {
      points.emplace_back(k, along);
      if (std::ssize(points) < k_unroll()) return;
      const Expr first = (first_k_ * k_.width()) + points[0].first;
      const Expr ahead = minimum(first + (std::int64_t{2} * rows_ahead), (k_.steps() * k_.width()) - k_unroll());
      builder_.loop(blocks, [&](Expr block) {
        const Point rows = row(first_block + block, offsets);
        for (std::int64_t i = 0; i < k_unroll(); ++i) {
          builder_.prefetch((batch_ + rows + k_.at(ahead + i))(product_.left));
          builder_.store(left_, left_place(block, offsets, points[i].first),
                         operand(product_.left, rows, points[i].second));
        }
      });
    });
  }

  void pack_right() {
    const auto copy = [&](Expr panel, Expr vector, Expr k, const Point& along) {
      builder_.store(right_, right_place(panel, k, vector),
                     operand(product_.right, columns(panel, vector, pool_.lane(lanes_)), along));
    };
    // Whole rows suit the prefetcher, but with several axes in n it is better to work out a column's place once.
    if (product_.n.size() == 1 && window() == 1 && !transposes(k_)) {
      return for_each_k(1, [&](Expr k, const Point& along) {
        const Point ahead = batch_ + k_.at((first_k_ * k_.width()) + k + rows_ahead);
        builder_.loop(panels_, [&](Expr panel) {
          builder_.prefetch((ahead + columns(panel, 0))(product_.right));
          for (int vector = 0; vector < vectors_; ++vector) copy(panel, pool_.index(vector), k, along);
        });
      });
    }
    builder_.loop(panels_, [&](Expr panel) {
      builder_.loop(vectors_, [&](Expr vector) {
        if (transposes(k_)) return pack_right_transposed(panel, vector);
        for_each_k(k_.width() == window() ? window() : 1,
                   [&](Expr k, const Point& along) { copy(panel, vector, k, along); });
      });
    });
  }

  void pack_right_transposed(Expr panel, Expr vector) {
    builder_.loop(k_steps_, [&](Expr step) {
      const Point along = k_.at(first_k_ + step, k_lanes());
      const std::vector<Expr> square = transposed(
          lanes_, [&](int lane) { return operand(product_.right, columns(panel, vector, pool_.index(lane)), along); });
      for (int lane = 0; lane < lanes_; ++lane)
        builder_.store(right_, right_place(panel, (step * lanes_) + lane, vector), square[lane]);
    });
  }

  void multiply(Expr row_block, Expr panel, Expr resumes, Expr finishes) {
    const auto place = [&](int offset, int vector) { return sum_place(row_block, panel, pool_.index(offset), vector); };
    RegisterBlock sums(builder_, rows_, vectors_, lanes_, [&](int, int) { return zero_; });
    builder_.branch(resumes, [&] {
      sums.assign([&](int offset, int vector) { return builder_.load(sums_, place(offset, vector)); });
    });

    for_each_k(k_unroll(), [&](Expr k, const Point& along) {
      const auto left = [&](int offset) {
        if (left_route_ != Route::in_place) return builder_.load(left_, left_place(row_block, pool_.index(offset), k));
        return (batch_ + row(row_block, pool_.index(offset)) + along)(product_.left);
      };
      sums.add_products(left, [&](int vector) {
        if (packs_right_) return builder_.load(right_, right_place(panel, k, pool_.index(vector)));
        return (batch_ + columns(panel, vector) + along)(product_.right);
      });
    });

    const auto save = [&] {
      sums.for_each([&](int offset, int vector, Expr sum) { builder_.store(sums_, place(offset, vector), sum); });
    };
    if (has_short_finish()) {
      builder_.branch(equal(finishes, pool_.truth(false)), save);
      return builder_.branch(finishes, [&] {
        sums.for_each(
            [&](int offset, int vector, Expr sum) { finish(row_block, panel, pool_.index(offset), vector, sum); });
      });
    }
    // Going through memory lets the rows share the code for what follows the product.
    save();
    builder_.branch(finishes, [&] {
      builder_.loop(rows_, [&](Expr offset) {
        for (int vector = 0; vector < vectors_; ++vector)
          finish(row_block, panel, offset, vector, builder_.load(sums_, sum_place(row_block, panel, offset, vector)));
      });
    });
  }

  bool has_short_finish() const {
    ExprMap sum{{product_.reduction, pool_.variable(zero_->dtype, 1)}};
    const Expr value = substitute(kernel_.value, sum);
    const std::vector<Expr> nodes = nodes_under({&value, 1});
    const bool is_short =
        nodes.size() <= 12 && std::ranges::none_of(nodes, is_transcendental, [](Expr node) { return node->op; });
    return is_short && load_cost(maximum(value, pool_.load(kernel_.output, kernel_.index)), n_) <= 4;
  }

  void finish(Expr row_block, Expr panel, Expr offset, int vector, Expr sum) {
    Point point = batch_ + row(row_block, offset) + columns(panel, vector);
    point.bindings[product_.reduction] = sum;
    builder_.store(kernel_.output, point(kernel_.index), point(kernel_.value));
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
  Partition m_tiles_;
  Partition n_tiles_;
  Route left_route_;
  bool packs_right_;
  Space k_;
  Partition k_tiles_;
  std::int64_t depth_;
  /// How many blocks of rows are packed at once.
  std::int64_t slab_;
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
  const std::int64_t k = tuning.tile[2] + std::max(lanes, max_window) + 1;
  const bool fits = ((m * n) + (n * k) + (blocks_in_slab * tuning.block[0] * k)) * bytes <= target.local_bytes;
  return fits && !tuning.tensor_core && tuning.block[1] % lanes == 0 && tuning.block[0] * tuning.block[1] <= 32 * lanes;
}

Program lower_cpu_tiles(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  return CpuTiles(kernel, target, tuning).run();
}

} // namespace baregpu::compiler
