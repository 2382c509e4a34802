#include "compiler/cpu_tile_heuristics.hpp"
#include "compiler/element.hpp"
#include "compiler/index.hpp"
#include "compiler/matrix_unit.hpp"
#include "compiler/program.hpp"
#include "compiler/tuning.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace baregpu::compiler {
namespace {

using Kind = Transform::Kind;

/// Below about this many instructions, waking another thread costs more than it saves.
constexpr double work_for_a_thread = 40'000;

int power_at_most(std::int64_t value) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(value, 1, 1 << 30))));
}
int power_at_least(std::int64_t value) { return power_at_most((2 * value) - 1); }

Transforms tiles(std::array<int, 3> tile, int block_m, int block_n) {
  return {{Kind::stage, 0, tile[0]},
          {Kind::stage, 1, tile[1]},
          {Kind::stage, 2, tile[2]},
          {Kind::block, 0, block_m},
          {Kind::block, 1, block_n}};
}

Transforms gpu_tiles(const Contraction& product, const Target& target) {
  const std::int64_t m = point_count(product.m);
  const std::int64_t n = point_count(product.n);
  const std::int64_t large_tiles = point_count(product.batch) * (m / 128) * (n / 128);
  const int largest = large_tiles >= target.units && size_of(product.reduction->dtype) == 4 ? 128 : 64;
  const int tile_m = std::clamp(power_at_least(m), 16, largest);
  const int tile_n = std::clamp(power_at_least(n), 16, largest);
  if (const std::optional<MatrixUnit> unit = find_matrix_unit(target, product)) {
    if (unit->input == DType::f32 && std::min(m, n) < 8) return {};
    const int tile_k = unit->input == DType::f32 ? 16 : 32;
    const int block_n = unit->results == 4 ? 64 : 32;
    Transforms transforms =
        tiles({tile_m, tile_n, tile_k}, std::max(tile_m / 2, 16), std::clamp(tile_n / 2, 16, block_n));
    transforms.push_back({Kind::tensor_core});
    return transforms;
  }
  if (std::min(m, n) < 8) return {};
  const int block_m = size_of(product.reduction->dtype) == 4 ? 8 : 4;
  return tiles({tile_m, tile_n, largest == 128 ? 8 : 16}, std::min(tile_m / 8, block_m), std::min(tile_n / 8, block_m));
}

/// One of the loops that run for each row: a reduction, or the stores.
struct Phase {
  std::vector<int> axes;
  std::int64_t points = 1;
  /// The reductions before it are variables, and a store counts as a load.
  Expr body;
  int operations = 0;
  bool has_transcendental = false;
  bool reduces = false;
};

class RowHeuristics {
public:
  RowHeuristics(const Kernel& kernel, const Target& target)
      : kernel_(kernel), target_(target), is_row_(row_axes(kernel)) {
    ExprPool& pool = *kernel.pool;
    ExprMap results;
    for (const Expr reduction : kernel.reductions()) {
      add_phase(substitute(reduction[0], results), [&](int i) { return kernel.axes[i].loop == loop_of(reduction); });
      phases_.back().reduces = true;
      results[reduction] = pool.variable(reduction->dtype, 1);
    }
    const Expr store = pool.load(kernel.output, kernel.index);
    add_phase(maximum(substitute(kernel.value, results), store),
              [&](int i) { return !is_row_[i] && kernel.axes[i].loop <= serial_loop; });
    for (int i = 0; i < std::ssize(kernel.axes); ++i) {
      if (is_row_[i]) rows_.push_back(i);
      if (is_row_[i]) row_count_ *= kernel.axes[i].size;
    }
  }

