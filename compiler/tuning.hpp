#pragma once

#include "compiler/kernel.hpp"
#include "compiler/target.hpp"

#include <array>

namespace baregpu::compiler {

/// One choice of how to run a kernel. None changes what it computes, beyond the order of a reduction.
struct Transform {
  enum class Kind {
    vectorize, ///< Makes `axis` the innermost of its loop, with `amount` lanes.
    unroll,    ///< Computes `amount` neighbouring rows along `axis` together, so that they share loads.
    split,     ///< Runs `amount` threads in a GPU's workgroup, or `amount` workgroups on the CPU.
    share,     ///< Spreads each row over `amount` threads, which join through shuffles and local memory.
    // For these, which apply to a contraction, `axis` is 0, 1 or 2 for m, n or k.
    // Attention on the CPU stages queries (0) and keys (1), and its block is keys (0) by queries (1).
    stage,       ///< Copies tiles of `amount` points to local memory.
    block,       ///< Keeps the sums for `amount` points in the registers of a thread, or of a wave with tensor cores.
    tensor_core, ///< Multiplies the tiles with matrix instructions.
  };

  Kind kind;
  int axis = 0;
  int amount = 1;
  bool operator==(const Transform&) const = default;
};

using Transforms = std::vector<Transform>;

/// Such as "vectorize 1 8, split 0 4".
std::string to_string(const Transforms& transforms);
std::optional<Transforms> parse_transforms(std::string_view text);

/// The sum of a list of transforms, in which the later of two alike wins.
struct Tuning {
  /// For each of the kernel's axes. No lanes means that the axis keeps its place.
  std::vector<int> lanes;
  std::vector<int> unroll;
  int split = 1;
  int share = 1;

  std::array<int, 3> tile{};
  std::array<int, 3> block{};
  bool tensor_core = false;

  bool is_staged() const { return tile != std::array<int, 3>{}; }
};

/// Nothing if the transforms do not suit this kernel and target. An empty list always does.
std::optional<Tuning> apply_transforms(const Kernel& kernel, const Target& target, const Transforms& transforms);

/// The heuristics' choice.
Transforms choose_transforms(const Kernel& kernel, const Target& target);

/// The valid lists that differ from this one by a step.
std::vector<Transforms> neighbours(const Kernel& kernel, const Target& target, const Transforms& transforms);

/// Starts from the heuristics' choice and keeps the `width` fastest lists while that helps. `measure` gives seconds.
Transforms beam_search(const Kernel& kernel, const Target& target, int width,
                       FunctionRef<double(const Transforms&)> measure);

} // namespace baregpu::compiler
