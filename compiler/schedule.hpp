#pragma once

#include "compiler/kernel.hpp"

namespace baregpu::compiler {

/// One launch or copy.
struct Step {
  enum class Kind { kernel, custom, transfer };

  Kind kind = Kind::kernel;
  /// The node that it computes.
  NodeId node = no_node;
  int device = 0;
  /// The nodes whose memory it uses, the written one first. plan_memory() turns them into numbers of storages.
  std::vector<int> buffers;
  /// The numbers of the graph's symbols that it takes.
  std::vector<int> symbols;
  std::optional<Kernel> kernel;
  /// The number of a custom kernel.
  int custom = 0;
};

/// A graph cut into steps, in an order in which they can run.
struct Fusion {
  std::vector<Step> steps;
  /// For each node, the node whose memory holds its elements, or no_node if they are never stored.
  std::vector<NodeId> homes;
};

/// Turns movement into index arithmetic and gathers operations into kernels.
Fusion fuse(const Graph& graph);

struct Storage {
  enum class Kind {
    parameter, ///< Given by the caller.
    result,    ///< Allocated by the caller, who keeps it.
    temporary, ///< A part of its device's arena.
  };

  Kind kind = Kind::temporary;
  int device = 0;
  std::uint64_t bytes = 0;
  /// A parameter's number, or a temporary's offset.
  std::uint64_t place = 0;
  /// Whether a step overwrites this donated parameter.
  bool overwritten = false;
};

/// Steps that run one after another, and the memory that they need.
struct Schedule {
  static constexpr int no_storage = -1;

  std::vector<Step> steps;
  std::vector<Storage> storages;
  /// For each device.
  std::vector<std::uint64_t> arena_bytes;
  /// The storage of each of the graph's outputs and kept nodes. An empty tensor has none.
  std::vector<int> outputs;
  std::vector<int> kept;
};

/// Lets scatters work in place where they can, and packs temporaries whose lives do not overlap.
Schedule plan_memory(const Graph& graph, Fusion fusion);

} // namespace baregpu::compiler
