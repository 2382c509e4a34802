#include "mock/amd/smu.hpp"

#include "base/bits.hpp"
#include "hw/amd/smu.hpp"
#include "mock/amd/sdma.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

// Every version has the same result codes.
using hw::amd::smu::v13_0_0::PPSMC_Result_CmdRejectedPrereq;
using hw::amd::smu::v13_0_0::PPSMC_Result_Failed;
using hw::amd::smu::v13_0_0::PPSMC_Result_OK;
using hw::amd::smu::v13_0_0::PPSMC_Result_UnknownCmd;

/// DEBUGSMC_MSG_Mode1Reset.
constexpr std::uint32_t debug_reset_message = 2;
// CDNA's firmware is on the board, so no file gives these.
constexpr std::uint32_t cdna_firmware_version = 0x558200;
constexpr std::uint32_t cdna_metrics_version = 0x11;
constexpr std::uint32_t level_count_index = 0xff;
constexpr std::uint32_t fine_grained_flag = 0x8000'0000;

constexpr std::uint32_t graphics_levels[] = {500, 2400};
constexpr std::uint32_t soc_levels[] = {500, 960, 1200, 1500};
constexpr std::uint32_t memory_levels[] = {96, 456, 772, 1249};
constexpr std::uint32_t fabric_levels[] = {601, 1200, 1600, 2301};

} // namespace

Smu::Smu(Asic& asic)
    : asic_(asic), unit_(asic.registers.unit(Block::mp1)), interface_(smu_interface(asic.spec.versions.mp)),
      timer_(asic.card), main_(mailbox(66, 82, 90)), debug_(mailbox(75, 53, 54)),
      flags_(asic.registers.cell(interface_.flags_address / 4)), power_limit_(asic.spec.power_limit_watts) {
  for (unsigned clock = 0; clock < limits_.size(); ++clock) {
    const auto all = levels(static_cast<SmuClock>(clock));
    limits_[clock] = {all.front(), all.back()};
  }
  flags_.unit = &unit_;
  flags_.read_only = true;
  main_.message.after_write = [this](std::uint32_t) { on_message(); };
  if (asic.generation.is_rdna) {
    debug_.message.after_write = [this](std::uint32_t) { on_debug_message(); };
  } else {
    start();
  }
}

Smu::Mailbox Smu::mailbox(unsigned message, unsigned argument, unsigned response) {
  const auto cell = [&](unsigned number) -> Cell& {
    return unit_.cell(unit_.named(fmt::format("MP1_SMN_C2PMSG_{}", number)));
  };
  return {cell(message), cell(argument), cell(response)};
}

std::span<const std::uint32_t> Smu::levels(SmuClock clock) const {
  const std::span<const std::uint32_t> all[] = {graphics_levels, soc_levels, memory_levels, fabric_levels};
  return all[static_cast<unsigned>(clock)];
}

void Smu::start() {
  is_running_ = true;
  flags_.value = 1;
  main_.response.value = PPSMC_Result_OK;
}

void Smu::leave_as_amdgpu_does() {
  start();
  has_features_ = has_powered_graphics_ = true;
}

void Smu::hang() {
  is_running_ = false;
  flags_.value = 0;
}

std::uint32_t Smu::refuse(std::string_view name, std::string_view why) {
  asic_.report.violation("smu-refused", "{} {}", name, why);
  return PPSMC_Result_CmdRejectedPrereq;
}

