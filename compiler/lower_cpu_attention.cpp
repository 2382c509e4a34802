// A workgroup takes a tile of queries through the keys, a stretch at a time. It keeps each query's highest score and
// the sum of its weights so far, and rescales what it has gathered whenever the highest rises.
//
// Every vector runs along the queries. So the softmax never combines lanes, and keys and values need no transposing.

#include "compiler/element.hpp"
#include "compiler/index.hpp"
#include "compiler/lower.hpp"
#include "compiler/math.hpp"
#include "compiler/register_block.hpp"

#include <cmath>
#include <limits>

namespace baregpu::compiler {
namespace {

constexpr int unroll = 4;

/// One of the kernel's loops, which may have no axis.
struct Line {
  Line(const Kernel& kernel, int loop) {
    const std::vector<Axis> axes = kernel.axes_of(loop);
    axis = axes.empty() ? Axis{kernel.pool->variable(0, 1), 1} : axes[0];
    live = axis.length ? axis.length : kernel.pool->index(axis.size);
  }

  Point at(Expr position) const {
    const Expr yes = live->pool->truth(true);
    return {{{axis.variable, position}}, yes, yes};
  }

  /// The place at `offset` in a run of `width` from `first`. A run that would pass the end is moved back.
  Expr within(Expr first, int width, Expr offset) const {
    return axis.size < width ? minimum(offset, axis.size - 1) : minimum(first, axis.size - width) + offset;
  }

  Axis axis;
  Expr live;
};

class CpuAttention {
public:
  CpuAttention(const Kernel& kernel, const Target& target, const Tuning& tuning)
      : kernel_(kernel), pool_(*kernel.pool), builder_(kernel), attention_(kernel.value), queries_(kernel, query_loop),
        keys_(kernel, key_loop), depths_(kernel, depth_loop), features_(kernel, feature_loop),
        lanes_(target.vector_bytes / 4), rows_(std::max(tuning.block[0], 1)),
        vectors_(std::max(tuning.block[1] / lanes_, 1)), width_(vectors_ * lanes_),
        panels_(divide_up(std::max(tuning.tile[0], 1), width_)),
        stretch_(divide_up(std::max(tuning.tile[1], 1), rows_) * rows_) {}

  Program run() {
    const auto allocate = [&](std::int64_t size) { return builder_.allocate_local(DType::f32, size); };
    query_tile_ = allocate(panels_ * depths_.axis.size * width_);
    gathered_ = allocate(panels_ * features_.axis.size * width_);
    highest_ = allocate(panels_ * width_);
    totals_ = allocate(panels_ * width_);
    key_tile_ = allocate(stretch_ * depths_.axis.size);
    value_tile_ = allocate(stretch_ * features_.axis.size);
    scores_ = allocate(stretch_ * width_);
    const auto cost_along = [&](const Line& line) {
      return load_cost(attention_[3], Space::along_last(pool_, {line.axis}, lanes_));
    };
    transposes_bias_ = keys_.axis.size >= lanes_ && cost_along(keys_) + transposing_cost < cost_along(queries_);
    // The first and last squares may stick out of the stretch.
    if (transposes_bias_) bias_tile_ = allocate((stretch_ + (2 * lanes_)) * width_);

    const Space batches = Space::along_last(pool_, kernel_.axes_of(output_loop), 1);
    const Integers counts{batches.steps(), divide_up(queries_.axis.size, panels_ * width_)};
    const std::vector<Expr> place = unflatten(builder_.group(product(counts)), counts);
    batch_ = batches.at(place[0]);
    // Under a causal mask the last queries take longest, so they start first.
    first_panel_ = (pool_.index(counts[1] - 1) - place[1]) * panels_;
    const Expr panels = minimum(divide_up(queries_.live, width_) - first_panel_, panels_);
    builder_.branch(batch_.live & less(pool_.index(0), panels), [&] {
      builder_.loop(panels * vectors_, [&](Expr vector) { start(vector / vectors_, vector % vectors_); });
      const Expr visible = keys_seen_by(panels - 1);
      builder_.loop(divide_up(visible, stretch_), [&](Expr stretch) {
        first_key_ = stretch * stretch_;
        const Expr count = minimum(visible - first_key_, stretch_);
        copy_rows(attention_[1], depths_, key_tile_, divide_up(count, rows_) * rows_);
        copy_rows(attention_[2], features_, value_tile_, count);
        builder_.loop(panels, [&](Expr panel) { attend(panel); });
      });
      builder_.loop(panels * vectors_, [&](Expr vector) { finish(vector / vectors_, vector % vectors_); });
    });
    return builder_.finish();
  }

private:
  Expr real(double value) const { return pool_.constant(DType::f32, bits_of_real(value, DType::f32)); }
  Expr element(Expr operand, const Point& a, const Point& b) const {
    return cast((batch_ + a + b)(operand), DType::f32);
  }

  Expr keys_seen_by(Expr panel) const {
    const bool is_causal = attention_->attributes[1] != 0;
    return is_causal ? minimum(keys_.live, (first_panel_ + panel + 1) * width_) : keys_.live;
  }

