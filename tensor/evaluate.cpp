#include "base/fail.hpp"
#include "tensor/plan.hpp"

#include <algorithm>
#include <utility>

namespace baregpu {
namespace tensor {
namespace {

using Kind = compiler::Storage::Kind;

/// Computes tensors once. There is one, under graph_mutex(), so that its lists are never allocated again.
class Evaluator {
public:
  void run(std::span<const Tensor> tensors) {
    for (const Tensor& tensor : tensors) {
      const Node& node = node_of(tensor);
      if (!node.storage && node.size != 0 && !node.is_abstract) outputs_.push_back(tensor);
    }
    if (outputs_.empty()) return;
    trace_.start(outputs_);
    for (const Device& device : trace_.devices) states_.push_back(DeviceState::of(device));
    const std::shared_ptr<const Plan> plan = find_plan();
    allocate(*plan);
    for (const Plan::Batch& batch : plan->batches) submit(*plan, batch);

    for (std::size_t i = 0; i < trace_.kept.size(); ++i) adopt(*trace_.kept[i], plan->schedule.kept[i]);
    for (std::size_t i = 0; i < outputs_.size(); ++i) adopt(node_of(outputs_[i]), plan->schedule.outputs[i]);
  }

  /// Lets go of every tensor, buffer and device.
  void reset() {
    commands_.clear();
    trace_.clear();
    storages_.clear();
    arenas_.clear();
    states_.clear();
    outputs_.clear();
  }

  /// The sources of what was computed. They may own anything, so they are dropped outside the lock.
  std::vector<Tensor> take_released() { return std::exchange(released_, {}); }

private:
  std::shared_ptr<const Plan> find_plan() {
    std::shared_ptr<const Plan> plan = states_[0]->find_plan(trace_.key());
    if (!plan || !std::ranges::equal(plan->device_ids, states_, {}, {}, &DeviceState::id)) {
      plan = std::make_shared<const Plan>(trace_);
      states_[0]->add_plan(trace_.key(), plan);
    }
    return plan;
  }

  /// Comes before any work, so that running out of memory changes nothing.
  void allocate(const Plan& plan) {
    const compiler::Schedule& schedule = plan.schedule;
    for (const compiler::Storage& storage : schedule.storages) {
      storages_.emplace_back();
      if (storage.kind == Kind::parameter) storages_.back() = trace_.parameters[storage.place]->storage;
      if (storage.kind == Kind::result)
        storages_.back() = plan.allocate(*states_[storage.device], trace_.devices[storage.device], storage.bytes);
    }
    for (std::size_t device = 0; device < schedule.arena_bytes.size(); ++device) {
      const std::uint64_t bytes = schedule.arena_bytes[device];
      arenas_.push_back(bytes == 0 ? nullptr : plan.allocate(*states_[device], trace_.devices[device], bytes));
    }
  }

  void submit(const Plan& plan, const Plan::Batch& batch) {
    const std::vector<compiler::Storage>& storages = plan.schedule.storages;
    if (batch.is_transfer) {
      const auto buffer = [&](int number) {
        const compiler::Storage& storage = storages[number];
        return storages_[number] ? storages_[number]->buffer
                                 : arenas_[storage.device]->buffer.slice(storage.place, storage.bytes);
      };
      const std::vector<int>& ends = plan.schedule.steps[batch.first].buffers;
      return transfer(buffer(ends[0]), buffer(ends[1]), storages[ends[0]].bytes);
    }
    const auto address = [&](int number) -> Operand {
      if (storages_[number]) return storages_[number]->buffer.address();
      return arenas_[batch.device]->buffer.address() + storages[number].place;
    };
    commands_.clear();
    plan.encode(batch, commands_, trace_.customs, address,
                [&](int number) -> Operand { return node_of(*trace_.symbols[number]).symbol_value; });
    trace_.devices[batch.device].submit(Queue::compute, commands_);
    states_[batch.device]->launches.fetch_add(batch.count, std::memory_order_relaxed);
  }

  void adopt(Node& node, int storage) {
    if (storage == compiler::Schedule::no_storage) return;
    node.storage = storages_[storage];
    if (node.is_tracked) return;
    if (released_.empty()) return released_.swap(node.sources);
    released_.insert(released_.end(), std::make_move_iterator(node.sources.begin()),
                     std::make_move_iterator(node.sources.end()));
    node.sources.clear();
  }

  std::vector<Tensor> outputs_;
  Trace trace_;
  std::vector<std::shared_ptr<DeviceState>> states_;
  std::vector<std::shared_ptr<Storage>> storages_;
  std::vector<std::shared_ptr<Storage>> arenas_;
  CommandList commands_;
  std::vector<Tensor> released_;
};

std::string explain_kernel(const compiler::Kernel& kernel, const DeviceState& state, CompilerStage stage) {
  const compiler::Transforms transforms = state.known_transforms(kernel);
  switch (stage) {
  case CompilerStage::loops: return to_string(transforms) + '\n' + to_string(lower(kernel, state.target, transforms));
  case CompilerStage::llvm: return to_llvm(kernel, state.target, transforms);
  case CompilerStage::assembly: return to_assembly(kernel, state.target, transforms);
  default: return to_string(kernel);
  }
}

} // namespace
} // namespace tensor

void eval(std::span<const Tensor> tensors) {
  std::vector<Tensor> released;
  const std::lock_guard guard(tensor::graph_mutex());
  static tensor::Evaluator evaluator;
  try {
    evaluator.run(tensors);
  } catch (...) {
    evaluator.reset();
    throw;
  }
  evaluator.reset();
  released = evaluator.take_released();
}

void eval(std::initializer_list<Tensor> tensors) { eval(std::span(tensors.begin(), tensors.size())); }
void eval(const Tensor& tensor) { eval(std::span(&tensor, 1)); }

std::string explain(std::span<const Tensor> tensors, CompilerStage stage) {
  const std::lock_guard guard(tensor::graph_mutex());
  tensor::Trace trace;
  trace.start(tensors);
  if (stage == CompilerStage::graph) return to_string(trace.graph());
  std::string text;
  for (const compiler::Step& step : compiler::schedule(trace.graph()).steps) {
    const Device& device = trace.devices[step.device];
    if (step.kernel) {
      text += tensor::explain_kernel(*step.kernel, *tensor::DeviceState::of(device), stage) + '\n';
    } else if (stage == CompilerStage::kernels) {
      const bool is_custom = step.kind == compiler::Step::Kind::custom;
      text +=
          (is_custom ? "custom " + trace.customs[step.custom]->kernel.name() : "transfer to " + device.info().name) +
          "\n\n";
    }
  }
  return text;
}

} // namespace baregpu
