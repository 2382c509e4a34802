#include "mock/nv/sensors.hpp"

#include "hw/nv/sensors.hpp"
#include "mock/nv/resource_manager.hpp"

#include <algorithm>

namespace baregpu::mock::nv {

bool Sensors::control(std::uint32_t command, ByteView parameters) {
  namespace place = NV2080_CTRL_INTERNAL_INIT_USER_SHARED_DATA_PARAMS;
  namespace polling = NV2080_CTRL_INTERNAL_USER_SHARED_DATA_SET_DATA_POLL_PARAMS;
  if (command == NV2080_CTRL_CMD_INTERNAL_INIT_USER_SHARED_DATA) {
    check_parameter_size(parameters, place::size_of);
    page_ = place::physAddr.read(parameters);
  } else if (command == NV2080_CTRL_CMD_INTERNAL_USER_SHARED_DATA_SET_DATA_POLL) {
    check_parameter_size(parameters, polling::size_of);
    wanted_ = polling::polledDataMask.read(parameters);
    interval_ = std::chrono::milliseconds(std::clamp(polling::pollFrequencyMs.read32(parameters),
                                                     NV_REG_STR_RM_RUSD_POLLING_INTERVAL_MIN,
                                                     NV_REG_STR_RM_RUSD_POLLING_INTERVAL_MAX));
  } else {
    return false;
  }
  schedule();
  return true;
}

void Sensors::schedule() {
  if (page_ == 0 || wanted_ == 0 || std::exchange(is_scheduled_, true)) return;
  board_.card.after(interval_, [this] {
    is_scheduled_ = false;
    // The page of an owner that has gone is out of reach.
    if (!board_.card.config().is_bus_master()) stop();
    if (page_ != 0 && attempt(board_.report(), [&] { publish(); })) stop();
    schedule();
  });
}

/// The numbers are invented. A group that is not published keeps the stamp 0, which says so.
void Sensors::publish() {
  namespace data = NV00DE_SHARED_DATA;
  board_.report().used("clocks, temperature and power", Fidelity::approximate);
  const auto put = [&](std::uint32_t group, const hw::Member& stamp, const hw::Member& member, std::uint32_t value) {
    if ((wanted_ & group) == 0) return;
    board_.memory.write(in_host(page_ + member.offset), object_bytes(value), "GSP's readings");
    board_.memory.write(in_host(page_ + stamp.offset), object_bytes(timestamp(board_.card)), "GSP's readings");
  };
  const bool has_hbm = board_.model.generation == Generation::hopper;
  const auto put_clock = [&](std::uint32_t domain, std::uint32_t megahertz) {
    namespace clocks = data::clkPublicDomainInfos;
    put(NV00DE_RUSD_POLL_CLOCK, clocks::lastModifiedTimestamp, clocks::info::targetClkMHz[domain], megahertz);
  };
  put_clock(RUSD_CLK_PUBLIC_DOMAIN_GRAPHICS, 1755);
  put_clock(RUSD_CLK_PUBLIC_DOMAIN_SM, 1755);
  put_clock(RUSD_CLK_PUBLIC_DOMAIN_MEMORY, has_hbm ? 1593 : 9751);
  const auto put_temperature = [&](std::uint32_t sensor, std::uint32_t celsius) {
    namespace temperatures = data::temperatures;
    put(NV00DE_RUSD_POLL_THERMAL, temperatures::lastModifiedTimestamp[sensor], temperatures::temperature[sensor],
        celsius << 8);
  };
  put_temperature(RUSD_TEMPERATURE_TYPE_GPU, 41);
  if (has_hbm) put_temperature(RUSD_TEMPERATURE_TYPE_HBM, 47);
  put(NV00DE_RUSD_POLL_POWER, data::instPowerUsage::lastModifiedTimestamp, data::instPowerUsage::info::instGpuPower,
      62'500);
  put(NV00DE_RUSD_POLL_POWER, data::powerLimitGpu::lastModifiedTimestamp, data::powerLimitGpu::info::enforcedmW,
      350'000);
}

} // namespace baregpu::mock::nv
