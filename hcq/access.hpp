#pragma once

#include "hcq/script.hpp"

namespace baregpu::hcq {

/// HCQ's way into the public handles.
struct Access {
  static const auto& inner(const Device& device) { return device.engine_; }
  static const auto& inner(const Buffer& buffer) { return buffer.block_; }
  static const auto& inner(const Signal& signal) { return signal.timeline_; }
  static const auto& inner(const Kernel& kernel) { return kernel.kernel_; }
  static const Script& inner(const CommandList& list) { return *list.script_; }

  static const Buffer* buffer_of(const Operand& operand) { return operand.buffer_; }
  static Value value_of(const Operand& operand) {
    return {operand.value_, operand.is_slot_ ? first_user_slot + operand.slot_ : Value::no_slot};
  }
  static std::uint64_t slots_needed(const Operand& operand) {
    return operand.is_slot_ ? std::uint64_t{operand.slot_} + 1 : 0;
  }

  static Device handle(std::shared_ptr<Engine> engine) { return with(&Device::engine_, std::move(engine)); }
  static Signal handle(std::shared_ptr<Timeline> timeline) { return with(&Signal::timeline_, std::move(timeline)); }
  static Kernel handle(std::shared_ptr<LoadedKernel> kernel) { return with(&Kernel::kernel_, std::move(kernel)); }
  static Recording handle(std::shared_ptr<Plan> plan) { return with(&Recording::plan_, std::move(plan)); }
  static Buffer handle(std::shared_ptr<Block> block, std::uint64_t address, std::uint64_t size) {
    Buffer buffer = with(&Buffer::block_, std::move(block));
    buffer.address_ = address;
    buffer.size_ = size;
    return buffer;
  }

private:
  template <typename Handle, typename Inner> static Handle with(Inner Handle::* member, Inner inner) {
    Handle handle;
    handle.*member = std::move(inner);
    return handle;
  }
};

} // namespace baregpu::hcq
