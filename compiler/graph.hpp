#pragma once

#include "compiler/op.hpp"

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace baregpu::compiler {

using Integers = std::vector<std::int64_t>;
using NodeId = std::int32_t;
inline constexpr NodeId no_node = -1;

std::int64_t product(std::span<const std::int64_t> sizes);
std::string format_integers(std::span<const std::int64_t> values);
inline std::uint64_t mix_hash(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

/// One operation on whole tensors.
struct Node {
  Op op = Op::constant;
  DType dtype = DType::f32;
  int device = 0;
  Integers shape;
  std::vector<NodeId> sources;
  Integers attributes;
  /// Empty, or for each axis the symbol that holds its length, or no_node. Memory is laid out for the whole shape.
  std::vector<NodeId> lengths;

  bool operator==(const Node&) const = default;
  std::int64_t size() const { return product(shape); }
  std::uint64_t bytes() const { return static_cast<std::uint64_t>(size()) * size_of(dtype); }
  NodeId length(std::size_t axis) const { return lengths.empty() ? no_node : lengths[axis]; }
};

/// Immutable nodes, each stored once and after its sources, so that every pass is a plain loop.
class Graph {
public:
  NodeId add(Node node);
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  /// The nodes that must end up in memory.
  std::vector<NodeId> outputs;
  /// Nodes that the caller would like to have, if they are stored anyway.
  std::vector<NodeId> kept;
  /// Parameters whose memory may be overwritten.
  std::vector<NodeId> donated;

private:
  std::vector<Node> nodes_;
  std::unordered_multimap<std::uint64_t, NodeId> by_hash_;
};

/// Asserts that every node agrees with its sources.
void verify(const Graph& graph);
std::string to_string(const Graph& graph);

/// Turns long reductions with few results into two stages, so that the first one runs in parallel.
Graph split_reductions(const Graph& graph);

} // namespace baregpu::compiler
