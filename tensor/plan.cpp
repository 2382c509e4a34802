#include "tensor/plan.hpp"

namespace baregpu::tensor {

using compiler::Step;

Plan::Plan(const Trace& trace) {
  const compiler::Graph graph = trace.graph();
  schedule = compiler::schedule(graph);
  for (compiler::NodeId id = 0; id < graph.size(); ++id) has_symbolic_lengths |= !graph[id].lengths.empty();
  std::vector<std::shared_ptr<DeviceState>> states;
  for (const Device& device : trace.devices) device_ids.push_back(states.emplace_back(DeviceState::of(device))->id);
  for (Step& step : schedule.steps) {
    const bool is_transfer = step.kind == Step::Kind::transfer;
    if (batches.empty() || is_transfer || batches.back().is_transfer || batches.back().device != step.device) {
      batches.push_back({kernels.size(), 0, step.device, is_transfer});
    }
    ++batches.back().count;
    kernels.push_back(step.kernel ? states[step.device]->load(trace.devices[step.device], *step.kernel) : nullptr);
    step.kernel.reset();
  }
}

std::shared_ptr<Storage> Plan::allocate(DeviceState& state, const Device& device, std::uint64_t bytes) const {
  std::shared_ptr<Storage> storage = state.allocate(device, bytes);
  if (!has_symbolic_lengths) return storage;
  // Kernels write only up to a symbolic length, but may read a little past it and drop what they find. Starting from
  // zeros means that they never read memory that nothing has written.
  static const std::array<std::byte, 1 << 14> zeros{};
  const Buffer& buffer = storage->buffer;
  buffer.write(std::span(zeros).first(std::min<std::uint64_t>(bytes, zeros.size())));
  for (std::uint64_t done = zeros.size(); done < bytes; done *= 2) {
    buffer.slice(done, bytes - done).copy_from(buffer.slice(0, std::min(done, bytes - done)));
  }
  return storage;
}

void Plan::encode(const Batch& batch, CommandList& commands, std::span<const CustomKernel* const> customs,
                  FunctionRef<Operand(int)> storage, FunctionRef<Operand(int)> symbol) const {
  thread_local std::vector<Operand> arguments;
  for (std::size_t i = batch.first; i < batch.first + batch.count; ++i) {
    const Step& step = schedule.steps[i];
    arguments.clear();
    for (const int number : step.buffers) arguments.push_back(storage(number));
    for (const int number : step.symbols) arguments.push_back(symbol(number));
    if (i != batch.first) commands.barrier();
    if (kernels[i]) {
      commands.dispatch(kernels[i]->kernel, launch_of(*kernels[i]), arguments);
    } else {
      commands.dispatch(customs[step.custom]->kernel, launch_of(*customs[step.custom]), arguments);
    }
  }
}

void transfer(const Buffer& destination, const Buffer& source, std::uint64_t bytes) {
  destination.copy_from(source.slice(0, bytes));
}

} // namespace baregpu::tensor
