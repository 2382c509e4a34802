#include "drivers/am/smu.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "hw/amd/smu.hpp"
#include "hw/amd/smu_metrics.hpp"
#include "hw/regs/mp1.hpp"

namespace baregpu::am {

using namespace hw::amd::mp1;
using namespace hw::amd::smu;

struct Smu::Layout {
  struct Messages {
    std::uint32_t get_version;
    std::uint32_t table_high;
    std::uint32_t table_low;
    std::uint32_t enable_features;
    std::uint32_t set_minimum;
    std::uint32_t set_maximum;
    std::uint32_t get_frequency;
    std::uint32_t set_power_limit;
    std::uint32_t get_power_limit;
  } messages;

  struct MetricsTable {
    std::uint32_t message;
    std::uint32_t argument;
    std::uint32_t size;
    unsigned fraction_bits;
    hw::Member shader_clock, memory_clock, shader_busy, memory_busy, power, hotspot, memory_temperature;
    std::optional<hw::Member> fan;
  } metrics;

  std::optional<std::uint32_t> calibrate;
  /// The shader clock comes last. Empty where the firmware alone chooses.
  std::span<const std::uint32_t> clocks;
  /// A message for the ordinary mailbox. Without one, the debug mailbox is used.
  std::optional<std::uint32_t> reset;
  Duration reset_time;
  std::optional<std::uint32_t> reset_sdma;
};

namespace {

// Each firmware numbers the same names differently.
// clang-format off
#define BAREGPU_SMU_MESSAGES(ns) {                                                                                     \
  ns::PPSMC_MSG_GetSmuVersion, ns::PPSMC_MSG_SetDriverDramAddrHigh, ns::PPSMC_MSG_SetDriverDramAddrLow,                \
  ns::PPSMC_MSG_EnableAllSmuFeatures, ns::PPSMC_MSG_SetSoftMinByFreq, ns::PPSMC_MSG_SetSoftMaxByFreq,                  \
  ns::PPSMC_MSG_GetDpmFreqByIndex, ns::PPSMC_MSG_SetPptLimit, ns::PPSMC_MSG_GetPptLimit}

#define BAREGPU_RDNA_METRICS(ns) {                                                                                     \
  ns::PPSMC_MSG_TransferTableSmu2Dram, ns::TABLE_SMU_METRICS, ns::SmuMetricsExternal_t::size_of, 0,                    \
  ns::SmuMetricsExternal_t::SmuMetrics::CurrClock[ns::PPCLK_GFXCLK],                                                   \
  ns::SmuMetricsExternal_t::SmuMetrics::CurrClock[ns::PPCLK_UCLK],                                                     \
  ns::SmuMetricsExternal_t::SmuMetrics::AverageGfxActivity, ns::SmuMetricsExternal_t::SmuMetrics::AverageUclkActivity, \
  ns::SmuMetricsExternal_t::SmuMetrics::AverageSocketPower,                                                            \
  ns::SmuMetricsExternal_t::SmuMetrics::AvgTemperature[ns::TEMP_HOTSPOT],                                              \
  ns::SmuMetricsExternal_t::SmuMetrics::AvgTemperature[ns::TEMP_MEM], ns::SmuMetricsExternal_t::SmuMetrics::AvgFanRpm}

#define BAREGPU_CDNA_METRICS(ns, Table) {                                                                              \
  ns::PPSMC_MSG_GetMetricsTable, 0, ns::Table::size_of, 10, ns::Table::GfxclkFrequency[0], ns::Table::UclkFrequency,   \
  ns::Table::SocketGfxBusy, ns::Table::DramBandwidthUtilization, ns::Table::SocketPower,                               \
  ns::Table::MaxSocketTemperature, ns::Table::MaxHbmTemperature}
// clang-format on

constexpr std::uint32_t rdna3_clocks[] = {v13_0_0::PPCLK_UCLK, v13_0_0::PPCLK_FCLK, v13_0_0::PPCLK_SOCCLK,
                                          v13_0_0::PPCLK_GFXCLK};
constexpr std::uint32_t navi33_clocks[] = {v13_0_7::PPCLK_UCLK, v13_0_7::PPCLK_FCLK, v13_0_7::PPCLK_SOCCLK,
                                           v13_0_7::PPCLK_GFXCLK};
constexpr std::uint32_t rdna4_clocks[] = {v14_0_2::PPCLK_UCLK, v14_0_2::PPCLK_FCLK, v14_0_2::PPCLK_SOCCLK,
                                          v14_0_2::PPCLK_GFXCLK};

constexpr Smu::Layout smu_13_0_0{.messages = BAREGPU_SMU_MESSAGES(v13_0_0),
                                 .metrics = BAREGPU_RDNA_METRICS(v13_0_0),
                                 .calibrate = v13_0_0::PPSMC_MSG_RunDcBtc,
                                 .clocks = rdna3_clocks,
                                 .reset_time = 500ms};
