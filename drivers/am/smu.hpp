#pragma once

#include "drivers/am/card.hpp"

namespace baregpu::am {

/// What the SMU measures. A reading that the chip lacks is empty.
struct Metrics {
  std::uint32_t shader_megahertz = 0;
  std::uint32_t memory_megahertz = 0;
  std::uint32_t shader_busy_percent = 0;
  std::uint32_t memory_busy_percent = 0;
  std::uint32_t power_watts = 0;
  std::uint32_t power_limit_watts = 0;
  std::uint32_t hotspot_celsius = 0;
  std::uint32_t memory_celsius = 0;
  std::optional<std::uint32_t> fan_rpm;
};

struct SmuReply {
  bool accepted = false;
  std::uint32_t status = 0; ///< A PPSMC_Result.
  std::uint32_t result = 0;
};

/// Gives the SMU a moment to answer a message that an owner which died may have left in progress.
void let_smu_finish(Card& card);
/// Sends any message, to any version of the SMU. Silence is ErrorKind::timeout.
SmuReply ask_smu(Card& card, std::uint32_t message, std::uint32_t argument, std::string_view name);

/// The system management unit: power, clocks and the reset of the whole chip.
class Smu : Pinned {
public:
  /// The SMU writes tables of up to this size to the place that start() names.
  static constexpr std::uint64_t table_size = 16384;

  explicit Smu(Card& card);

  bool is_alive();
  /// Returns the firmware's version.
  std::uint32_t start(mm::VramAddress table);

  /// Holds the clocks at their highest level, where the chip allows it. Returns the shader clock in MHz if so.
  std::optional<std::uint32_t> raise_clocks();
  /// Lets the firmware choose again. The engines must have stopped.
  void release_clocks();

  /// `table` is the one that start() was given, and is within the BAR.
  Metrics read_metrics(mm::VramAddress table);
  void set_power_limit(std::uint32_t watts);

  /// Starts a mode-1 reset. The card must be left alone for reset_time() afterwards.
  void request_reset();
  Duration reset_time() const;
  /// Does nothing where the SMU cannot, or will not.
  void reset_sdma(std::uint32_t instance);

  struct Layout;

private:
  /// Returns the message's result. A refusal is ErrorKind::device_fault.
  std::uint32_t send(std::uint32_t message, std::uint32_t argument, std::string_view name);
  /// Nothing if the SMU refuses.
  std::optional<std::uint32_t> try_send(std::uint32_t message, std::uint32_t argument, std::string_view name);
  std::optional<std::uint32_t> highest_frequency(std::uint32_t clock);

  Card& card_;
  const Layout& layout_;
};

} // namespace baregpu::am
