#include "mock/amd/smu_messages.hpp"

#include "hw/amd/smu.hpp"
#include "hw/amd/smu_metrics.hpp"

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd::smu;

// The versions spell their messages and metrics alike, but in namespaces of their own.
#define MESSAGE(version, name, action) {version::PPSMC_MSG_##name, #name, SmuAction::action}

#define COMMON_MESSAGES(v)                                                                                             \
  MESSAGE(v, TestMessage, test), MESSAGE(v, GetSmuVersion, get_version),                                               \
      MESSAGE(v, GetDriverIfVersion, get_interface_version), MESSAGE(v, EnableAllSmuFeatures, enable_features),        \
      MESSAGE(v, DisableAllSmuFeatures, disable_features), MESSAGE(v, SetDriverDramAddrHigh, set_table_high),          \
      MESSAGE(v, SetDriverDramAddrLow, set_table_low), MESSAGE(v, SetToolsDramAddrHigh, accept),                       \
      MESSAGE(v, SetToolsDramAddrLow, accept), MESSAGE(v, SetSoftMinByFreq, set_minimum),                              \
      MESSAGE(v, SetSoftMaxByFreq, set_maximum), MESSAGE(v, GetMinDpmFreq, get_minimum),                               \
      MESSAGE(v, GetMaxDpmFreq, get_maximum), MESSAGE(v, GetDpmFreqByIndex, get_level),                                \
      MESSAGE(v, SetPptLimit, set_power_limit), MESSAGE(v, GetPptLimit, get_power_limit)

#define RDNA_MESSAGES(v)                                                                                               \
  COMMON_MESSAGES(v), MESSAGE(v, SetAllowedFeaturesMaskLow, accept), MESSAGE(v, SetAllowedFeaturesMaskHigh, accept),   \
      MESSAGE(v, GetRunningSmuFeaturesLow, get_features), MESSAGE(v, GetRunningSmuFeaturesHigh, get_features),         \
      MESSAGE(v, TransferTableSmu2Dram, read_table), MESSAGE(v, UseDefaultPPTable, accept),                            \
      MESSAGE(v, SetHardMinByFreq, set_minimum), MESSAGE(v, SetHardMaxByFreq, set_maximum),                            \
      MESSAGE(v, GetDcModeMaxDpmFreq, get_maximum), MESSAGE(v, OverridePcieParameters, accept),                        \
      MESSAGE(v, SetWorkloadMask, accept), MESSAGE(v, AllowGfxOff, allow_gfxoff),                                      \
      MESSAGE(v, DisallowGfxOff, disallow_gfxoff), MESSAGE(v, PrepareMp1ForUnload, disable_features),                  \
      MESSAGE(v, NotifyPowerSource, accept), MESSAGE(v, RunDcBtc, accept), MESSAGE(v, AllowIHHostInterrupt, accept)

constexpr SmuMessage v13_messages[] = {RDNA_MESSAGES(v13_0_0), MESSAGE(v13_0_0, Mode1Reset, reset_chip)};
constexpr SmuMessage v13_0_7_messages[] = {RDNA_MESSAGES(v13_0_7), MESSAGE(v13_0_7, Mode1Reset, reset_chip)};
constexpr SmuMessage v14_messages[] = {RDNA_MESSAGES(v14_0_2)};
constexpr SmuMessage cdna_messages[] = {
    COMMON_MESSAGES(v13_0_6),
    MESSAGE(v13_0_6, GfxDriverReset, reset_by_mode),
    MESSAGE(v13_0_6, GetMetricsVersion, get_metrics_version),
    MESSAGE(v13_0_6, GetMetricsTable, read_metrics),
    MESSAGE(v13_0_6, GetEnabledSmuFeaturesLow, get_features),
    MESSAGE(v13_0_6, GetEnabledSmuFeaturesHigh, get_features),
    MESSAGE(v13_0_6, SetSoftMinGfxClk, set_graphics_minimum),
    MESSAGE(v13_0_6, SetSoftMaxGfxClk, set_graphics_maximum),
    MESSAGE(v13_0_6, GetMinGfxDpmFreq, get_graphics_minimum),
    MESSAGE(v13_0_6, GetMaxGfxDpmFreq, get_graphics_maximum),
    MESSAGE(v13_0_6, PrepareForDriverUnload, disable_features),
    MESSAGE(v13_0_6, QueryValidMcaCount, get_error_count),
    MESSAGE(v13_0_6, QueryValidMcaCeCount, get_error_count),
    MESSAGE(v13_0_6, ResetSDMA, reset_sdma),
};

struct MetricsLayout {
  std::uint64_t size;
  std::array<hw::Member, 4> clocks;
  hw::Member busy, watts, count;
  std::array<hw::Member, 3> temperatures;
  /// CDNA's numbers have ten fractional bits, and its table also holds the power limit.
  unsigned fraction_bits = 0;
  std::optional<hw::Member> watts_limit = {};
};