constexpr Smu::Layout smu_13_0_7{.messages = BAREGPU_SMU_MESSAGES(v13_0_7),
                                 .metrics = BAREGPU_RDNA_METRICS(v13_0_7),
                                 .calibrate = v13_0_7::PPSMC_MSG_RunDcBtc,
                                 .clocks = navi33_clocks,
                                 .reset_time = 500ms};
constexpr Smu::Layout smu_14_0_2{.messages = BAREGPU_SMU_MESSAGES(v14_0_2),
                                 .metrics = BAREGPU_RDNA_METRICS(v14_0_2),
                                 .calibrate = v14_0_2::PPSMC_MSG_RunDcBtc,
                                 .clocks = rdna4_clocks,
                                 .reset_time = 1s};
constexpr Smu::Layout smu_13_0_6{.messages = BAREGPU_SMU_MESSAGES(v13_0_6),
                                 .metrics = BAREGPU_CDNA_METRICS(v13_0_6, MetricsTableV0_t),
                                 .reset = v13_0_6::PPSMC_MSG_GfxDriverReset,
                                 .reset_time = 500ms,
                                 .reset_sdma = v13_0_6::PPSMC_MSG_ResetSDMA};
constexpr Smu::Layout smu_13_0_12{.messages = BAREGPU_SMU_MESSAGES(v13_0_12),
                                  .metrics = BAREGPU_CDNA_METRICS(v13_0_12, MetricsTable_t),
                                  .reset = v13_0_12::PPSMC_MSG_GfxDriverReset,
                                  .reset_time = 500ms,
                                  .reset_sdma = v13_0_12::PPSMC_MSG_ResetSDMA};

const Smu::Layout& layout_for(IpVersion version) {
  static constexpr std::pair<IpVersion, const Smu::Layout*> known[] = {
      {{13, 0, 0}, &smu_13_0_0},  {{13, 0, 10}, &smu_13_0_0},  {{13, 0, 7}, &smu_13_0_7}, {{13, 0, 6}, &smu_13_0_6},
      {{13, 0, 14}, &smu_13_0_6}, {{13, 0, 12}, &smu_13_0_12}, {{14, 0, 2}, &smu_14_0_2}, {{14, 0, 3}, &smu_14_0_2}};
  for (const auto& [candidate, layout] : known) {
    if (candidate == version) return *layout;
  }
  fail(ErrorKind::unsupported, "version {} of the SMU is not supported", to_string(version));
}

constexpr const Register& message_register = regMP1_SMN_C2PMSG_66;
constexpr const Register& argument_register = regMP1_SMN_C2PMSG_82;
constexpr const Register& response_register = regMP1_SMN_C2PMSG_90;

constexpr Duration message_timeout = 10s;
constexpr std::uint32_t most_clock_levels = 16;

constexpr std::uint32_t clock_argument(std::uint32_t clock, std::uint32_t value) { return (clock << 16) | value; }

std::string_view describe_response(std::uint32_t response) {
  switch (response) {
  case v13_0_0::PPSMC_Result_Failed: return "it failed";
  case v13_0_0::PPSMC_Result_UnknownCmd: return "unknown message";
  case v13_0_0::PPSMC_Result_CmdRejectedPrereq: return "a prerequisite is missing";
  case v13_0_0::PPSMC_Result_CmdRejectedBusy: return "busy";
  default: return "unknown response";
  }
}

void post(Card& card, std::uint32_t message, std::uint32_t argument) {
  card.mp1().write(response_register, 0);
  card.mp1().write(argument_register, argument);
  card.mp1().write(message_register, message);
}

bool answers_within(Card& card, Duration timeout) {
  return try_poll(card.link.clock(), timeout, [&] { return card.mp1().read(response_register) != 0; });
}

} // namespace

void let_smu_finish(Card& card) { answers_within(card, 100ms); }

SmuReply ask_smu(Card& card, std::uint32_t message, std::uint32_t argument, std::string_view name) {
  post(card, message, argument);
  std::uint32_t status = 0;
  card.link.wait(message_timeout, fmt::format("the SMU to answer {}", name), [&] {
    status = card.mp1().read(response_register);
    return status != 0;
  });
  return {status == v13_0_0::PPSMC_Result_OK, status, card.mp1().read(argument_register)};
}

Smu::Smu(Card& card) : card_(card), layout_(layout_for(card.mp1().version())) {}

std::optional<std::uint32_t> Smu::try_send(std::uint32_t message, std::uint32_t argument, std::string_view name) {
  const SmuReply reply = ask_smu(card_, message, argument, name);
  if (reply.accepted) return reply.result;
  log(LogLevel::info, "the SMU refused {}({:#x}): {}", name, argument, describe_response(reply.status));
  return std::nullopt;
}

std::uint32_t Smu::send(std::uint32_t message, std::uint32_t argument, std::string_view name) {
  const SmuReply reply = ask_smu(card_, message, argument, name);
  if (reply.accepted) return reply.result;
  fail(ErrorKind::device_fault, "the SMU refused {}({:#x}): {} ({:#x})", name, argument,
       describe_response(reply.status), reply.status);
}

