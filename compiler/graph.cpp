#include "compiler/graph.hpp"

#include "base/fail.hpp"
#include "compiler/element.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::compiler {
namespace {

std::uint64_t hash_of(const Node& node) {
  std::uint64_t hash = mix_hash(static_cast<std::uint64_t>(node.op), static_cast<std::uint64_t>(node.dtype) << 8);
  for (const std::int64_t size : node.shape) hash = mix_hash(hash, size);
  for (const NodeId source : node.sources) hash = mix_hash(hash, source);
  for (const std::int64_t attribute : node.attributes) hash = mix_hash(hash, attribute);
  return hash;
}

void verify_elementwise(const Graph& graph, const Node& node) {
  BAREGPU_ASSERT(std::ssize(node.sources) == arity(node.op));
  const DType operands = graph[node.sources.back()].dtype;
  BAREGPU_ASSERT(accepts(node.op, operands));
  for (std::size_t i = 0; i < node.sources.size(); ++i) {
    const Node& source = graph[node.sources[i]];
    BAREGPU_ASSERT(source.shape == node.shape);
    BAREGPU_ASSERT(source.dtype == (node.op == Op::where && i == 0 ? DType::boolean : operands));
  }
  if (node.op == Op::bitcast) BAREGPU_ASSERT(size_of(operands) == size_of(node.dtype));
  if (node.op > Op::bitcast) BAREGPU_ASSERT(node.dtype == (is_comparison(node.op) ? DType::boolean : operands));
}

void verify_axis(const Node& node, const Node& source, std::size_t axis) {
  const std::int64_t size = node.shape[axis];
  const Integers& attributes = node.attributes;
  switch (node.op) {
  case Op::permute: BAREGPU_ASSERT(size == source.shape.at(attributes.at(axis))); break;
  case Op::expand: BAREGPU_ASSERT(source.shape[axis] == size || source.shape[axis] == 1); break;
  case Op::pad: BAREGPU_ASSERT(attributes.at(axis) >= 0 && attributes[axis] + source.shape[axis] <= size); break;
  case Op::slice: {
    const std::int64_t first = attributes.at(2 * axis);
    const std::int64_t last = first + ((size - 1) * attributes.at((2 * axis) + 1));
    BAREGPU_ASSERT(std::min(first, last) >= 0 && std::max(first, last) < source.shape[axis]);
    break;
  }
  case Op::reduce: {
    const bool reduced = std::find(attributes.begin() + 1, attributes.end(), axis) != attributes.end();
    BAREGPU_ASSERT(size == (reduced ? 1 : source.shape[axis]));
    break;
  }
  case Op::gather: BAREGPU_ASSERT(std::cmp_equal(axis, attributes.at(0)) || size == source.shape[axis]); break;
  default: BAREGPU_ASSERT(size == source.shape[axis]);
  }
}

void verify_node(const Graph& graph, const Node& node) {
  if (is_leaf(node.op) || node.op == Op::custom) return;
  if (is_elementwise(node.op)) return verify_elementwise(graph, node);
  const Node& source = graph[node.sources.at(0)];
  BAREGPU_ASSERT(node.op == Op::reinterpret || node.dtype == source.dtype);
  if (node.op == Op::reshape || node.op == Op::reinterpret) return BAREGPU_ASSERT(node.bytes() == source.bytes());
  if (node.op == Op::attention) {
    const Integers& scores = graph[node.sources.at(3)].shape;
    const std::size_t rows = node.shape.size() - 2;
    BAREGPU_ASSERT(scores.at(rows) == source.shape.at(rows) && scores.back() == graph[node.sources[1]].shape.at(rows));
    return BAREGPU_ASSERT(node.shape.back() == graph[node.sources[2]].shape.back());
  }
  if (node.op == Op::window) {
    const std::int64_t axis = node.attributes.at(0);
    const std::int64_t last =
        ((node.shape.at(axis) - 1) * node.attributes.at(1)) + ((node.shape.back() - 1) * node.attributes.at(2));
    return BAREGPU_ASSERT(node.shape.size() == source.shape.size() + 1 && last < source.shape[axis]);
  }
  BAREGPU_ASSERT(node.shape.size() == source.shape.size());
  for (std::size_t axis = 0; axis < node.shape.size(); ++axis) verify_axis(node, source, axis);
}

/// The largest divisor of `size` up to `limit`.
std::int64_t largest_divisor(std::int64_t size, std::int64_t limit) {
  std::int64_t divisor = std::min(size, limit);
  while (size % divisor != 0) --divisor;
  return divisor;
}

bool is_worth_splitting(const Graph& graph, const Node& node) {
  const Node& source = graph[node.sources[0]];
  if (!source.lengths.empty()) return false;
  const std::int64_t length = source.size() / node.size();
  const bool is_dot_product = source.op == Op::multiply && node.size() > 16;
  return is_dot_product ? length >= (1 << 14) && node.size() <= (1 << 14) : length > (1 << 18) && node.size() < 64;
}

NodeId add_in_two_stages(Graph& graph, Node node) {
  Node view = graph[node.sources[0]];
  const std::span axes = std::span(node.attributes).subspan(1);
  auto chosen = std::ranges::find_if(axes, [&](std::int64_t axis) { return view.shape[axis] >= 16; });
  if (chosen == axes.end()) chosen = std::ranges::max_element(axes, {}, [&](auto axis) { return view.shape[axis]; });
  const std::int64_t axis = *chosen;
  const std::int64_t wanted = std::min<std::int64_t>(256, view.size() / node.size() / 2048);
  std::int64_t parts = largest_divisor(view.shape[axis], wanted);

  view.sources = node.sources;
  if (parts < 4 && view.shape[axis] > wanted) {
    parts = wanted;
    view.op = Op::pad;
    view.attributes.assign(view.shape.size(), 0);
    view.attributes.push_back(static_cast<std::int64_t>(neutral_bits(static_cast<Op>(node.attributes[0]), node.dtype)));
    view.shape[axis] = (view.shape[axis] + parts - 1) / parts * parts;
    view.sources = {graph.add(view)};
  }
  view.op = Op::reshape;
  view.attributes.clear();
  view.shape[axis] /= parts;
  view.shape.insert(view.shape.begin() + axis, parts);

  Node partial = node;
  partial.sources = {graph.add(view)};
  partial.shape.insert(partial.shape.begin() + axis, parts);
  for (std::int64_t& reduced : std::span(partial.attributes).subspan(1)) reduced += reduced >= axis ? 1 : 0;

  view.sources = {graph.add(partial)};
  view.shape = node.shape;
  view.shape[axis] = parts;
  node.sources = {graph.add(view)};
  return graph.add(std::move(node));
}

} // namespace

