#include "compiler/lower.hpp"
#include "compiler/tile_product.hpp"

#include <algorithm>
#include <bit>

namespace baregpu::compiler {

bool suits_gpu_tiles(const Contraction& product, const Target& target, const Tuning& tuning) {
  const auto [m, n, k] = tuning.tile;
  for (const int size : {m, n, k, tuning.block[0], tuning.block[1]}) {
    if (!std::has_single_bit(static_cast<unsigned>(size)) || size > 256) return false;
  }
  if (tuning.block[0] > m || tuning.block[1] > n) return false;
  const int threads = TileProduct::thread_count(target, tuning);
  if (threads < target.wave_size || threads > 256) return false;
  if (std::min(m, n) * k < threads || std::max(m, n) * k > 64 * threads || m * n > 128 * threads) return false;

  DType staged = product.left->dtype;
  if (tuning.tensor_core) {
    const std::optional<MatrixUnit> unit = find_matrix_unit(target, product);
    if (!unit || tuning.block[0] < unit->m || tuning.block[1] < unit->n || k < unit->k) return false;
    staged = unit->input;
  }
  return TileProduct::local_bytes(tuning, staged) <= target.local_bytes;
}

Program lower_gpu_tiles(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  const Contraction whole = as_contraction(kernel).value();
  ProgramBuilder builder(kernel);
  TileProduct tile(builder, target, tuning, whole, builder.thread(TileProduct::thread_count(target, tuning)), 2);
  for_this_tile(builder, whole, tuning, [&](const Point& batch, Expr first_row, Expr first_column) {
    tile.start(batch, first_row, first_column);
    tile.accumulate();
    tile.store(kernel, [&](Point& point, Expr sum) {
      point.bindings[whole.reduction] = sum;
      return point(kernel.value);
    });
  });
  return builder.finish();
}

} // namespace baregpu::compiler