  Transforms choose() {
    double best = 0;
    std::vector<int> inner_axes;
    for (const Phase& phase : phases_) {
      int chosen = -1;
      for (const int axis : phase.axes) {
        if (kernel_.axes[axis].loop != serial_loop && cost(phase, axis) <= cost(phase, chosen)) chosen = axis;
      }
      inner_axes.push_back(chosen);
      best += cost(phase, chosen) + (phase.reduces && chosen >= 0 ? 8 : 0);
    }
    int row_axis = -1;
    for (const int axis : rows_) {
      double total = 0;
      for (const Phase& phase : phases_) total += cost(phase, axis);
      if (total > best) continue;
      best = total;
      row_axis = axis;
    }
    if (target_.is_gpu()) return for_gpu(row_axis, inner_axes);
    Transforms transforms = row_axis >= 0 ? across_cpu_rows(row_axis) : within_cpu_rows(inner_axes);
    const double groups = std::min(best * static_cast<double>(row_count_) / work_for_a_thread, 4.0 * target_.units);
    if (groups >= 2 && target_.units > 1) {
      const int count = static_cast<int>(groups);
      transforms.push_back({Kind::split, 0, count > target_.units ? count - (count % target_.units) : count});
    }
    return transforms;
  }

private:
  void add_phase(Expr body, FunctionRef<bool(int)> has_axis) {
    Phase& phase = phases_.emplace_back(Phase{.body = body});
    for (int i = 0; i < std::ssize(kernel_.axes); ++i) {
      if (has_axis(i)) phase.axes.push_back(i);
      if (has_axis(i)) phase.points *= kernel_.axes[i].size;
    }
    for (const Expr expr : nodes_under({&body, 1})) {
      if (expr->is_index || expr->operands.empty()) continue;
      phase.operations += is_transcendental(expr->op) ? 20 : 1;
      phase.has_transcendental |= is_transcendental(expr->op);
      const int bytes = static_cast<int>(size_of(expr->dtype));
      if (expr->op == Op::load) loaded_bytes_ = std::max(loaded_bytes_, bytes);
      computed_bytes_ = std::max(computed_bytes_, is_float(expr->dtype) ? std::max(bytes, 4) : bytes);
    }
  }

  /// Up to `wanted` lanes that suit an axis.
  int lanes_for(int axis, int wanted) const {
    const std::int64_t size = kernel_.axes[axis].size;
    const bool must_divide = target_.is_gpu() || kernel_.store != Kernel::Store::assign;
    return must_divide ? static_cast<int>(std::gcd<std::int64_t>(size, wanted)) : std::min(wanted, power_at_most(size));
  }

  int register_lanes() const { return target_.vector_bytes / computed_bytes_; }

  /// A phase's instructions for each row, with vectors along an axis or with none. On a GPU the lanes stand for
  /// neighbouring threads too.
  double cost(const Phase& phase, int axis) const {
    const auto points = static_cast<double>(phase.points);
    if (axis < 0) return points * (phase.operations + load_cost(phase.body));
    const Axis& along = kernel_.axes[axis];
    const int lanes = target_.is_gpu() ? std::min(8, power_at_most(along.size)) : lanes_for(axis, register_lanes());
    const Space space = Space::along_last(*kernel_.pool, {along}, lanes);
    const double share = static_cast<double>(space.steps()) / static_cast<double>(along.size);
    return points * share * (phase.operations + load_cost(phase.body, space));
  }

  /// The row axis along which a reduction reads the same data again, as a product with a vector does; or -1.
  int reusing_axis(int other_than) const {
    if (!phases_[0].reduces || phases_[0].points < 16) return -1;
    int chosen = -1;
    for (const int axis : rows_) {
      const bool reuses = std::ranges::any_of(nodes_under(phases_[0].body, Op::load), [&](Expr load) {
        return !depends_on(load, kernel_.axes[axis].variable) && memory_of(load).size >= phases_[0].points;
      });
      if (reuses && axis != other_than && (chosen < 0 || kernel_.axes[axis].size < kernel_.axes[chosen].size))
        chosen = axis;
    }
    return chosen;
  }

  /// If a large array is read across the vectorised axis, the axis along which it lies; or -1. Taking several steps
  /// along that at once uses each cache line while it is there.
  int transposing_axis(int vectorized) const {
    if (phases_.size() > 1 || phases_[0].operations > 8 || row_count_ < (1 << 14)) return -1;
    std::vector<Expr> accesses = nodes_under(phases_[0].body, Op::load);
    for (const Expr access : accesses) {
      const Linear index(access[0]);
      if (std::abs(index.factor_of(kernel_.axes[vectorized].variable)) < 64) continue;
      for (const int axis : rows_) {
        if (index.factor_of(kernel_.axes[axis].variable) == 1) return axis;
      }
    }
    return -1;
  }

  /// Several registers' worth of lanes hide the latency of a reduction, and the cost of a short loop body.
  int registers_for(const Phase& phase, int axis, int most) const {
    const std::int64_t vectors = kernel_.axes[axis].size / register_lanes();
    int registers = std::min({most, phase.operations > 16 ? 2 : 8, phase.reduces ? 8 : 2});
    if (phase.operations > 64) registers = 1;
    // A transcendental is one long chain, whose steps wait for each other unless several are interleaved.
    if (phase.has_transcendental && phase.operations <= 160) registers = std::min(most, phase.operations > 80 ? 2 : 4);
    while (registers > 1 && vectors % registers != 0 && vectors < 8 * registers) registers /= 2;
    return registers;
  }