bool Smu::is_alive() {
  let_smu_finish(card_);
  post(card_, layout_.messages.get_version, 0);
  return answers_within(card_, 500ms);
}

std::uint32_t Smu::start(mm::VramAddress table) {
  const Layout::Messages& messages = layout_.messages;
  const std::uint32_t version = send(messages.get_version, 0, "GetSmuVersion");
  send(messages.table_high, high32(card_.aperture_address(table)), "SetDriverDramAddrHigh");
  send(messages.table_low, low32(card_.aperture_address(table)), "SetDriverDramAddrLow");
  // Cards are known to run without the calibration, so a refusal is not fatal.
  if (layout_.calibrate) try_send(*layout_.calibrate, 0, "RunDcBtc");
  send(messages.enable_features, 0, "EnableAllSmuFeatures");
  return version;
}

std::optional<std::uint32_t> Smu::highest_frequency(std::uint32_t clock) {
  const auto ask = [&](std::uint32_t level) {
    constexpr std::uint32_t fine_grained_flag = 0x80000000;
    const auto answer = try_send(layout_.messages.get_frequency, clock_argument(clock, level), "GetDpmFreqByIndex");
    return answer.value_or(0) & ~fine_grained_flag;
  };
  constexpr std::uint32_t level_count = 0xff;
  const std::uint32_t levels = ask(level_count);
  if (levels == 0) return std::nullopt;
  if (levels > most_clock_levels) {
    fail(ErrorKind::device_fault, "the SMU reports {} levels for clock {}, of at most {}", levels, clock,
         most_clock_levels);
  }
  const std::uint32_t megahertz = ask(levels - 1);
  if (megahertz == 0 || megahertz > 0xffff) return std::nullopt;
  return megahertz;
}

std::optional<std::uint32_t> Smu::raise_clocks() {
  std::vector<std::optional<std::uint32_t>> highest;
  for (const std::uint32_t clock : layout_.clocks) highest.push_back(highest_frequency(clock));
  for (std::size_t index = 0; index < highest.size(); ++index) {
    // A board may have scaling turned off for a clock, which then has no levels or refuses these.
    if (!highest[index]) continue;
    const std::uint32_t argument = clock_argument(layout_.clocks[index], *highest[index]);
    try_send(layout_.messages.set_maximum, argument, "SetSoftMaxByFreq");
    try_send(layout_.messages.set_minimum, argument, "SetSoftMinByFreq");
  }
  return highest.empty() ? std::nullopt : highest.back();
}

void Smu::release_clocks() {
  for (const std::uint32_t clock : layout_.clocks) {
    try_send(layout_.messages.set_maximum, clock_argument(clock, 0xffff), "SetSoftMaxByFreq");
    try_send(layout_.messages.set_minimum, clock_argument(clock, 0), "SetSoftMinByFreq");
  }
}

Metrics Smu::read_metrics(mm::VramAddress table) {
  const Layout::MetricsTable& layout = layout_.metrics;
  send(layout.message, layout.argument, "the request for its metrics");
  Bytes bytes(layout.size);
  card_.read_vram(table, bytes);
  const auto rounded = [&](const hw::Member& member) {
    return low32((member.read(bytes) + ((1U << layout.fraction_bits) / 2)) >> layout.fraction_bits);
  };
  Metrics metrics{.shader_megahertz = rounded(layout.shader_clock),
                  .memory_megahertz = rounded(layout.memory_clock),
                  .shader_busy_percent = rounded(layout.shader_busy),
                  .memory_busy_percent = rounded(layout.memory_busy),
                  .power_watts = rounded(layout.power),
                  .power_limit_watts = send(layout_.messages.get_power_limit, 0, "GetPptLimit"),
                  .hotspot_celsius = rounded(layout.hotspot),
                  .memory_celsius = rounded(layout.memory_temperature)};
  if (layout.fan) metrics.fan_rpm = rounded(*layout.fan);
  return metrics;
}

void Smu::set_power_limit(std::uint32_t watts) { send(layout_.messages.set_power_limit, watts, "SetPptLimit"); }

void Smu::request_reset() {
  if (layout_.reset) {
    constexpr std::uint32_t mode1 = 1;
    post(card_, *layout_.reset, mode1);
  } else {
    constexpr std::uint32_t debug_mode1_reset = 2;
    card_.mp1().write(regMP1_SMN_C2PMSG_54, 0);
    card_.mp1().write(regMP1_SMN_C2PMSG_53, 0);
    card_.mp1().write(regMP1_SMN_C2PMSG_75, debug_mode1_reset);
  }
  card_.link.function().flush();
}

Duration Smu::reset_time() const { return layout_.reset_time; }

void Smu::reset_sdma(std::uint32_t instance) {
  if (layout_.reset_sdma) try_send(*layout_.reset_sdma, 1U << instance, "ResetSDMA");
}

} // namespace baregpu::am