std::int64_t product(std::span<const std::int64_t> sizes) {
  std::int64_t result = 1;
  for (const std::int64_t size : sizes) result *= size;
  return result;
}

std::string format_integers(std::span<const std::int64_t> values) {
  std::string text = "[";
  for (const std::int64_t value : values) text += (text.size() > 1 ? ", " : "") + std::to_string(value);
  return text + "]";
}

NodeId Graph::add(Node node) {
  const bool reduces_nothing = node.op == Op::reduce && nodes_[node.sources[0]].size() == 0;
  if (node.size() == 0 || reduces_nothing) {
    const std::uint64_t bits = reduces_nothing ? neutral_bits(static_cast<Op>(node.attributes[0]), node.dtype) : 0;
    node.op = Op::constant;
    node.sources.clear();
    node.attributes = {static_cast<std::int64_t>(bits)};
  }
  const std::uint64_t hash = hash_of(node);
  for (auto [match, end] = by_hash_.equal_range(hash); match != end; ++match) {
    if (nodes_[match->second] == node) return match->second;
  }
  by_hash_.emplace(hash, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

void verify(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    BAREGPU_ASSERT(node.op <= Op::custom);
    BAREGPU_ASSERT(node.lengths.empty() || node.lengths.size() == node.shape.size());
    for (const NodeId length : node.lengths) BAREGPU_ASSERT(length == no_node || graph[length].op == Op::symbol);
    for (const NodeId source : node.sources) {
      BAREGPU_ASSERT(source >= 0 && source < id);
      BAREGPU_ASSERT(node.op == Op::transfer || graph[source].device == node.device);
    }
    verify_node(graph, node);
  }
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    text += fmt::format("%{}: {}{} = {}", id, to_string(node.dtype), format_integers(node.shape), to_string(node.op));
    for (const NodeId source : node.sources) text += fmt::format(" %{}", source);
    if (!node.attributes.empty()) text += " " + format_integers(node.attributes);
    for (std::size_t axis = 0; axis < node.lengths.size(); ++axis) {
      if (node.lengths[axis] != no_node) text += fmt::format(", axis {} < %{}", axis, node.lengths[axis]);
    }
    text += '\n';
  }
  text += "outputs";
  for (const NodeId output : graph.outputs) text += fmt::format(" %{}", output);
  return text + '\n';
}

Graph split_reductions(const Graph& graph) {
  Graph result;
  std::vector<NodeId> moved(graph.size());
  const auto renumbered = [&](std::vector<NodeId> ids) {
    for (NodeId& id : ids) id = id == no_node ? no_node : moved[id];
    return ids;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    node.sources = renumbered(std::move(node.sources));
    node.lengths = renumbered(std::move(node.lengths));
    const bool split = node.op == Op::reduce && is_worth_splitting(result, node);
    moved[id] = split ? add_in_two_stages(result, std::move(node)) : result.add(std::move(node));
  }
  result.outputs = renumbered(graph.outputs);
  result.kept = renumbered(graph.kept);
  result.donated = renumbered(graph.donated);
  return result;
}

} // namespace baregpu::compiler
