// Tile sizes for the CPU, from a rough count of cycles: two multiply-adds and two loads in each.

#include "compiler/cpu_tile_heuristics.hpp"

#include "compiler/index.hpp"
#include "compiler/program.hpp"
#include "compiler/register_block.hpp"

#include <algorithm>
#include <cmath>

namespace baregpu::compiler {
namespace {

using Kind = Transform::Kind;

/// About half of a small second-level cache.
constexpr std::int64_t packed_bytes = 256 << 10;
/// A multiply-add takes four cycles, so with fewer sums than this the units wait.
constexpr int sums_in_flight = 9;
/// Until the prefetcher has found a new row of the result.
constexpr double cycles_to_start_a_row = 100;
constexpr double cycles_to_wake_a_thread = 10'000;

double real(std::int64_t count) { return static_cast<double>(count); }

struct Block {
  int rows;
  int vectors;

  /// For one step along k.
  double cycles() const {
    return (std::max({rows * vectors, rows + vectors, sums_in_flight}) / 2.0) + ((rows + (2 * vectors)) / 16.0);
  }
};

/// The sums, one row of the right operand and one value of the left must fit in the registers.
Block choose_block(std::int64_t rows, std::int64_t vectors, int most_rows, const Target& target) {
  std::vector<Block> blocks;
  for (int across = 1; across <= std::min<std::int64_t>(vectors, 4); ++across) {
    const int most = std::min({(target.vector_registers - 1 - across) / across, most_rows, across == 1 ? 8 : 12});
    for (int down = 1; down <= std::min<std::int64_t>(rows, most); ++down) blocks.push_back({down, across});
  }
  return std::ranges::min(blocks, {}, [&](const Block& block) {
    return real(divide_up(rows, block.rows)) * real(divide_up(vectors, block.vectors)) * block.cycles();
  });
}

/// The time until the last of some equal workgroups ends.
double cycles_for_all(std::int64_t groups, double cycles_each, const Target& target) {
  return (real(divide_up(groups, target.units)) * cycles_each) + (groups > 1 ? cycles_to_wake_a_thread : 0);
}

/// Sizes that deal `count` into equal parts of at most `most`, from the fewest parts to enough for every thread.
Integers part_sizes(std::int64_t count, std::int64_t most, const Target& target) {
  Integers sizes;
  const std::int64_t fewest = divide_up(count, std::max<std::int64_t>(most, 1));
  for (std::int64_t parts = fewest; parts < fewest + target.units; ++parts) {
    const std::int64_t size = divide_up(count, parts);
    if (sizes.empty() || size != sizes.back()) sizes.push_back(size);
  }
  return sizes;
}

Transform transform(Kind kind, int axis, std::int64_t amount) { return {kind, axis, static_cast<int>(amount)}; }

} // namespace

Transforms choose_cpu_tiles(const Contraction& product, const Target& target) {
  ExprPool& pool = *product.right->pool;
  const std::int64_t m = point_count(product.m);
  const std::int64_t n = point_count(product.n);
  const std::int64_t k = point_count(product.k);
  const int bytes = static_cast<int>(size_of(product.reduction->dtype));
  const int lanes = target.vector_bytes / bytes;
  const int along_n = std::min(load_cost(product.right, Space::flat(pool, product.n, lanes)),
                               load_cost(product.right, Space::along_last(pool, product.n, lanes)));
  // A few rows times a plain array only stream it from memory: best in whole rows, a few at a time.
  const bool streams = along_n == 1 && m <= 32 && n >= 256 && product.k.size() == 1;
  if ((m < 4 && !streams) || n * 4 < lanes * 3) return {};

  // With a short k the time goes on storing, which is quickest in few rows at a time.
  const Block block = choose_block(m, divide_up(n, lanes), k <= 12 && n >= 16 * lanes ? 2 : 12, target);
  const std::int64_t width = std::int64_t{block.vectors} * lanes;
  const std::int64_t row_blocks = divide_up(m, block.rows);
  const std::int64_t panels = divide_up(n, width);
  // Processors with 512-bit vectors have twice the second-level cache, which goes on longer stretches of k.
  const std::int64_t room = target.vector_bytes >= 64 ? 2 : 1;
  const std::int64_t deepest = streams ? (m <= 8 ? 8 : 64) : room * 1024 / bytes;
  const std::int64_t depth = divide_up(k, divide_up(k, deepest));
  const std::int64_t widest = std::min<std::int64_t>(room * packed_bytes / bytes / depth, 2048);
  const int along_k = load_cost(product.right, Space::along_last(pool, product.k, lanes)) + transposing_cost;
  const double packing = 3 + (std::min(along_n, along_k) / 3.0);
  const bool left_lies_along_k = load_cost(product.left, Space::along_last(pool, product.k, lanes)) < lanes;
  const double fetching = (left_lies_along_k ? 4.0 : 16.0) / lanes;

  Transforms best;
  double least = HUGE_VAL;
  for (const std::int64_t tile_panels : part_sizes(panels, widest / width, target)) {
    // The sums of a tile wait in local memory for the next stretch of k.
    const std::int64_t tallest = std::min<std::int64_t>(6 * packed_bytes / bytes / (tile_panels * width), 2048);
    for (const std::int64_t tile_blocks : part_sizes(row_blocks, tallest / block.rows, target)) {
      // Each tile reads its own operands, so the squarer they are the less is read twice.
      const double step = (real(tile_blocks * tile_panels) * block.cycles()) +
                          (real(tile_panels * block.vectors) * packing) + (real(tile_blocks * block.rows) * fetching);
      const double storing =
          real(tile_blocks * block.rows) * (real(tile_panels * block.vectors * 2) + cycles_to_start_a_row);
      const std::int64_t groups =
          point_count(product.batch) * divide_up(row_blocks, tile_blocks) * divide_up(panels, tile_panels);
      const double cycles = cycles_for_all(groups, (step * real(k)) + storing, target);
      if (cycles >= least) continue;
      least = cycles;
      best = {transform(Kind::stage, 0, tile_blocks * block.rows), transform(Kind::stage, 1, tile_panels * width),
              transform(Kind::stage, 2, deepest), transform(Kind::block, 0, block.rows),
              transform(Kind::block, 1, width)};
    }
  }
  return best;
}

Transforms choose_cpu_attention(const Kernel& kernel, const Target& target) {
  const auto size = [&](int loop) { return point_count(kernel.axes_of(loop)); };
  const int lanes = target.vector_bytes / 4;
  const int vectors = size(query_loop) > lanes ? 2 : 1;
  const int rows = target.vector_registers == 32 || vectors == 1 ? 12 : 6;
  const std::int64_t width = std::int64_t{vectors} * lanes;
  const std::int64_t line_bytes = 4 * (size(depth_loop) + size(feature_loop));
  const std::int64_t panels = divide_up(size(query_loop), width);
  // Each tile of queries copies every key and value, which takes about as long as a quarter of a panel.
  const std::int64_t tile_panels = std::ranges::min(
      part_sizes(panels, std::min<std::int64_t>(packed_bytes / 2 / line_bytes, 256) / width, target), {},
      [&](std::int64_t count) {
        const double panel = real(size(key_loop)) * real(line_bytes) * vectors / 8;
        return cycles_for_all(size(output_loop) * divide_up(panels, count), (real(count) + 0.25) * panel, target);
      });
  const std::int64_t stretch = std::clamp<std::int64_t>(packed_bytes / 2 / line_bytes, rows, 96);
  return {transform(Kind::stage, 0, tile_panels * width), transform(Kind::stage, 1, stretch),
          transform(Kind::block, 0, rows), transform(Kind::block, 1, width)};
}

} // namespace baregpu::compiler
