// Fusion takes two passes over the graph. The first goes from the outputs to the leaves. By the time it reaches a
// node it knows every index at which every kernel reads it, and decides whether to compute it there or to store it.
// The second goes the other way and builds the expressions.

#include "base/fail.hpp"
#include "compiler/element.hpp"
#include "compiler/index.hpp"
#include "compiler/schedule.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::compiler {
namespace {

/// Bounds a kernel's compile time and its number of arguments, and so keeps a deep graph's cost linear.
constexpr int max_kernel_weight = 480;
constexpr int max_reductions = 4;
constexpr int transcendental_cost = 12;
constexpr int highest_cost = 1000;

enum class Burden { none, reduction, contraction };

/// What is known of a node from its sources alone.
struct Profile {
  /// Operations for each element if everything down to the nearest reductions is recomputed.
  int cost = 0;
  /// The elements in the largest array that it is made from. Less than its size if it is broadcast.
  std::int64_t footprint = 1;
  /// Whether it is, or alone follows from, a reduction, and how many elements go into each result of that.
  Burden burden = Burden::none;
  std::int64_t reduced = 1;
  int consumers = 0;
};

/// A kernel's need for a node's element.
struct Use {
  int kernel = 0;
  std::vector<Expr> index;
  /// How many times it is evaluated.
  double work = 0;
  bool in_reduction = false;
  /// For each source, which of its uses this one reads.
  std::vector<int> operands;
  /// For a gather, the variable that stands for the index until that is built.
  Expr placeholder;
  /// For a reduction, its loop.
  int loop = 0;
  Expr value;
};

struct Draft {
  Step step;
  int weight = 0;
  int reductions = 0;
  bool is_closed_to_reductions = false;
  /// The variables that its reductions depend on.
  std::vector<Expr> rows;
};

int position_in(std::vector<int>& list, int item) {
  const auto found = std::ranges::find(list, item);
  if (found != list.end()) return static_cast<int>(found - list.begin());
  list.push_back(item);
  return static_cast<int>(list.size()) - 1;
}

std::vector<Expr> variables_in(std::span<const Expr> index) {
  std::vector<Expr> variables = nodes_under(index);
  std::erase_if(variables, [](Expr expr) { return expr->op != Op::variable; });
  std::ranges::sort(variables, {}, [](Expr expr) { return expr->id; });
  return variables;
}

/// Where a movement reads its source.
std::vector<Expr> source_index(ExprPool& pool, const Node& node, const Node& source, std::vector<Expr> index) {
  const Integers& attributes = node.attributes;
  if (node.op == Op::reshape) return unflatten(flatten(pool, index, node.shape), source.shape);
  if (node.op == Op::window) {
    index[attributes[0]] = (index[attributes[0]] * attributes[1]) + (index.back() * attributes[2]);
    index.pop_back();
  }
  std::vector<Expr> result = index;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (node.op == Op::permute) result[attributes[axis]] = index[axis];
    if (node.op == Op::pad) result[axis] = index[axis] - attributes[axis];
    if (node.op == Op::slice) result[axis] = (index[axis] * attributes[(2 * axis) + 1]) + attributes[2 * axis];
  }
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (source.shape[axis] == 1) result[axis] = pool.index(0);
  }
  return result;
}

Expr padded(ExprPool& pool, const Node& node, const Node& source, const std::vector<Expr>& index, Expr value) {
  Expr inside = pool.truth(source.size() != 0);
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const std::int64_t first = node.attributes[axis];
    const std::int64_t end = first + source.shape[axis];
    if (first > 0) inside = inside & less(pool.index(first - 1), index[axis]);
    if (end < node.shape[axis]) inside = inside & less(index[axis], end);
  }
  return where(inside, value, pool.constant(node.dtype, node.attributes.back()));
}

class Fuser {
public:
  explicit Fuser(const Graph& graph)
      : graph_(graph), profiles_(graph.size()), uses_(graph.size()), roots_(graph.size()), must_store_(graph.size()),
        homes_(graph.size(), no_node) {}

