#pragma once

#include "mock/amd/port.hpp"
#include "mock/amd/smu_messages.hpp"

namespace baregpu::mock::amd {

/// The power-management processor, which also resets the chip.
class Smu : Pinned {
public:
  explicit Smu(Asic& asic);

  void start();
  void leave_as_amdgpu_does();
  void hang();

  bool is_running() const { return is_running_; }
  bool has_powered_graphics() const { return has_powered_graphics_; }
  /// If so, the graphics block loses power whenever it is idle.
  bool allows_gfxoff() const { return allows_gfxoff_; }

private:
  struct Mailbox {
    Cell& message;
    Cell& argument;
    Cell& response;
  };

  Mailbox mailbox(unsigned message, unsigned argument, unsigned response);
  void on_message();
  void on_debug_message();
  /// Gives the response, and may replace the argument.
  std::uint32_t run(const SmuMessage& message, std::uint32_t& argument);
  std::uint32_t run_clock_message(const SmuMessage& message, std::uint32_t& argument);
  std::uint32_t set_limit(SmuClock clock, bool is_maximum, std::uint32_t megahertz);
  std::uint32_t write_metrics();
  std::uint32_t refuse(std::string_view name, std::string_view why);
  void begin_reset(Cell& response);
  std::span<const std::uint32_t> levels(SmuClock clock) const;

  Asic& asic_;
  Unit& unit_;
  SmuInterface interface_;
  Timer timer_;
  Mailbox main_;
  Mailbox debug_;
  Cell& flags_;

  bool is_running_ = false;
  bool has_features_ = false;
  bool has_powered_graphics_ = false;
  bool allows_gfxoff_ = false;
  /// The owner whose message has not been answered yet.
  std::optional<std::uint64_t> busy_for_;
  std::uint64_t table_address_ = 0;
  std::array<Range, 4> limits_;
  std::uint32_t power_limit_;
  std::uint32_t readings_ = 0;
};

} // namespace baregpu::mock::amd
