#pragma once

#include "mock/amd/compute_queue.hpp"

namespace baregpu::mock::amd {

/// The graphics block, or one of CDNA's several (XCC): its hub, RLC, and compute command processor (MEC).
class ComputeDie : Pinned {
public:
  ComputeDie(Asic& asic, unsigned number);

  unsigned number() const { return number_; }
  Unit& unit() { return unit_; }
  Hub& hub() { return hub_; }

  /// False if the doorbell is no queue's here.
  bool ring(const Doorbell& doorbell);
  bool has_queue(bool (Queue::*test)() const) const;
  ComputeQueue* find_queue(FunctionRef<bool(const ComputeQueue&)> test);

  // For the queues.

  bool is_pipe_running(QueueSlot slot);
  /// If not, reports why.
  bool can_run(QueueSlot slot);
  bool has_end_of_pipe_interrupt(QueueSlot slot);
  bool has_shader_memory(unsigned vmid);
  std::uint32_t shader_memory_bases(unsigned vmid) const { return memory_bases_.at(vmid); }
  /// Reports it if the instruction cache would still hold other code for this address.
  void check_code(std::uint64_t address, unsigned vmid);
  void invalidate_code() { cached_code_.clear(); }
  /// A packet names this die's registers as if it were the first.
  std::uint32_t read_register(std::uint32_t address);
  void write_register(std::uint32_t address, std::uint32_t value);

private:
  static constexpr unsigned most_pipes = 4;
  template <std::size_t count> using Bank = std::array<std::uint32_t, count>;

  bool admits(const Cell& cell, bool is_write);
  std::string describe_bank(const Cell& cell);
  std::uint32_t own_address(std::uint32_t address) const;
  QueueSlot selected_slot();
  ComputeQueue* selected_queue();
  void define_queue_registers();
  void define_bank(const Register& reg, std::span<std::uint32_t> copies, const Field& selector);
  void define_status();
  void define_rlc();
  void on_processor_control(std::uint32_t previous);
  void on_soft_reset(std::uint32_t previous);
  std::string_view why_stopped(QueueSlot slot);

  Asic& asic_;
  unsigned number_;
  Unit& unit_;
  Hub hub_;
  Timer timer_;
  Cell& processor_control_;
  std::map<QueueSlot, ComputeQueue> queues_;
  Bank<16> memory_configs_{};
  Bank<16> memory_bases_{};
  Bank<most_pipes> start_low_{};
  Bank<most_pipes> start_high_{};
  /// Where each pipe began to run when it last left reset.
  std::array<std::uint64_t, most_pipes> started_at_{};
  bool is_in_safe_mode_ = false;
  bool is_wedged_ = false;
  unsigned early_polls_ = 0;
  std::map<std::uint64_t, Bytes> cached_code_;
};

} // namespace baregpu::mock::amd