#define RDNA_METRICS(v, m)                                                                                             \
  MetricsLayout {                                                                                                      \
    v::SmuMetricsExternal_t::size_of,                                                                                  \
        {m::CurrClock[v::PPCLK_GFXCLK], m::CurrClock[v::PPCLK_SOCCLK], m::CurrClock[v::PPCLK_UCLK],                    \
         m::CurrClock[v::PPCLK_FCLK]},                                                                                 \
        m::AverageGfxActivity, m::AverageSocketPower, m::MetricsCounter, {                                             \
      m::AvgTemperature[v::TEMP_EDGE], m::AvgTemperature[v::TEMP_HOTSPOT], m::AvgTemperature[v::TEMP_MEM]              \
    }                                                                                                                  \
  }

#define CDNA_METRICS(m)                                                                                                \
  MetricsLayout {                                                                                                      \
    m::size_of, {m::GfxclkFrequency[0], m::SocclkFrequency[0], m::UclkFrequency, m::FclkFrequency}, m::SocketGfxBusy,  \
        m::SocketPower, m::AccumulationCounter, {m::MaxVrTemperature, m::MaxSocketTemperature, m::MaxHbmTemperature},  \
        10, m::SocketPowerLimit                                                                                        \
  }

Bytes build(const MetricsLayout& layout, const SmuReadings& readings) {
  Bytes table(layout.size);
  const auto put = [&](const hw::Member& member, std::uint32_t value) {
    member.write(table, value << layout.fraction_bits);
  };
  for (unsigned clock = 0; clock < layout.clocks.size(); ++clock) put(layout.clocks[clock], readings.megahertz[clock]);
  put(layout.busy, readings.busy_percent);
  put(layout.watts, readings.watts);
  if (layout.watts_limit) put(*layout.watts_limit, readings.watts_limit);
  for (unsigned sensor = 0; sensor < layout.temperatures.size(); ++sensor) {
    put(layout.temperatures[sensor], readings.celsius + std::array{0U, 12U, 6U}[sensor]);
  }
  layout.count.write(table, readings.count);
  return table;
}

Bytes v13_metrics(const SmuReadings& readings) {
  return build(RDNA_METRICS(v13_0_0, v13_0_0::SmuMetricsExternal_t::SmuMetrics), readings);
}
Bytes v13_0_7_metrics(const SmuReadings& readings) {
  return build(RDNA_METRICS(v13_0_7, v13_0_7::SmuMetricsExternal_t::SmuMetrics), readings);
}
Bytes v14_metrics(const SmuReadings& readings) {
  return build(RDNA_METRICS(v14_0_2, v14_0_2::SmuMetricsExternal_t::SmuMetrics), readings);
}
Bytes v13_0_6_metrics(const SmuReadings& readings) { return build(CDNA_METRICS(v13_0_6::MetricsTableV0_t), readings); }
Bytes v13_0_12_metrics(const SmuReadings& readings) { return build(CDNA_METRICS(v13_0_12::MetricsTable_t), readings); }

} // namespace

SmuInterface smu_interface(IpVersion version) {
  constexpr std::uint32_t rdna_flags = 0x3b1'0024;
  constexpr std::uint32_t cdna_flags = 0x3b1'0028;
  if (version.major == 14) {
    using namespace v14_0_2;
    return {v14_messages, {PPCLK_GFXCLK, PPCLK_SOCCLK, PPCLK_UCLK, PPCLK_FCLK}, 0x2e, TABLE_SMU_METRICS, rdna_flags,
            v14_metrics};
  }
  if (version.revision == 7) {
    using namespace v13_0_7;
    // This one's flags lie where CDNA's do.
    return {v13_0_7_messages,
            {PPCLK_GFXCLK, PPCLK_SOCCLK, PPCLK_UCLK, PPCLK_FCLK},
            SMU13_0_7_DRIVER_IF_VERSION,
            TABLE_SMU_METRICS,
            cdna_flags,
            v13_0_7_metrics};
  }
  if (version.revision == 0 || version.revision == 10) {
    using namespace v13_0_0;
    return {v13_messages,
            {PPCLK_GFXCLK, PPCLK_SOCCLK, PPCLK_UCLK, PPCLK_FCLK},
            SMU13_0_0_DRIVER_IF_VERSION,
            TABLE_SMU_METRICS,
            rdna_flags,
            v13_metrics};
  }
  using namespace v13_0_6;
  return {cdna_messages, {std::nullopt, PPCLK_SOCCLK, PPCLK_UCLK, PPCLK_FCLK},      SMU13_0_6_DRIVER_IF_VERSION, 0,
          cdna_flags,    version.revision == 6 ? v13_0_6_metrics : v13_0_12_metrics};
}

} // namespace baregpu::mock::amd