void Smu::on_message() {
  const std::uint32_t id = main_.message.value;
  const auto found = std::ranges::find(interface_.messages, id, &SmuMessage::id);
  if (found == interface_.messages.end()) {
    asic_.report.violation("smu-unknown-message", "the SMU has no message {:#x} in this model", id);
    if (is_running_) main_.response.value = PPSMC_Result_UnknownCmd;
    return;
  }
  const SmuMessage& message = *found;
  asic_.report.used("SMU firmware, clocks and power", Fidelity::approximate);
  if (is_access_log_on()) log_access(fmt::format("smu {} {:#x}", message.name, main_.argument.value));
  if (!is_running_) {
    const bool is_probe = message.action == SmuAction::test || message.action == SmuAction::get_version;
    if (!is_probe) asic_.report.violation("smu-not-running", "{} is sent to an SMU that does not run", message.name);
    return;
  }
  if (busy_for_ == asic_.board.owner) {
    asic_.report.violation("smu-busy", "{} is sent before the last message was answered", message.name);
  }
  if (main_.response.value != 0) {
    asic_.report.violation("smu-stale-response", "{} is sent with the last response still in place", message.name);
  }
  timer_.cancel();
  busy_for_ = asic_.board.owner;
  const bool is_slow = message.action == SmuAction::enable_features;
  timer_.after(is_slow ? 2ms : 10us, is_slow ? 5ms : 200us, [this, &message] {
    busy_for_.reset();
    main_.response.value = run(message, main_.argument.value);
  });
}

void Smu::on_debug_message() {
  if (debug_.message.value != debug_reset_message) {
    asic_.report.violation("smu-unknown-message", "the debug mailbox has no message {:#x} in this model",
                           debug_.message.value);
    return;
  }
  log_access(fmt::format("smu DebugMode1Reset {:#x}", debug_.argument.value));
  if (!is_running_) {
    asic_.report.warning("smu-not-running", "a mode-1 reset is asked of an SMU that does not run");
    return;
  }
  timer_.after(10us, 200us, [this] {
    debug_.response.value = PPSMC_Result_OK;
    begin_reset(debug_.response);
  });
}

void Smu::begin_reset(Cell& response) {
  if (asic_.card.config().is_bus_master()) {
    asic_.report.violation("reset-with-bus-master", "a mode-1 reset begins while bus mastering is on");
  }
  // A driver sees the answer before the chip goes dark, even when its bus is slow.
  const auto reset = [this, &response] {
    if (response.value == 0) return;
    timer_.cancel();
    asic_.board.reset();
  };
  response.before_read = [reset, is_due = true]() mutable {
    if (std::exchange(is_due, false)) reset();
  };
  timer_.after(200ms, 200ms, reset);
}

std::uint32_t Smu::write_metrics() {
  if (table_address_ == 0) return refuse("a table", "is asked for before the driver's table address is set");
  const bool is_busy = asic_.has_running_work();
  SmuReadings readings{.busy_percent = is_busy ? 100U : 0U,
                       .watts = is_busy ? power_limit_ : std::min(power_limit_, 30U),
                       .watts_limit = power_limit_,
                       .celsius = is_busy ? 60U : 35U,
                       .count = ++readings_};
  for (unsigned clock = 0; clock < limits_.size(); ++clock) {
    readings.megahertz[clock] =
        low32(is_busy ? limits_[clock].end : std::min(limits_[clock].start, limits_[clock].end));
  }
  try {
    Port(*asic_.memory_hubs[0], {.name = "the SMU"}).write(table_address_, interface_.build_metrics(readings));
  } catch (const Halt&) {
    return PPSMC_Result_Failed;
  }
  return PPSMC_Result_OK;
}