  Fusion run() {
    for (const NodeId output : graph_.outputs) {
      must_store_[output] = graph_[output].size() != 0;
      ++profiles_[output].consumers;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId source : graph_[id].sources) ++profiles_[source].consumers;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) profile(id);
    for (NodeId id = graph_.size(); id-- > 0;) place(id);
    for (NodeId id = 0; id < graph_.size(); ++id) build(id);

    Fusion fusion{.homes = std::move(homes_)};
    for (std::size_t index = drafts_.size(); index-- > 0;) fusion.steps.push_back(std::move(drafts_[index].step));
    return fusion;
  }

private:
  void profile(NodeId id) {
    const Node& node = graph_[id];
    Profile& result = profiles_[id];
    if (node.op == Op::reduce) {
      const NodeId source = node.sources[0];
      const bool is_product = graph_[source].op == Op::multiply && static_cast<Op>(node.attributes[0]) == Op::add;
      const bool reuses_operands =
          profiles_[source].footprint * 4 <= graph_[source].size() && node.size() * 4 <= graph_[source].size();
      result.burden = is_product && reuses_operands ? Burden::contraction : Burden::reduction;
      result.reduced = graph_[source].size() / node.size();
    }
    if (!is_elementwise(node.op) && !is_movement(node.op) && node.op != Op::gather) {
      result.footprint = node.op == Op::constant ? 1 : node.size();
      return;
    }
    if (!is_movement(node.op)) result.cost = is_transcendental(node.op) ? transcendental_cost : 1;
    for (const NodeId source : node.sources) {
      const Profile& before = profiles_[source];
      result.cost = std::min(result.cost + before.cost, highest_cost);
      result.footprint = std::max(result.footprint, std::min(before.footprint, node.size()));
      if (before.consumers == 1 && graph_[source].size() == node.size() && before.burden > result.burden) {
        result.burden = before.burden;
        result.reduced = before.reduced;
      }
    }
  }

  /// Whether a kernel can run the reduction behind a node, once for each of its rows.
  bool admits_reduction(const Use& use, NodeId id) const {
    const Draft& draft = drafts_[use.kernel];
    const std::vector<Axis> outputs = draft.step.kernel->axes_of(output_loop);
    const std::vector<Expr> rows = variables_in(use.index);
    if (draft.is_closed_to_reductions || (draft.reductions > 0 && rows != draft.rows)) return false;
    std::int64_t row_count = 1;
    for (const Expr row : rows) {
      if (std::ranges::count(outputs, row, &Axis::variable) == 0) return false;
      row_count *= row->high + 1;
    }
    if (row_count > graph_[id].size()) return false;
    const std::int64_t columns = point_count(outputs) / row_count;
    if (profiles_[id].burden == Burden::contraction) return columns == 1 && draft.reductions == 0;
    // A row is the work of one workgroup, so a few long ones would leave the device idle.
    const bool is_parallel_enough = columns <= 4 * profiles_[id].reduced && (row_count >= 8 || columns <= (1 << 18));
    return is_parallel_enough || row_count >= 1024 || point_count(outputs) <= (1 << 14);
  }

  bool should_inline(NodeId id) const {
    const Node& node = graph_[id];
    const Profile& profile = profiles_[id];
    const std::vector<Use>& uses = uses_[id];
    if (is_leaf(node.op)) return true;
    if (node.op > Op::gather || node.op == Op::scan) return false;

    // Storing a broadcast would take more memory than computing it, so it gets some leeway.
    const int weight_limit = max_kernel_weight + (profile.footprint < node.size() ? max_kernel_weight / 2 : 0);
    if (std::ranges::any_of(uses, [&](const Use& use) { return drafts_[use.kernel].weight > weight_limit; }))
      return false;
    // Left in place, a widening keeps what is stored small and shows tensor cores their operands.
    const bool widens = node.op == Op::cast && size_of(node.dtype) > size_of(graph_[node.sources[0]].dtype);
    if (is_movement(node.op) || widens || node.op == Op::round_tf32) return true;
    if (profile.burden != Burden::none) return uses.size() == 1 && admits_reduction(uses[0], id);

    double work = 0;
    for (const Use& use : uses) work += use.work;
    const double repeats = work / static_cast<double>(node.size());
    if (repeats <= 1.25 && uses.size() == 1) return true;
    if (profile.cost <= 8 && repeats <= 8) return true;
    if (std::ranges::any_of(uses, [&](const Use& use) { return use.kernel != uses[0].kernel; })) return false;
    if (repeats <= 3) return uses.size() <= 3 && profile.cost <= 48;
    // Unpacking a large operand of a product, such as quantised weights, is cheaper than a trip through memory.
    if (std::ranges::any_of(uses, &Use::in_reduction)) return profile.cost <= 11 && node.size() >= (1 << 16);
    return uses.size() <= 3 && (profile.cost <= 64 || work <= (1 << 14));
  }

  Expr symbol_in(Step& step, NodeId id) {
    const Integers& attributes = graph_[id].attributes;
    return step.kernel->pool->symbol(position_in(step.symbols, static_cast<int>(attributes[1])), attributes[0]);
  }

  Expr add_axis(Step& step, const Node& node, std::size_t axis, int loop) {
    ExprPool& pool = *step.kernel->pool;
    const Expr length = node.length(axis) == no_node ? Expr() : symbol_in(step, node.length(axis));
    const std::int64_t size = node.shape[axis];
    if (size == 1) return pool.index(0);
    return step.kernel->axes.emplace_back(Axis{pool.variable(0, size - 1), size, loop, length}).variable;
  }

  void request(NodeId source, Use& consumer, std::vector<Expr> index) {
    std::vector<Use>& uses = uses_[source];
    // A node with more uses than are searched here is a leaf or is stored, and then a repeat does no harm.
    const auto first = uses.end() - std::min<std::ptrdiff_t>(std::ssize(uses), 16);
    const auto found = std::find_if(
        first, uses.end(), [&](const Use& use) { return use.kernel == consumer.kernel && use.index == index; });
    consumer.operands.push_back(static_cast<int>(found - uses.begin()));
    if (found != uses.end()) return;
    uses.push_back({consumer.kernel, std::move(index), consumer.work, consumer.in_reduction});
    drafts_[consumer.kernel].weight += is_transcendental(graph_[source].op) ? transcendental_cost : 1;
  }

  void open_reduction(NodeId id, Use& use) {
    const Node& node = graph_[id];
    const Node& source = graph_[node.sources[0]];
    Draft& draft = drafts_[use.kernel];
    draft.rows = variables_in(use.index);
    use.loop = serial_loop + ++draft.reductions;
    draft.is_closed_to_reductions = profiles_[id].burden == Burden::contraction || draft.reductions == max_reductions;
    std::vector<Expr> index = use.index;
    for (const std::int64_t axis : std::span(node.attributes).subspan(1)) {
      index[axis] = add_axis(draft.step, source, axis, use.loop);
    }
    use.work *= static_cast<double>(profiles_[id].reduced);
    use.in_reduction = true;
    request(node.sources[0], use, std::move(index));
  }

  void request_sources(NodeId id, Use& use) {
    const Node& node = graph_[id];
    ExprPool& pool = *drafts_[use.kernel].step.kernel->pool;
    if (profiles_[id].burden != Burden::none) use.work = std::min(use.work, static_cast<double>(node.size()));
    if (node.op == Op::reduce) {
      open_reduction(id, use);
    } else if (is_movement(node.op)) {
      const Node& source = graph_[node.sources[0]];
      request(node.sources[0], use, source_index(pool, node, source, use.index));
    } else if (node.op == Op::gather) {
      std::vector<Expr> index = use.index;
      use.placeholder = pool.variable(0, graph_[node.sources[0]].shape[node.attributes[0]] - 1);
      index[node.attributes[0]] = use.placeholder;
      request(node.sources[0], use, std::move(index));
      request(node.sources[1], use, use.index);
    } else {
      for (const NodeId source : std::span(node.sources).subspan(node.op == Op::scatter ? 1 : 0)) {
        request(source, use, use.index);
      }
    }
  }

  void start_attention(const Node& node, Step& step, Use& root) {
    const std::size_t rows = node.shape.size() - 2;
    for (std::size_t axis = 0; axis < rows; ++axis) root.index.push_back(add_axis(step, node, axis, output_loop));
    const Expr query = add_axis(step, node, rows, query_loop);
    const Expr key = add_axis(step, graph_[node.sources[3]], rows + 1, key_loop);
    const Expr depth = add_axis(step, graph_[node.sources[0]], rows + 1, depth_loop);
    const Expr feature = add_axis(step, node, rows + 1, feature_loop);
    const std::pair<Expr, Expr> places[] = {{query, depth}, {key, depth}, {key, feature}, {query, key}};
    for (std::size_t i = 0; i < std::size(places); ++i) {
      std::vector<Expr> index = root.index;
      index.insert(index.end(), {places[i].first, places[i].second});
      // Each tile of scores reads its queries, keys and values again.
      root.in_reduction = i < 3;
      root.work = static_cast<double>(graph_[node.sources[i]].size()) * (root.in_reduction ? 16 : 1);
      request(node.sources[i], root, std::move(index));
    }
    root.index.insert(root.index.end(), {query, feature});
  }

  void start_step(NodeId id) {
    const Node& node = graph_[id];
    Use& root = roots_[id].emplace(Use{.kernel = static_cast<int>(drafts_.size())});
    Draft& draft = drafts_.emplace_back();
    Step& step = draft.step;
    step = {.node = id, .device = node.device, .buffers = {id}};
    if (node.op == Op::transfer || node.op == Op::custom) {
      step.kind = node.op == Op::transfer ? Step::Kind::transfer : Step::Kind::custom;
      if (node.op == Op::custom) step.custom = static_cast<int>(node.attributes[0]);
      for (const NodeId source : node.sources) must_store_[source] = true;
      return;
    }

    step.kernel.emplace();
    const bool scatters = node.op == Op::scatter;
    draft.is_closed_to_reductions = scatters || node.op == Op::scan || node.op == Op::attention;
    if (node.op == Op::attention) return start_attention(node, step, root);
    const Node& points = scatters ? graph_[node.sources[2]] : node;
    const bool is_ordered = node.op == Op::scan || (scatters && node.attributes[2] == 0);
    for (std::size_t axis = 0; axis < points.shape.size(); ++axis) {
      const bool is_serial = is_ordered && std::cmp_equal(axis, node.attributes[1]);
      root.index.push_back(add_axis(step, points, axis, is_serial ? serial_loop : output_loop));
    }
    root.work = static_cast<double>(points.size());

    if (scatters) must_store_[node.sources[0]] = true;
    request_sources(id, root);
  }

  void place(NodeId id) {
    const Node& node = graph_[id];
    if (uses_[id].empty() && !must_store_[id]) return;
    if (node.op == Op::parameter) {
      homes_[id] = id;
    } else if (!must_store_[id] && should_inline(id)) {
      for (Use& use : uses_[id]) request_sources(id, use);
    } else if (node.op == Op::identity || node.op == Op::reshape || node.op == Op::materialize ||
               node.op == Op::reinterpret) {
      homes_[id] = node.sources[0];
      must_store_[node.sources[0]] = true;
    } else {
      homes_[id] = id;
      start_step(id);
    }
  }

  Expr operand(NodeId id, const Use& use, std::size_t number) const {
    const Node& node = graph_[id];
    return uses_[node.sources[number + (node.op == Op::scatter ? 1 : 0)]][use.operands[number]].value;
  }

  Expr compute(NodeId id, const Use& use) {
    const Node& node = graph_[id];
    Step& step = drafts_[use.kernel].step;
    ExprPool& pool = *step.kernel->pool;
    std::vector<Expr> operands;
    for (std::size_t i = 0; i < use.operands.size(); ++i) operands.push_back(operand(id, use, i));
    switch (node.op) {
    case Op::constant: return pool.constant(node.dtype, node.attributes[0]);
    case Op::iota: return cast(use.index[0], node.dtype);
    case Op::symbol: return cast(symbol_in(step, id), node.dtype);
    case Op::cast: return cast(operands[0], node.dtype);
    case Op::bitcast: return bitcast(operands[0], node.dtype);
    case Op::pad: return padded(pool, node, graph_[node.sources[0]], use.index, operands[0]);
    case Op::reduce:
      if (step.kernel->axes_of(use.loop).empty()) return operands[0];
      return pool.intern({Op::reduce, node.dtype, false, 1, operands, {node.attributes[0], use.loop}});
    case Op::attention: return pool.intern({Op::attention, node.dtype, false, 1, operands, node.attributes});
    case Op::gather: {
      ExprMap replacements{{use.placeholder, to_index(operands[1], 0, use.placeholder->high)}};
      return substitute(operands[0], replacements);
    }
    default: return is_elementwise(node.op) ? apply(node.op, std::move(operands)) : operands.back();
    }
  }

  void finish_kernel(NodeId id, const Use& root) {
    const Node& node = graph_[id];
    Step& step = drafts_[root.kernel].step;
    Kernel& kernel = *step.kernel;
    ExprPool& pool = *kernel.pool;
    kernel.output = {.size = node.size(), .dtype = node.dtype};
    kernel.value = compute(id, root);
    kernel.guard = pool.truth(true);
    std::vector<Expr> index = root.index;
    if (node.op == Op::scan || node.op == Op::scatter) {
      kernel.store = node.op == Op::scan ? Kernel::Store::scan : Kernel::Store::scatter;
      kernel.combine = static_cast<Op>(node.attributes[0]);
    }
    if (node.op == Op::scatter) {
      const std::int64_t size = node.shape[node.attributes[1]];
      const Expr target = to_index(operand(id, root, 0), -1, size);
      kernel.guard = less(pool.index(-1), target) & less(target, size);
      index[node.attributes[1]] = target;
    }
    kernel.index = flatten(pool, index, node.shape);
    kernel.buffer_count = static_cast<int>(step.buffers.size());
    kernel.symbol_count = static_cast<int>(step.symbols.size());
  }

  void build(NodeId id) {
    const Node& node = graph_[id];
    if (homes_[id] != no_node) homes_[id] = homes_[homes_[id]];
    for (Use& use : uses_[id]) {
      if (homes_[id] == no_node) {
        use.value = compute(id, use);
        continue;
      }
      Step& step = drafts_[use.kernel].step;
      ExprPool& pool = *step.kernel->pool;
      const Memory memory{.number = position_in(step.buffers, homes_[id]), .size = node.size(), .dtype = node.dtype};
      use.value = pool.load(memory, flatten(pool, use.index, node.shape));
    }
    if (!roots_[id]) return;
    Step& step = drafts_[roots_[id]->kernel].step;
    if (step.kernel) return finish_kernel(id, *roots_[id]);
    for (const NodeId source : node.sources) step.buffers.push_back(homes_[source]);
  }

  const Graph& graph_;
  std::vector<Profile> profiles_;
  std::vector<std::vector<Use>> uses_;
  std::vector<std::optional<Use>> roots_;
  std::vector<bool> must_store_;
  std::vector<NodeId> homes_;
  std::deque<Draft> drafts_;
};

} // namespace

Fusion fuse(const Graph& graph) { return Fuser(graph).run(); }

} // namespace baregpu::compiler