  Point query(Expr panel, Expr vector, Expr offset) const {
    return queries_.at(queries_.within(((first_panel_ + panel) * width_) + (vector * lanes_), lanes_, offset));
  }

  /// In memory whose lines have an element for each query of a panel.
  Expr place(Expr line, Expr vector) const { return (line * width_) + (vector * lanes_) + pool_.lane(lanes_); }
  Expr place(Expr line, int vector) const { return place(line, pool_.index(vector)); }

  /// Stores a square of an operand, with lanes along `line` where it is read and along the queries where it is stored.
  void store_transposed(Expr operand, Expr panel, Expr vector, const Line& line, Expr first, const Memory& memory,
                        Expr line_zero) {
    const Point along = line.at(line.within(first, lanes_, pool_.lane(lanes_)));
    const std::vector<Expr> square =
        transposed(lanes_, [&](int lane) { return element(operand, query(panel, vector, pool_.index(lane)), along); });
    for (int lane = 0; lane < lanes_; ++lane)
      builder_.store(memory, place(line_zero + line.within(first, lanes_, pool_.index(lane)), vector), square[lane]);
  }

  void start(Expr panel, Expr vector) {
    builder_.loop(divide_up(depths_.axis.size, lanes_), [&](Expr step) {
      store_transposed(attention_[0], panel, vector, depths_, step * lanes_, query_tile_, panel * depths_.axis.size);
    });
    builder_.loop(features_.axis.size, [&](Expr feature) {
      builder_.store(gathered_, place((panel * features_.axis.size) + feature, vector), real(0));
    });
    // Not minus infinity, which would turn a stretch of masked scores into NaN.
    builder_.store(highest_, place(panel, vector), real(std::numeric_limits<float>::lowest()));
    builder_.store(totals_, place(panel, vector), real(0));
  }

  void copy_rows(Expr operand, const Line& line, const Memory& memory, Expr count) {
    builder_.loop(count, [&](Expr row) {
      const Point key = keys_.at(minimum(first_key_ + row, keys_.axis.size - 1));
      builder_.loop(divide_up(line.axis.size, lanes_), [&](Expr step) {
        const Expr position = line.within(step * lanes_, lanes_, pool_.lane(lanes_));
        builder_.store(memory, (row * line.axis.size) + position, element(operand, key, line.at(position)));
      });
    });
  }

  void attend(Expr panel) {
    const Expr count = minimum(keys_seen_by(panel) - first_key_, stretch_);
    builder_.branch(less(pool_.index(0), count), [&] {
      const Expr seen = builder_.assume(count, 1, stretch_);
      score(panel, seen);
      const std::vector<Expr> shrink = weigh(panel, seen, add_bias(panel, seen));
      const std::int64_t blocks = features_.axis.size / rows_;
      builder_.loop(blocks, [&](Expr block) { gather(panel, seen, shrink, block * rows_, rows_); });
      if (const auto rest = static_cast<int>(features_.axis.size % rows_); rest > 0)
        gather(panel, seen, shrink, pool_.index(blocks * rows_), rest);
    });
  }

  void score(Expr panel, Expr seen) {
    const std::int64_t depth = depths_.axis.size;
    builder_.loop(divide_up(seen, rows_), [&](Expr block) {
      RegisterBlock sums(builder_, rows_, vectors_, lanes_, [&](int, int) { return real(0); });
      unrolled_loop(builder_, pool_.index(depth), unroll, [&](Expr k) {
        sums.add_products([&](int row) { return builder_.load(key_tile_, (((block * rows_) + row) * depth) + k); },
                          [&](int vector) { return builder_.load(query_tile_, place((panel * depth) + k, vector)); });
      });
      sums.for_each(
          [&](int row, int vector, Expr sum) { builder_.store(scores_, place((block * rows_) + row, vector), sum); });
    });
  }

  /// Gives the highest scores so far. They pass over NaN, which reaches the result through its weight.
  std::vector<Expr> add_bias(Expr panel, Expr seen) {
    if (transposes_bias_) {
      builder_.loop(vectors_, [&](Expr vector) {
        builder_.loop(divide_up(seen, lanes_), [&](Expr step) {
          store_transposed(attention_[3], panel, vector, keys_, first_key_ + (step * lanes_), bias_tile_,
                           pool_.index(lanes_) - first_key_);
        });
      });
    }
    const Expr scale = pool_.constant(DType::f32, attention_->attributes[0]);
    std::vector<Expr> highest;
    for (int vector = 0; vector < vectors_; ++vector)
      highest.push_back(builder_.new_register(builder_.load(highest_, place(panel, vector)), lanes_));
    builder_.loop(seen, [&](Expr row) {
      const Point key = keys_.at(builder_.assume(first_key_ + row, 0, keys_.axis.size - 1));
      for (int vector = 0; vector < vectors_; ++vector) {
        const Expr bias = transposes_bias_
                              ? builder_.load(bias_tile_, place(row + lanes_, vector))
                              : element(attention_[3], query(panel, pool_.index(vector), pool_.lane(lanes_)), key);
        const Expr value = fma(builder_.load(scores_, place(row, vector)), scale, bias);
        builder_.store(scores_, place(row, vector), value);
        const Expr before = builder_.read(highest[vector]);
        builder_.assign(highest[vector], where(less(before, value), value, before));
      }
    });
    for (Expr& each : highest) each = builder_.read(each);
    return highest;
  }