std::uint32_t Smu::run(const SmuMessage& message, std::uint32_t& argument) {
  switch (message.action) {
  case SmuAction::test: ++argument; break;
  case SmuAction::get_version:
    argument = asic_.generation.is_rdna ? asic_.board.catalog.smu_version() : cdna_firmware_version;
    break;
  case SmuAction::get_interface_version: argument = interface_.version; break;
  case SmuAction::get_metrics_version: argument = cdna_metrics_version; break;
  case SmuAction::accept: break;
  case SmuAction::enable_features:
    if (table_address_ == 0) return refuse(message.name, "comes before the driver's table address is set");
    has_features_ = has_powered_graphics_ = true;
    break;
  case SmuAction::disable_features:
    if (asic_.has_active_queue())
      asic_.report.violation("shutdown-order", "{} comes while a queue is active", message.name);
    has_features_ = false;
    break;
  case SmuAction::get_features: argument = has_features_ ? ~0U : 0; break;
  case SmuAction::set_table_high: table_address_ = join32(argument, low32(table_address_)); break;
  case SmuAction::set_table_low: table_address_ = join32(high32(table_address_), argument); break;
  case SmuAction::read_table:
    if ((argument & 0xffff) == interface_.metrics_table) return write_metrics();
    asic_.report.violation("smu-unknown-message", "table {} is not modelled", argument & 0xffff);
    return PPSMC_Result_Failed;
  case SmuAction::read_metrics: return write_metrics();
  case SmuAction::set_power_limit:
    if (argument == 0 || argument > asic_.spec.power_limit_watts * 115 / 100) return PPSMC_Result_Failed;
    power_limit_ = argument;
    break;
  case SmuAction::get_power_limit: argument = power_limit_; break;
  case SmuAction::allow_gfxoff: allows_gfxoff_ = true; break;
  case SmuAction::disallow_gfxoff: allows_gfxoff_ = false; break;
  case SmuAction::get_error_count: argument = 0; break;
  case SmuAction::reset_by_mode:
    if ((argument & 0xffff) != 1) return refuse(message.name, "asks for a mode that is not modelled");
    begin_reset(main_.response);
    break;
  case SmuAction::reset_chip:
    asic_.report.warning("reset-mailbox", "on this chip amdgpu asks for a mode-1 reset through the debug mailbox");
    begin_reset(main_.response);
    break;
  case SmuAction::reset_sdma:
    for (unsigned engine = 0; engine < asic_.copy_engines.size(); ++engine) {
      if (extract_bits(argument, engine, 1) != 0) asic_.copy_engines[engine]->reset();
    }
    break;
  default: return run_clock_message(message, argument);
  }
  return PPSMC_Result_OK;
}

std::uint32_t Smu::set_limit(SmuClock clock, bool is_maximum, std::uint32_t megahertz) {
  const auto all = levels(clock);
  Range& limits = limits_[static_cast<unsigned>(clock)];
  const std::uint32_t bounded = std::clamp(megahertz, all.front(), all.back());
  if (is_maximum && bounded == all.front() && limits.end > bounded && asic_.has_running_work()) {
    asic_.report.violation("shutdown-order", "a clock is dropped to its lowest level while an engine is at work");
  }
  (is_maximum ? limits.end : limits.start) = bounded;
  return PPSMC_Result_OK;
}

std::uint32_t Smu::run_clock_message(const SmuMessage& message, std::uint32_t& argument) {
  if (!has_features_) return refuse(message.name, "comes before EnableAllSmuFeatures");
  const std::uint32_t value = argument & 0xffff;
  const auto* const id = std::ranges::find(interface_.clock_ids, std::optional(argument >> 16));
  const auto clock = static_cast<SmuClock>(id - interface_.clock_ids.begin());
  switch (message.action) {
  case SmuAction::set_graphics_minimum: return set_limit(SmuClock::graphics, false, value);
  case SmuAction::set_graphics_maximum: return set_limit(SmuClock::graphics, true, value);
  case SmuAction::get_graphics_minimum: argument = levels(SmuClock::graphics).front(); return PPSMC_Result_OK;
  case SmuAction::get_graphics_maximum: argument = levels(SmuClock::graphics).back(); return PPSMC_Result_OK;
  default: break;
  }
  if (id == interface_.clock_ids.end()) return refuse(message.name, "names a clock that is not modelled");
  const auto all = levels(clock);
  const auto absurd_count = asic_.card.options().fault_number("clock-levels", 255);
  switch (message.action) {
  case SmuAction::set_minimum: return set_limit(clock, false, value);
  case SmuAction::set_maximum: return set_limit(clock, true, value);
  case SmuAction::get_minimum: argument = all.front(); break;
  case SmuAction::get_maximum: argument = all.back(); break;
  default: // SmuAction::get_level
    if (value == level_count_index) {
      // CDNA's firmware gives the highest level, not the count.
      argument = low32(absurd_count.value_or(all.size() - (asic_.generation.is_rdna ? 0 : 1)));
      if (clock == SmuClock::graphics) argument |= fine_grained_flag;
    } else if (value < all.size() || absurd_count) {
      argument = all[std::min<std::size_t>(value, all.size() - 1)];
    } else {
      return refuse(message.name, "asks for a level that the clock lacks");
    }
  }
  return PPSMC_Result_OK;
}

} // namespace baregpu::mock::amd
