#include "workbench/nvidia_sensors.hpp"

#include "base/log.hpp"
#include "hw/nv/sensors.hpp"

namespace baregpu::workbench {
namespace {

using namespace hw::nv;
namespace data = NV00DE_SHARED_DATA;

constexpr int most_tries = 10;

/// A group of readings starts with a stamp, which says whether they are there and changes while they do.
std::optional<std::uint32_t> read_value(const bus::Window& page, const hw::Member& stamp, const hw::Member& value) {
  for (int tries = 0; tries < most_tries; ++tries) {
    const std::uint64_t before = page.read64(stamp.offset);
    if (before == RUSD_TIMESTAMP_INVALID) break;
    bus::memory_barrier();
    const std::uint32_t result = page.read32(value.offset);
    bus::memory_barrier();
    const bool is_being_written = before >= RUSD_SEQ_START && before % 2 != 0;
    if (!is_being_written && page.read64(stamp.offset) == before) return result;
  }
  return std::nullopt;
}

} // namespace

NvidiaSensors::NvidiaSensors(const nv::Card& card) : card_(card), page_(card, data::size_of) {}

void NvidiaSensors::start(Mailbox& gsp) {
  namespace place = NV2080_CTRL_INTERNAL_INIT_USER_SHARED_DATA_PARAMS;
  namespace polling = NV2080_CTRL_INTERNAL_USER_SHARED_DATA_SET_DATA_POLL_PARAMS;
  Bytes where(place::size_of);
  place::physAddr.write(where, page_.address());
  Bytes what(polling::size_of);
  polling::polledDataMask.write(what, NV00DE_RUSD_POLL_CLOCK | NV00DE_RUSD_POLL_PERF | NV00DE_RUSD_POLL_POWER |
                                          NV00DE_RUSD_POLL_THERMAL);
  polling::pollFrequencyMs.write(what, NV_REG_STR_RM_RUSD_POLLING_INTERVAL_MIN);

  Reply reply = gsp.send(NV2080_CTRL_CMD_INTERNAL_INIT_USER_SHARED_DATA, where);
  if (reply.accepted) reply = gsp.send(NV2080_CTRL_CMD_INTERNAL_USER_SHARED_DATA_SET_DATA_POLL, what);
  if (!reply.accepted) {
    log(LogLevel::warning, "GSP does not publish its readings: {}", reply.status_name);
    return;
  }
  static_cast<void>(try_poll(card_.clock(), 2s, [&] {
    Readings first;
    add_to(first);
    return first.shader_megahertz && first.celsius && first.watts;
  }));
}

void NvidiaSensors::add_to(Readings& readings) const {
  const bus::Window page = page_.window();
  const auto clock = [&](std::uint32_t domain) {
    namespace clocks = data::clkPublicDomainInfos;
    return read_value(page, clocks::lastModifiedTimestamp, clocks::info::targetClkMHz[domain]);
  };
  const auto celsius = [&](std::uint32_t sensor) -> std::optional<double> {
    namespace temperatures = data::temperatures;
    const auto value = read_value(page, temperatures::lastModifiedTimestamp[sensor], temperatures::temperature[sensor]);
    // An NvTemp has a sign, and eight bits of fraction.
    return value ? std::optional(static_cast<std::int32_t>(*value) / 256.0) : std::nullopt;
  };
  const auto watts = [&](const hw::Member& stamp, const hw::Member& milliwatts) -> std::optional<double> {
    const auto value = read_value(page, stamp, milliwatts);
    return value ? std::optional(*value / 1000.0) : std::nullopt;
  };
  namespace use = data::perfDevUtil;
  readings.shader_megahertz = clock(RUSD_CLK_PUBLIC_DOMAIN_GRAPHICS);
  readings.memory_megahertz = clock(RUSD_CLK_PUBLIC_DOMAIN_MEMORY);
  readings.shader_busy_percent = read_value(page, use::lastModifiedTimestamp, use::info::gpuPercentBusy);
  readings.memory_busy_percent = read_value(page, use::lastModifiedTimestamp, use::info::memoryPercentBusy);
  readings.celsius = celsius(RUSD_TEMPERATURE_TYPE_GPU);
  readings.memory_celsius = celsius(RUSD_TEMPERATURE_TYPE_HBM);
  readings.watts = watts(data::instPowerUsage::lastModifiedTimestamp, data::instPowerUsage::info::instGpuPower);
  readings.limit_watts = watts(data::powerLimitGpu::lastModifiedTimestamp, data::powerLimitGpu::info::enforcedmW);
}

} // namespace baregpu::workbench
