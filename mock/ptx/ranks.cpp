// Compilers may put a rarely used block after the one that it rejoins, so the order of the text does not say which
// lanes are behind. Ranks follow the control flow instead: a topological order in which each loop stays together.
#include "mock/ptx/program.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

/// Loops nested deeper than this keep the order of the text, which bounds the work.
constexpr unsigned max_loop_depth = 24;

struct Node {
  u32 first = 0;
  u32 end = 0;
  std::vector<u32> successors; ///< The earliest in the text is last.
  u32 region = 0;
  u32 visit = 0;
  u32 lowest = 0;
  bool is_on_stack = false;
};

std::vector<u32> targets_of(const Step& step, u32 next) {
  if (step.flow == Flow::exit || step.flow == Flow::leave) return {};
  if (step.flow == Flow::branch_table) return *step.list;
  if (step.flow != Flow::branch) return {next};
  if (step.in[0] == fixed::zero && step.immediate != 0) return {step.target};
  return {step.target, next};
}

std::vector<Node> find_blocks(const std::vector<Step>& steps, u32 first) {
  std::vector<Node> nodes;
  std::vector<u32> node_of(steps.size() - first);
  for (u32 start = first, pc = first; pc < steps.size(); ++pc) {
    node_of[pc - first] = nodes.size();
    if (steps[pc].flow == Flow::next) continue;
    nodes.push_back({start, pc + 1, targets_of(steps[pc], pc + 1)});
    start = pc + 1;
  }
  for (Node& node : nodes) {
    for (u32& target : node.successors) target = node_of[target - first];
    std::ranges::sort(node.successors, std::greater{});
  }
  return nodes;
}

class Ranker {
public:
  Ranker(std::vector<Step>& steps, u32 first) : steps_(steps), nodes_(find_blocks(steps, first)), rank_(first) {
    std::vector<u32> all(nodes_.size());
    for (u32 index = 0; index < all.size(); ++index) all[index] = index;
    rank_region(all, 0);
  }

private:
  using Members = std::vector<u32>;

  /// Tarjan's search for strongly connected components, which come out last first, each with its entry first.
  void search(u32 root, std::vector<Members>& components) {
    std::vector<std::pair<u32, std::size_t>> trail{{root, 0}};
    Members stack;
    while (!trail.empty()) {
      const auto [index, edge] = trail.back();
      Node& node = nodes_[index];
      if (node.visit == 0) {
        node.visit = node.lowest = ++visits_;
        node.is_on_stack = true;
        stack.push_back(index);
      }
      if (edge < node.successors.size()) {
        const Node& next = nodes_[node.successors[edge]];
        if (next.region == node.region && next.visit == 0) {
          trail.emplace_back(node.successors[edge], 0);
          continue;
        }
        if (next.is_on_stack) node.lowest = std::min(node.lowest, next.lowest);
        ++trail.back().second;
        continue;
      }
      trail.pop_back();
      if (node.lowest != node.visit) continue;
      const auto start = std::find(stack.rbegin(), stack.rend(), index).base() - 1;
      for (const u32 member : components.emplace_back(start, stack.end())) nodes_[member].is_on_stack = false;
      stack.erase(start, stack.end());
    }
  }

  void rank_node(u32 index) {
    for (u32 pc = nodes_[index].first; pc < nodes_[index].end; ++pc) steps_[pc].rank = rank_++;
  }

  void rank_region(const Members& members, unsigned depth) {
    ++regions_;
    for (const u32 index : members) {
      nodes_[index].region = regions_;
      nodes_[index].visit = 0;
    }
    std::vector<Members> components;
    for (const u32 index : members) {
      if (nodes_[index].visit == 0) search(index, components);
    }
    std::ranges::reverse(components);
    for (Members& component : components) {
      // Without its entry, a loop falls apart into its body's blocks and inner loops.
      rank_node(component.front());
      component.erase(component.begin());
      std::ranges::sort(component);
      if (depth < max_loop_depth)
        rank_region(component, depth + 1);
      else
        std::ranges::for_each(component, [&](u32 index) { rank_node(index); });
    }
  }

  std::vector<Step>& steps_;
  std::vector<Node> nodes_;
  u32 rank_;
  u32 regions_ = 0;
  u32 visits_ = 0;
};

} // namespace

void rank_steps(std::vector<Step>& steps, u32 first) { const Ranker ranker(steps, first); }

} // namespace baregpu::mock::ptx
