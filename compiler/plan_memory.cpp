#include "base/bits.hpp"
#include "compiler/schedule.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace baregpu::compiler {
namespace {

constexpr std::uint64_t arena_alignment = 256;

/// Hands out ranges of one block that grows as needed.
class Arena {
public:
  std::uint64_t size() const { return size_; }

  std::uint64_t take(std::uint64_t bytes) {
    auto gap = std::ranges::find_if(gaps_, [&](const auto& entry) { return entry.second >= bytes; });
    if (gap == gaps_.end()) {
      give_back(std::exchange(size_, size_ + bytes), bytes);
      gap = std::prev(gaps_.end());
      size_ = gap->first + bytes;
      gap->second = bytes;
    }
    const auto [offset, length] = *gap;
    gaps_.erase(gap);
    if (length > bytes) gaps_.emplace(offset + bytes, length - bytes);
    return offset;
  }

  void give_back(std::uint64_t offset, std::uint64_t bytes) {
    if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
      bytes += next->second;
      gaps_.erase(next);
    }
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin()) return;
    if (const auto before = std::prev(gap); before->first + before->second == offset) {
      before->second += bytes;
      gaps_.erase(gap);
    }
  }

private:
  std::map<std::uint64_t, std::uint64_t> gaps_;
  std::uint64_t size_ = 0;
};

Step copy_step(const Node& node, int destination, int source) {
  Kernel kernel;
  kernel.output = {.size = node.size(), .dtype = node.dtype};
  kernel.index = kernel.pool->variable(0, node.size() - 1);
  if (node.size() > 1) kernel.axes = {{kernel.index, node.size()}};
  kernel.value = kernel.pool->load({.number = 1, .size = node.size(), .dtype = node.dtype}, kernel.index);
  kernel.guard = kernel.pool->truth(true);
  kernel.buffer_count = 2;
  return {.device = node.device, .buffers = {destination, source}, .kernel = std::move(kernel)};
}

/// For each node with memory, the first step that may overwrite it by scattering into it.
std::vector<std::size_t> first_free_steps(const Graph& graph, const Fusion& fusion) {
  constexpr std::size_t never = SIZE_MAX;
  std::vector<std::size_t> free_from(graph.size(), 0);
  for (std::size_t i = 0; i < fusion.steps.size(); ++i) {
    const Step& step = fusion.steps[i];
    if (graph[step.node].op == Op::scatter) free_from[fusion.homes[graph[step.node].sources[0]]] = i;
    for (const NodeId used : step.buffers) free_from[used] = i + 1;
  }
  std::vector<bool> is_donated(graph.size());
  for (const NodeId id : graph.donated) is_donated[id] = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::parameter && !is_donated[id]) free_from[id] = never;
  }
  for (const auto* wanted : {&graph.outputs, &graph.kept}) {
    for (const NodeId id : *wanted) {
      if (fusion.homes[id] != no_node) free_from[fusion.homes[id]] = never;
    }
  }
  return free_from;
}

void place_temporaries(Schedule& schedule, int device_count) {
  std::vector<std::size_t> last_use(schedule.storages.size());
  for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
    for (const int used : schedule.steps[i].buffers) last_use[used] = i;
  }
  std::vector<Arena> arenas(device_count);
  std::vector<bool> is_live(schedule.storages.size());
  for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
    const std::vector<int>& buffers = schedule.steps[i].buffers;
    if (Storage& written = schedule.storages[buffers[0]];
        written.kind == Storage::Kind::temporary && !is_live[buffers[0]]) {
      written.place = arenas[written.device].take(align_up(written.bytes, arena_alignment));
      is_live[buffers[0]] = true;
    }
    for (const int used : buffers) {
      if (!is_live[used] || last_use[used] != i) continue;
      const Storage& storage = schedule.storages[used];
      arenas[storage.device].give_back(storage.place, align_up(storage.bytes, arena_alignment));
      is_live[used] = false;
    }
  }
  for (const Arena& arena : arenas) schedule.arena_bytes.push_back(arena.size());
}

} // namespace

Schedule plan_memory(const Graph& graph, Fusion fusion) {
  Schedule schedule;
  std::vector<int> storage_of(graph.size(), Schedule::no_storage);
  const auto add_storage = [&](NodeId id, Storage::Kind kind, std::uint64_t place) {
    storage_of[id] = static_cast<int>(schedule.storages.size());
    schedule.storages.push_back({kind, graph[id].device, graph[id].bytes(), place});
  };
  int device_count = 1;
  for (NodeId id = 0; id < graph.size(); ++id) {
    device_count = std::max(device_count, graph[id].device + 1);
    if (graph[id].op == Op::parameter) add_storage(id, Storage::Kind::parameter, graph[id].attributes[0]);
  }

  const std::vector<std::size_t> free_from = first_free_steps(graph, fusion);
  for (std::size_t i = 0; i < fusion.steps.size(); ++i) {
    Step& step = fusion.steps[i];
    const Node& node = graph[step.node];
    const NodeId base = node.op == Op::scatter ? fusion.homes[node.sources[0]] : no_node;
    if (base != no_node && free_from[base] <= i) {
      storage_of[step.node] = storage_of[base];
      schedule.storages[storage_of[base]].overwritten = true;
    } else {
      add_storage(step.node, Storage::Kind::temporary, 0);
      if (base != no_node) schedule.steps.push_back(copy_step(node, storage_of[step.node], storage_of[base]));
    }
    for (int& buffer : step.buffers) buffer = storage_of[buffer];
    schedule.steps.push_back(std::move(step));
  }

  const auto hand_over = [&](NodeId id) {
    if (fusion.homes[id] == no_node) return Schedule::no_storage;
    Storage& storage = schedule.storages[storage_of[fusion.homes[id]]];
    if (storage.kind == Storage::Kind::temporary) storage.kind = Storage::Kind::result;
    return storage_of[fusion.homes[id]];
  };
  for (const NodeId id : graph.outputs) schedule.outputs.push_back(hand_over(id));
  for (const NodeId id : graph.kept) schedule.kept.push_back(hand_over(id));
  place_temporaries(schedule, device_count);
  return schedule;
}

} // namespace baregpu::compiler
