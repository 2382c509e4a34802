#include "drivers/nv/inventory.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/nv/objects.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"
#include "hw/nv/rm.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;

Bytes static_info(Gsp& gsp) {
  constexpr std::string_view what = "reading GSP's configuration";
  GspMessage reply = gsp.exchange(NV_VGPU_MSG_FUNCTION_GET_GSP_STATIC_INFO, Bytes(GspStaticConfigInfo::size_of), what);
  if (reply.result != NV_OK) gsp.fail_with_status(what, reply.result);
  if (reply.payload.size() < GspStaticConfigInfo::size_of)
    fail(ErrorKind::device_fault, "GSP's configuration is cut short");
  return std::move(reply.payload);
}

/// Takes the largest region that is neither reserved nor protected.
void find_free_vram(ByteView info, std::uint64_t vram_bytes, Inventory& inventory) {
  namespace region = GspStaticConfigInfo::fbRegionInfoParams::fbRegion;
  const std::uint32_t count =
      std::min(GspStaticConfigInfo::fbRegionInfoParams::numFBRegions.read32(info), region::whole.count());
  for (std::uint32_t index = 0; index < count; ++index) {
    if (region::reserved[index].read(info) != 0 || region::bProtected[index].read(info) != 0) continue;
    const std::uint64_t base = region::base[index].read(info);
    const std::uint64_t limit = region::limit[index].read(info);
    if (base > limit || limit >= vram_bytes) {
      fail(ErrorKind::device_fault, "GSP offers VRAM from {:#x} to {:#x}, of {:#x} bytes", base, limit, vram_bytes);
    }
    // Some of GSP's messages take address 0 to mean none.
    const std::uint64_t start = align_up(std::max<std::uint64_t>(base, 1), 64_KiB);
    const std::uint64_t end = align_down(limit + 1, 64_KiB);
    if (end > start && end - start > inventory.gpu.memory_bytes) {
      inventory.vram_start = {start};
      inventory.vram_end = {end};
      inventory.gpu.memory_bytes = end - start;
    }
  }
  if (inventory.gpu.memory_bytes == 0) fail(ErrorKind::device_fault, "GSP leaves the driver no VRAM");
}

std::uint32_t graphics_runlist(const RmObject& subdevice) {
  namespace table = NV2080_CTRL_FIFO_GET_DEVICE_INFO_TABLE_PARAMS;
  const Bytes engines =
      subdevice.control(NV2080_CTRL_CMD_FIFO_GET_DEVICE_INFO_TABLE, Bytes(table::size_of), "listing the engines");
  for (std::uint32_t index = 0; index < std::min(table::numEntries.read32(engines), table::entries::whole.count());
       ++index) {
    const hw::Member data = table::entries::engineData[index];
    if (data[ENGINE_INFO_TYPE_RM_ENGINE_TYPE].read(engines) != RM_ENGINE_TYPE_GR0) continue;
    const std::uint32_t runlist = data[ENGINE_INFO_TYPE_RUNLIST].read32(engines);
    if (runlist > NV_CTRL_VF_DOORBELL_RUNLIST_ID.max()) {
      fail(ErrorKind::device_fault, "GSP puts the graphics engine on runlist {:#x}, which no doorbell can name",
           runlist);
    }
    return runlist;
  }
  fail(ErrorKind::device_fault, "GSP lists no graphics engine");
}

void count_units(const RmObject& subdevice, Gpu& gpu) {
  namespace info_of = NV2080_CTRL_INTERNAL_STATIC_GR_GET_INFO_PARAMS;
  const Bytes info = subdevice.control(NV2080_CTRL_CMD_INTERNAL_STATIC_KGR_GET_INFO, Bytes(info_of::size_of),
                                       "describing the graphics engine");
  const auto count = [&](std::uint32_t index) {
    const std::uint32_t value = info_of::engineInfo::infoList::data[0][index].read32(info);
    if (value == 0 || value > 256) fail(ErrorKind::device_fault, "GSP gives {} for graphics property {}", value, index);
    return value;
  };
  gpu.sms_per_tpc = count(NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_SM_PER_TPC);
  gpu.warps_per_sm = count(NV2080_CTRL_GR_INFO_INDEX_MAX_WARPS_PER_SM);
  gpu.max_tpc_count =
      count(NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_GPCS) * count(NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_TPC_PER_GPC);

  namespace masks_of = NV2080_CTRL_INTERNAL_STATIC_GR_GET_FLOORSWEEPING_MASKS_PARAMS;
  const Bytes masks = subdevice.control(NV2080_CTRL_CMD_INTERNAL_STATIC_KGR_GET_FLOORSWEEPING_MASKS,
                                        Bytes(masks_of::size_of), "listing the working SMs");
  const hw::Member tpc_masks = masks_of::floorsweepingMasks::tpcMask[0];
  for (std::uint32_t gpc = 0; gpc < tpc_masks.count(); ++gpc) {
    gpu.sm_count += std::popcount(tpc_masks[gpc].read32(masks)) * gpu.sms_per_tpc;
  }
}

} // namespace

Inventory take_inventory(Gsp& gsp, const Chip& chip, std::uint64_t vram_bytes) {
  const Bytes info = static_info(gsp);
  Inventory inventory{.gpu = {.family = &chip.family}};
  find_free_vram(info, vram_bytes, inventory);

  // GSP makes a privileged client for the host's questions.
  const RmObject subdevice(gsp, GspStaticConfigInfo::hInternalClient.read32(info),
                           GspStaticConfigInfo::hInternalSubdevice.read32(info));
  inventory.graphics_runlist = graphics_runlist(subdevice);
  count_units(subdevice, inventory.gpu);
  namespace method_buffer = NV2080_CTRL_CE_GET_FAULT_METHOD_BUFFER_SIZE_PARAMS;
  inventory.method_buffer_size = method_buffer::size.read32(subdevice.control(
      NV2080_CTRL_CMD_CE_GET_FAULT_METHOD_BUFFER_SIZE, Bytes(method_buffer::size_of), "sizing the method buffers"));
  if (inventory.method_buffer_size == 0 || inventory.method_buffer_size > 16_MiB) {
    fail(ErrorKind::device_fault, "GSP asks for method buffers of {} bytes", inventory.method_buffer_size);
  }
  inventory.context_buffers = subdevice.control(
      NV2080_CTRL_CMD_INTERNAL_STATIC_KGR_GET_CONTEXT_BUFFERS_INFO,
      Bytes(NV2080_CTRL_INTERNAL_STATIC_GR_GET_CONTEXT_BUFFERS_INFO_PARAMS::size_of), "sizing the context buffers");
  return inventory;
}

} // namespace baregpu::nv
