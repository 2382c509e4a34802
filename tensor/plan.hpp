#pragma once

#include "tensor/device_state.hpp"
#include "tensor/trace.hpp"

namespace baregpu::tensor {

/// A traced graph, scheduled and with its kernels loaded. It holds no data, and serves every trace with the same key.
struct Plan {
  /// Steps that go to a device together: launches, or a single transfer.
  struct Batch {
    std::size_t first;
    std::size_t count;
    int device;
    bool is_transfer;
  };

  explicit Plan(const Trace& trace);

  /// Appends a batch's launches. `storage` and `symbol` give the operand for a number of either.
  void encode(const Batch& batch, CommandList& commands, std::span<const CustomKernel* const> customs,
              FunctionRef<Operand(int)> storage, FunctionRef<Operand(int)> symbol) const;

  /// Memory for one of the schedule's results or arenas.
  std::shared_ptr<Storage> allocate(DeviceState& state, const Device& device, std::uint64_t bytes) const;

  compiler::Schedule schedule;
  std::vector<Batch> batches;
  /// For each step; null for custom kernels and transfers.
  std::vector<std::shared_ptr<const CompiledKernel>> kernels;
  /// DeviceState::id for each device.
  std::vector<std::int64_t> device_ids;
  bool has_symbolic_lengths = false;
};

/// Copies between two devices, after the work submitted to both and before the work that follows.
void transfer(const Buffer& destination, const Buffer& source, std::uint64_t bytes);

} // namespace baregpu::tensor