  Transforms across_cpu_rows(int axis) const {
    Transforms transforms;
    int together = 1;
    if (const int reusing = reusing_axis(axis); reusing >= 0) {
      together = static_cast<int>(std::min<std::int64_t>(kernel_.axes[reusing].size, 4));
      transforms.push_back({Kind::unroll, reusing, together});
    } else if (const int across = transposing_axis(axis); across >= 0) {
      together = lanes_for(across, 8);
      transforms.push_back({Kind::unroll, across, together});
    }
    const int lanes = register_lanes() * registers_for(phases_[0], axis, power_at_most(8 / together));
    transforms.push_back({Kind::vectorize, axis, lanes_for(axis, std::min(lanes, power_at_most(256 / together)))});
    return transforms;
  }

  Transforms within_cpu_rows(const std::vector<int>& inner_axes) const {
    Transforms transforms;
    int together = 1;
    // Scaled terms are summed into one register for each row, however wide a step is.
    const bool is_scaled = inner_axes[0] >= 0 && phases_[0].reduces &&
                           as_scaled_terms(kernel_.reductions()[0], kernel_.axes[inner_axes[0]]);
    if (const int reusing = reusing_axis(-1); reusing >= 0 && phases_.back().points == 1) {
      const int most = phases_[0].operations > 5 && !is_scaled ? 2 : 4;
      together = static_cast<int>(std::min<std::int64_t>(kernel_.axes[reusing].size, most));
      transforms.push_back({Kind::unroll, reusing, together});
    }
    for (std::size_t i = 0; i < phases_.size(); ++i) {
      if (inner_axes[i] < 0) continue;
      const int lanes = register_lanes() * registers_for(phases_[i], inner_axes[i], together > 2 && !is_scaled ? 2 : 4);
      transforms.push_back({Kind::vectorize, inner_axes[i], lanes_for(inner_axes[i], std::min(lanes, 64))});
    }
    return transforms;
  }

  Transforms for_gpu(int row_axis, const std::vector<int>& inner_axes) const {
    Transforms transforms;
    const int widest = std::min(target_.vector_bytes / loaded_bytes_, 8);
    std::int64_t threads = row_count_;
    int share = 1;
    if (row_axis >= 0) {
      const bool is_plentiful = row_count_ >= (phases_[0].reduces ? 1 << 18 : 1 << 12);
      const int lanes = lanes_for(row_axis, is_plentiful && phases_[0].operations < 128 ? widest : 1);
      transforms.push_back({Kind::vectorize, row_axis, lanes});
      threads /= lanes;
      if (phases_[0].reduces && row_count_ < (1 << 15) && phases_[0].points >= 64) share = 8;
    } else {
      for (std::size_t i = 0; i < phases_.size(); ++i) {
        if (inner_axes[i] < 0) continue;
        const int lanes = lanes_for(inner_axes[i], widest);
        transforms.push_back({Kind::vectorize, inner_axes[i], lanes});
        share = std::max(share, power_at_most(phases_[i].points / lanes / 2));
      }
      share = std::min(share, row_count_ >= 512 ? target_.wave_size : 256);
      if (const int reusing = reusing_axis(-1); reusing >= 0 && row_count_ >= 2048 && phases_.back().points == 1) {
        const std::int64_t together = std::min<std::int64_t>(kernel_.axes[reusing].size, row_count_ >= 8192 ? 4 : 2);
        transforms.push_back({Kind::unroll, reusing, static_cast<int>(together)});
      }
    }
    if (share > 1) transforms.push_back({Kind::share, 0, share});
    transforms.push_back({Kind::split, 0, std::clamp(power_at_least(threads * share), target_.wave_size, 256)});
    return transforms;
  }

  const Kernel& kernel_;
  const Target& target_;
  std::vector<bool> is_row_;
  std::vector<int> rows_;
  std::int64_t row_count_ = 1;
  std::vector<Phase> phases_;
  int loaded_bytes_ = 1;
  int computed_bytes_ = 1;
};

} // namespace

Transforms choose_transforms(const Kernel& kernel, const Target& target) {
  if (kernel.is_attention()) return target.is_gpu() ? Transforms() : choose_cpu_attention(kernel, target);
  const Kernel scratch = clone(kernel);
  if (const std::optional<Contraction> product = as_contraction(scratch)) {
    Transforms staged = target.is_gpu() ? gpu_tiles(*product, target) : choose_cpu_tiles(*product, target);
    if (!staged.empty() && apply_transforms(kernel, target, staged)) return staged;
  }
  return RowHeuristics(scratch, target).choose();
}

} // namespace baregpu::compiler
