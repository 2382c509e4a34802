#include "tensor/trace.hpp"

#include <algorithm>

namespace baregpu::tensor {
namespace {

Op traced_op(const Node& node) {
  if (node.size == 0) return Op::constant;
  return node.storage && node.op != Op::symbol ? Op::parameter : node.op;
}

std::span<const Tensor> traced_sources(const Node& node) {
  const Op op = traced_op(node);
  if (compiler::is_leaf(op)) return {};
  // An identity's other sources are there for its gradient rule.
  return std::span(node.sources).first(op == Op::identity ? 1 : node.sources.size());
}

int place_of(const Tensor& tensor) { return tensor.defined() ? node_of(tensor).place : compiler::no_node; }

} // namespace

void Trace::clear() {
  parameters.clear();
  symbols.clear();
  customs.clear();
  devices.clear();
  kept.clear();
  entries_.clear();
  outputs_.clear();
  path_.clear();
  key_.clear();
}

void Trace::add(const Tensor& tensor) {
  Node& node = node_of(tensor);
  node.trace = id_;
  node.place = static_cast<int>(entries_.size());
  auto device = std::ranges::find(devices, node.device);
  if (device == devices.end()) device = devices.insert(device, node.device);
  Entry entry{&tensor, traced_sources(node), traced_op(node), static_cast<int>(device - devices.begin())};
  const auto enlist = [&](auto& list, auto item) {
    entry.number = static_cast<int>(list.size());
    list.push_back(item);
  };
  if (entry.op == Op::parameter) enlist(parameters, &node);
  if (entry.op == Op::symbol) enlist(symbols, &tensor);
  if (entry.op == Op::custom) enlist(customs, node.custom.get());
  for (const Tensor& source : entry.sources) ++entries_[place_of(source)].references;
  entries_.push_back(entry);
}

void Trace::visit(const Tensor& root) {
  const auto enter = [&](const Tensor& tensor) {
    if (tensor.defined() && node_of(tensor).trace != id_) path_.emplace_back(&tensor, 0);
  };
  enter(root);
  while (!path_.empty()) {
    const Tensor& tensor = *path_.back().first;
    const std::size_t next = path_.back().second++;
    const Node& node = node_of(tensor);
    const std::span<const Tensor> sources = traced_sources(node);
    if (next < sources.size()) {
      enter(sources[next]);
    } else if (next - sources.size() < node.lengths.size()) {
      enter(node.lengths[next - sources.size()]);
    } else {
      add(tensor);
      path_.pop_back();
    }
  }
}

/// Memory can be overwritten if nothing that outlives this evaluation might still read it.
void Trace::find_survivors() {
  const bool scatters = std::ranges::count(entries_, Op::scatter, &Entry::op) != 0;
  std::vector<bool> survives(scatters ? entries_.size() : 0);
  for (std::size_t i = entries_.size(); i-- > 0;) {
    Entry& entry = entries_[i];
    const Node& node = node_of(*entry.tensor);
    const bool is_held = Access::handles(*entry.tensor) > entry.references;
    entry.is_kept = is_held && !entry.is_output && !compiler::is_leaf(entry.op);
    if (!scatters) continue;
    if (is_held || survives[i]) {
      if (entry.is_output && !node.is_tracked) continue;
      for (const Tensor& source : entry.sources) survives[place_of(source)] = true;
    } else if (entry.op == Op::parameter && node.storage) {
      entry.is_donated = node.storage.use_count() == 1 && !node.storage->is_exposed;
    }
  }
}

void Trace::visit(std::span<const Tensor> outputs) {
  static std::uint64_t last_id = 0;
  clear();
  id_ = ++last_id;
  for (const Tensor& output : outputs) {
    visit(output);
    outputs_.push_back(place_of(output));
    entries_[outputs_.back()].is_output = true;
  }
}

void Trace::start_capture(std::span<const Tensor> outputs, std::span<const Tensor> donated) {
  visit(outputs);
  for (const Tensor& input : donated) {
    if (node_of(input).trace == id_) entries_[place_of(input)].is_donated = true;
  }
}

void Trace::start(std::span<const Tensor> outputs) {
  visit(outputs);
  find_survivors();
  for (const Entry& entry : entries_) {
    const Node& node = node_of(*entry.tensor);
    if (entry.is_kept) kept.push_back(&node_of(*entry.tensor));
    const std::span<const std::int64_t> attributes =
        entry.op == Op::parameter ? std::span<const std::int64_t>() : node.attributes;
    const std::size_t fields[] = {static_cast<std::size_t>(entry.op),
                                  static_cast<std::size_t>(node.dtype),
                                  node.shape.size(),
                                  node.lengths.size(),
                                  attributes.size(),
                                  (entry.is_kept ? 1U : 0U) + (entry.is_donated ? 2U : 0U)};
    std::int64_t header = 0;
    for (const std::size_t field : fields) header = (header << 8) | static_cast<std::int64_t>(field);
    key_.push_back(header);
    key_.push_back((std::int64_t{entry.device} << 32) | std::ssize(entry.sources));
    for (const std::int64_t size : node.shape) key_.push_back(size);
    for (const std::int64_t attribute : attributes) key_.push_back(attribute);
    for (const Tensor& source : entry.sources) key_.push_back(place_of(source));
    for (const Tensor& length : node.lengths) key_.push_back(place_of(length));
  }
  for (const int output : outputs_) key_.push_back(-1 - output);
}

compiler::Graph Trace::graph() const {
  compiler::Graph graph;
  std::vector<compiler::NodeId> ids;
  for (const Entry& entry : entries_) {
    const Node& node = node_of(*entry.tensor);
    compiler::Node copy{entry.op, node.dtype, entry.device, node.shape};
    for (const Tensor& source : entry.sources) copy.sources.push_back(ids[place_of(source)]);
    for (const Tensor& length : node.lengths)
      copy.lengths.push_back(length.defined() ? ids[place_of(length)] : compiler::no_node);
    if (entry.op != Op::parameter) copy.attributes = node.attributes;
    if (entry.op == Op::parameter || entry.op == Op::symbol || entry.op == Op::custom)
      copy.attributes.push_back(entry.number);
    ids.push_back(graph.add(std::move(copy)));
    if (entry.is_kept) graph.kept.push_back(ids.back());
    if (entry.is_donated) graph.donated.push_back(ids.back());
  }
  for (const int output : outputs_) graph.outputs.push_back(ids[output]);
  return graph;
}

} // namespace baregpu::tensor
