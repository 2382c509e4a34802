#pragma once

#include "mock/amd/queue.hpp"

namespace baregpu::mock::amd {

class SdmaEngine;

/// On CDNA.
inline constexpr unsigned sdma_per_io_die = 4;

/// One ring of a copy engine, with its registers.
class SdmaQueue final : public Queue {
public:
  SdmaQueue(Asic& asic, Hub& hub, SdmaEngine& engine, unsigned number, std::uint32_t register_step);

  /// False if the doorbell is another's.
  bool ring(const Doorbell& doorbell);
  void reset();

private:
  using Queue::ring;

  const Register& reg(std::string_view name) const;
  Cell& cell(std::string_view name);
  std::uint32_t field(std::string_view name, std::string_view field_name);
  std::uint64_t pair(std::string_view high, std::string_view low);
  void on_control();
  void on_write_pointer();
  void submit_bytes(std::uint64_t bytes);

  Step step() override;
  void report_read_pointer() override;
  Step run_packet(std::uint32_t header);
  Step copy(std::uint32_t header);
  Step fill();
  Step write();
  Step poll();
  Step atomic();
  Step call_buffer();
  Step trap();
  std::uint32_t client() const;

  SdmaEngine& engine_;
  unsigned number_;
  std::uint32_t register_step_;
  /// The write pointer in bytes, which the engine keeps while the ring is off.
  std::uint64_t kept_pointer_ = 0;
  // These are read when the ring is enabled.
  std::optional<std::uint64_t> report_address_;
  std::optional<std::uint64_t> shadow_address_;
  const Cell* doorbell_;
  const Cell* doorbell_offset_;
  hw::Bits doorbell_enable_;
};

/// A copy engine (SDMA).
class SdmaEngine : Pinned {
public:
  SdmaEngine(Asic& asic, unsigned number);

  unsigned number() const { return number_; }
  Unit& unit() { return unit_; }
  bool ring(const Doorbell& doorbell);
  bool has_queue(bool (Queue::*test)() const) const;
  void reset();
  /// If not, reports why.
  bool can_run();
  bool has_traps_enabled();

private:
  /// RDNA has only the first engine's fields in its tables.
  const Register& reg(std::string_view name, bool for_fields = false) const;
  void on_queue_reset(Cell& request);

  Asic& asic_;
  unsigned number_;
  Unit& unit_;
  Timer timer_;
  Cell* processor_ = nullptr;
  std::uint32_t stopping_bits_ = 0;
  Cell* control_ = nullptr;
  hw::Bits trap_enable_;
  std::uint32_t translation_bit_ = 0;
  std::vector<std::unique_ptr<SdmaQueue>> queues_;
};

} // namespace baregpu::mock::amd
