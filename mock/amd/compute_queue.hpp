#pragma once

#include "mock/amd/queue.hpp"
#include "mock/amd/waves.hpp"

namespace baregpu::mock::amd {

struct QueueSlot {
  unsigned me = 1;
  unsigned pipe = 0;
  unsigned queue = 0;

  auto operator<=>(const QueueSlot&) const = default;
};

/// One hardware queue (HQD) of the compute command processor, which takes PM4 or AQL packets.
class ComputeQueue final : public Queue {
public:
  /// How many registers, from CP_MQD_BASE_ADDR on, each queue has a copy of.
  static constexpr unsigned register_count = 64;

  ComputeQueue(Asic& asic, ComputeDie& die, QueueSlot slot);

  QueueSlot slot() const { return slot_; }
  std::uint32_t read_register(unsigned index);
  void write_register(unsigned index, std::uint32_t written);
  /// One of the compute registers, which packets set.
  std::uint32_t& state(const Register& reg, unsigned step = 0);
  /// False if the doorbell is another's.
  bool ring(const Doorbell& doorbell);

  /// How hard a reset hits, which decides the waves that it clears.
  enum class Force { dequeue, wave_reset, deep };
  void reset_waves(Force force);
  /// A reset of the pipe or of the whole processor.
  void reset(Force force);

private:
  using Queue::ring;
  /// The compute registers that SET_SH_REG reaches.
  static constexpr unsigned state_count = 0x80;
  static constexpr std::uint64_t aql_packet_words = 16;

  unsigned index_of(const Register& reg) const;
  std::uint32_t& value(const Register& reg) { return registers_.at(index_of(reg)); }
  std::uint32_t get(const Field& field) { return unit_.bits(field).get(value(*field.owner)); }
  /// Where the read pointer is written for the driver.
  std::uint64_t report_address();
  void activate();
  void deactivate();
  void request_dequeue(std::uint32_t type);
  void try_dequeue();
  void load_descriptor();

  Step step() override;
  void report_read_pointer() override;
  /// Runs the dispatches in flight a little further.
  Step drain();
  void launch(amdgcn::Dispatch dispatch, std::uint32_t tmpring_size);
  void raise_end_of_pipe(std::uint32_t context);
  void invalidate_caches(bool code, bool data);

  // PM4.
  Step run_pm4();
  Step run_pm4_packet(std::uint32_t opcode, Words packet);
  void require_size(Words packet, std::size_t size, std::string_view name);
  void set_state(Words packet);
  void dispatch_direct(Words packet);
  void acquire_memory(Words packet);
  void release_memory(Words packet);
  bool is_wait_over(Words packet, bool is_64_bit);
  void write_data(Words packet);
  void copy_data(Words packet);
  void dma_data(Words packet);
  void call_buffer(Words packet);

  // AQL.
  Step run_aql();
  Step finish_aql_packet();
  bool have_others_caught_up();
  bool are_dependencies_met(Words packet, bool needs_all);
  void dispatch_aql(Words packet);
  std::uint64_t slot_address(std::uint64_t pointer) const;

  ComputeDie& die_;
  Unit& unit_;
  QueueSlot slot_;
  Waves waves_;
  Timer dequeue_timer_;
  std::array<std::uint32_t, register_count> registers_{};
  std::array<std::uint32_t, state_count> state_{};
  bool is_aql_ = false;
  bool has_descriptor_ = false;
  std::uint32_t dequeue_type_ = 0;
  /// The host may have changed memory since the shader caches were last invalidated.
  bool are_caches_stale_ = true;
  bool has_unwritten_results_ = false;

  /// The AQL packet that has been started, and its completion signal.
  struct AqlPacket {
    std::uint64_t signal = 0;
    bool releases = false;
  };
  std::optional<AqlPacket> aql_packet_;
  /// The read pointer after the last AQL packet that has finished on this die.
  std::uint64_t finished_pointer_ = 0;
  /// The queues on all dies that share this ring, in the order of the dies.
  std::vector<ComputeQueue*> siblings_;
};

} // namespace baregpu::mock::amd