  /// Turns the scores into weights, and gives the factors by which the earlier weights shrink.
  std::vector<Expr> weigh(Expr panel, Expr seen, const std::vector<Expr>& highest) {
    std::vector<Expr> shrink;
    std::vector<Expr> totals;
    for (int vector = 0; vector < vectors_; ++vector) {
      const Expr here = place(panel, vector);
      shrink.push_back(builder_.define(softmax_weight(builder_.load(highest_, here) - highest[vector])));
      builder_.store(highest_, here, highest[vector]);
      totals.push_back(builder_.new_register(builder_.load(totals_, here) * shrink[vector], lanes_));
    }
    builder_.loop(seen, [&](Expr row) {
      for (int vector = 0; vector < vectors_; ++vector) {
        const Expr weight = softmax_weight(builder_.load(scores_, place(row, vector)) - highest[vector]);
        builder_.store(scores_, place(row, vector), weight);
        builder_.assign(totals[vector], builder_.read(totals[vector]) + weight);
      }
    });
    for (int vector = 0; vector < vectors_; ++vector)
      builder_.store(totals_, place(panel, vector), builder_.read(totals[vector]));
    return shrink;
  }

  void gather(Expr panel, Expr seen, const std::vector<Expr>& shrink, Expr first_feature, int rows) {
    const std::int64_t features = features_.axis.size;
    const Expr first_line = (panel * features) + first_feature;
    RegisterBlock sums(builder_, rows, vectors_, lanes_, [&](int row, int vector) {
      return builder_.load(gathered_, place(first_line + row, vector)) * shrink[vector];
    });
    unrolled_loop(builder_, seen, unroll, [&](Expr key) {
      sums.add_products([&](int row) { return builder_.load(value_tile_, (key * features) + first_feature + row); },
                        [&](int vector) { return builder_.load(scores_, place(key, vector)); });
    });
    sums.for_each(
        [&](int row, int vector, Expr sum) { builder_.store(gathered_, place(first_line + row, vector), sum); });
  }

  void finish(Expr panel, Expr vector) {
    const Expr total = builder_.load(totals_, place(panel, vector));
    const Expr factor = builder_.define(where(less(pool_.index(0), keys_.live), real(1) / total, real(0)));
    builder_.loop(divide_up(features_.axis.size, lanes_), [&](Expr step) {
      const auto feature = [&](Expr offset) { return features_.within(step * lanes_, lanes_, offset); };
      const std::vector<Expr> square = transposed(lanes_, [&](int lane) {
        const Expr line = (panel * features_.axis.size) + feature(pool_.index(lane));
        return builder_.load(gathered_, place(line, vector)) * factor;
      });
      for (int lane = 0; lane < lanes_; ++lane) {
        Point point = batch_ + query(panel, vector, pool_.index(lane)) + features_.at(feature(pool_.lane(lanes_)));
        builder_.store(kernel_.output, point(kernel_.index), cast(square[lane], attention_->dtype));
      }
    });
  }

  const Kernel& kernel_;
  ExprPool& pool_;
  ProgramBuilder builder_;
  Expr attention_;
  Line queries_;
  Line keys_;
  Line depths_;
  Line features_;
  int lanes_;
  /// The block of sums that is held in registers. Its rows are keys or features, and its vectors are a panel.
  int rows_;
  int vectors_;
  std::int64_t width_;
  std::int64_t panels_;
  std::int64_t stretch_;
  bool transposes_bias_ = false;

  Memory query_tile_;
  Memory key_tile_;
  Memory value_tile_;
  Memory bias_tile_;
  Memory scores_;
  Memory gathered_;
  Memory highest_;
  Memory totals_;
  Point batch_;
  Expr first_panel_;
  Expr first_key_;
};

} // namespace

bool suits_cpu_attention(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  const std::int64_t lanes = target.vector_bytes / 4;
  const std::int64_t lines = tuning.tile[0] + tuning.tile[1] + tuning.block[0] + tuning.block[1] + (2 * lanes);
  const std::int64_t columns = point_count(kernel.axes_of(depth_loop)) + point_count(kernel.axes_of(feature_loop)) +
                               (2 * std::int64_t{tuning.block[1]}) + 2;
  return lines * columns * 4 <= target.local_bytes && tuning.tile[2] == 0 && !tuning.tensor_core &&
         tuning.block[1] % lanes == 0 && tuning.block[0] * tuning.block[1] <= 32 * lanes;
}

Program lower_cpu_attention(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  return CpuAttention(kernel, target, tuning).run();
}

} // namespace baregpu::compiler
