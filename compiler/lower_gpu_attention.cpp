#include "compiler/element.hpp"
#include "compiler/index.hpp"
#include "compiler/lower.hpp"
#include "compiler/tile_product.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace baregpu::compiler {
namespace {

/// A workgroup takes some queries through the keys, a few at a time. It keeps each query's highest score and the sum
/// of its weights so far, and rescales what it has gathered whenever the highest rises.
class GpuAttention {
public:
  GpuAttention(const Kernel& kernel, const Target& target)
      : kernel_(kernel), pool_(*kernel.pool), builder_(kernel), attention_(kernel.value),
        scoring_{{},
                 widened(0),
                 widened(1),
                 kernel.axes_of(output_loop),
                 kernel.axes_of(query_loop),
                 kernel.axes_of(key_loop),
                 kernel.axes_of(depth_loop)},
        // The weights go straight into local memory, so only their type matters here.
        gathering_{{},         cast(pool_.variable(attention_->dtype, 1), DType::f32),
                   widened(2), scoring_.batch,
                   scoring_.m, kernel.axes_of(feature_loop),
                   scoring_.n},
        tuning_(gathering_tuning(target)), thread_(builder_.thread(TileProduct::thread_count(target, tuning_))),
        sharers_(TileProduct::thread_count(target, tuning_) / queries),
        scores_(builder_, target, scoring_tuning(), scoring_, thread_, 2),
        results_(builder_, target, tuning_, gathering_, thread_, 1),
        score_tile_(builder_.allocate_local(DType::f32, queries * score_stride)),
        row_factors_(builder_.allocate_local(DType::f32, queries)) {}

  Program run() {
    for_this_tile(builder_, gathering_, tuning_, [&](const Point& batch, Expr first_query, Expr first_feature) {
      results_.start(batch, first_query, first_feature);
      // Not minus infinity, which would turn a block of masked scores into NaN.
      highest_ = builder_.new_register(real(std::numeric_limits<float>::lowest()), 1);
      total_ = builder_.new_register(real(0), 1);
      Expr visible = Space::flat(pool_, scoring_.n, 1).live_steps();
      if (attention_->attributes[1] != 0) visible = minimum(visible, first_query + queries);
      builder_.loop(divide_up(visible, keys), [&](Expr block) {
        score(batch, first_query, block * keys);
        std::vector<TileProduct::Parcel> parcels = results_.fetch(TileProduct::right, block);
        weigh(parcels);
        results_.deliver(parcels, pool_.index(0));
        results_.scale_rows([&](Expr row) { return builder_.load(row_factors_, row); });
        results_.multiply(pool_.index(0));
      });
      const Expr total = join_row(Op::add, builder_.read(total_));
      builder_.barrier();
      publish(real(1) / total);
      builder_.barrier();
      results_.scale_rows([&](Expr row) { return builder_.load(row_factors_, row); });
      results_.store(kernel_, [&](Point&, Expr sum) { return cast(sum, attention_->dtype); });
    });
    return builder_.finish();
  }

private:
  static constexpr int queries = 64;
  static constexpr int keys = 32;
  /// Odd, so that the threads of a wave read different banks.
  static constexpr int score_stride = keys + 1;

  Expr real(double value) const { return pool_.constant(DType::f32, bits_of_real(value, DType::f32)); }
  Expr widened(int operand) const { return cast(attention_[operand], DType::f32); }

  Tuning gathering_tuning(const Target& target) const {
    const auto wanted = std::bit_ceil(static_cast<std::uint64_t>(point_count(gathering_.n)));
    const int features = static_cast<int>(std::clamp<std::uint64_t>(wanted, 16, 128));
    const bool has_unit = find_matrix_unit(target, gathering_) && find_matrix_unit(target, scoring_);
    return {.tile = {queries, features, keys},
            .block = {has_unit ? 16 : 4, has_unit ? features : features / 8},
            .tensor_core = has_unit};
  }

  Tuning scoring_tuning() const {
    const int depth = attention_->dtype == DType::f32 || !tuning_.tensor_core ? 16 : 32;
    return {.tile = {queries, keys, depth},
            .block = {tuning_.block[0], tuning_.tensor_core ? keys : 4},
            .tensor_core = tuning_.tensor_core};
  }

  void score(const Point& batch, Expr first_query, Expr first_key) {
    scores_.start(batch, first_query, first_key);
    scores_.accumulate();
    const Expr scale = pool_.constant(DType::f32, attention_->attributes[0]);
    scores_.for_each_sum([&](Expr row, Expr column, Expr sum) {
      const Point key = Space::flat(pool_, scoring_.n, sum->lanes).at(first_key + column);
      Point point = batch + Space::flat(pool_, scoring_.m, 1).at(first_query + row) + key;
      builder_.store(score_tile_, (row * score_stride) + column,
                     where(key.fresh, fma(sum, scale, point(attention_[3])), real(-HUGE_VAL)));
    });
    builder_.barrier();
  }

  /// Combines a value over the neighbouring threads that share a query.
  Expr join_row(Op combine, Expr value) {
    for (int mask = sharers_ / 2; mask > 0; mask /= 2) value = apply(combine, {value, builder_.exchange(value, mask)});
    return builder_.define(value);
  }

  void publish(Expr factor) {
    builder_.store_if(less(thread_ % sharers_, 1), row_factors_, thread_ / sharers_, builder_.define(factor));
  }

  /// Turns this thread's share of the scores into weights for the second product.
  void weigh(std::vector<TileProduct::Parcel>& parcels) {
    const int share = keys / sharers_;
    const Expr row = thread_ / sharers_;
    const Expr columns = (thread_ % sharers_ * share) + pool_.lane(share);
    const Expr scores = builder_.load(score_tile_, (row * score_stride) + columns);
    const Expr before = builder_.read(highest_);
    const Expr highest = join_row(Op::maximum, maximum(before, fold_lanes(Op::maximum, scores, 1)));
    const Expr weights = apply(Op::exp, {scores - highest});
    const Expr shrink = apply(Op::exp, {before - highest});
    builder_.assign(highest_, highest);
    builder_.assign(total_, fma(builder_.read(total_), shrink, fold_lanes(Op::add, weights, 1)));
    publish(shrink);
    parcels.push_back({TileProduct::left, row, columns, cast(weights, results_.staged_type())});
  }

  const Kernel& kernel_;
  ExprPool& pool_;
  ProgramBuilder builder_;
  Expr attention_;
  Contraction scoring_;
  Contraction gathering_;
  Tuning tuning_;
  Expr thread_;
  int sharers_;
  TileProduct scores_;
  TileProduct results_;
  Memory score_tile_;
  Memory row_factors_;
  Expr highest_;
  Expr total_;
};

} // namespace

Program lower_gpu_attention(const Kernel& kernel, const Target& target) { return GpuAttention(kernel, target).run(); }

} // namespace baregpu::compiler
