#include "drivers/nv/status.hpp"

#include "hw/nv/gsp.hpp"
#include "hw/nv/mmu.hpp"
#include "hw/nv/rm.hpp"

#include <fmt/core.h>

namespace baregpu::nv {
namespace {

using namespace hw::nv;

struct Name {
  std::uint32_t number;
  std::string_view text;
};

#define NAMED(constant)                                                                                                \
  Name { constant, #constant }
constexpr Name statuses[] = {
    NAMED(NV_ERR_BUFFER_TOO_SMALL),
    NAMED(NV_ERR_BUSY_RETRY),
    NAMED(NV_ERR_GENERIC),
    NAMED(NV_ERR_GPU_IS_LOST),
    NAMED(NV_ERR_GPU_IN_FULLCHIP_RESET),
    NAMED(NV_ERR_INSERT_DUPLICATE_NAME),
    NAMED(NV_ERR_INSUFFICIENT_RESOURCES),
    NAMED(NV_ERR_INSUFFICIENT_PERMISSIONS),
    NAMED(NV_ERR_INSUFFICIENT_POWER),
    NAMED(NV_ERR_INVALID_ADDRESS),
    NAMED(NV_ERR_INVALID_ARGUMENT),
    NAMED(NV_ERR_INVALID_CHANNEL),
    NAMED(NV_ERR_INVALID_CLASS),
    NAMED(NV_ERR_INVALID_CLIENT),
    NAMED(NV_ERR_INVALID_COMMAND),
    NAMED(NV_ERR_INVALID_DATA),
    NAMED(NV_ERR_INVALID_DEVICE),
    NAMED(NV_ERR_INVALID_FLAGS),
    NAMED(NV_ERR_INVALID_OBJECT_HANDLE),
    NAMED(NV_ERR_INVALID_OBJECT_PARENT),
    NAMED(NV_ERR_INVALID_PARAMETER),
    NAMED(NV_ERR_INVALID_PARAM_STRUCT),
    NAMED(NV_ERR_INVALID_STATE),
    NAMED(NV_ERR_NO_MEMORY),
    NAMED(NV_ERR_NOT_READY),
    NAMED(NV_ERR_NOT_SUPPORTED),
    NAMED(NV_ERR_OBJECT_NOT_FOUND),
    NAMED(NV_ERR_OPERATING_SYSTEM),
    NAMED(NV_ERR_RC_ERROR),
    NAMED(NV_ERR_RESET_REQUIRED),
    NAMED(NV_ERR_STATE_IN_USE),
    NAMED(NV_ERR_TIMEOUT),
    NAMED(NV_VGPU_MSG_RESULT_RPC_UNKNOWN_FUNCTION),
    NAMED(NV_VGPU_MSG_RESULT_RPC_INVALID_MESSAGE_FORMAT),
};
#undef NAMED

constexpr Name xids[] = {
    {ROBUST_CHANNEL_GR_EXCEPTION, "a kernel raised an exception"},
    {ROBUST_CHANNEL_FIFO_ERROR_MMU_ERR_FLT, "MMU fault"},
    {ROBUST_CHANNEL_PBDMA_ERROR, "bad pushbuffer"},
    {ROBUST_CHANNEL_RESETCHANNEL_VERIF_ERROR, "the channel was stopped"},
    {ROBUST_CHANNEL_GR_FAULT_DURING_CTXSW, "fault during a context switch"},
    {ROBUST_CHANNEL_PREEMPTIVE_REMOVAL, "the channel was removed after another error"},
    {ROBUST_CHANNEL_GPU_ECC_DBE, "uncorrectable memory error"},
    {ROBUST_CHANNEL_GR_CLASS_ERROR, "bad compute method"},
    {ROBUST_CHANNEL_GPU_HAS_FALLEN_OFF_THE_BUS, "the card has left the bus"},
    {ROBUST_CHANNEL_CONTAINED_ERROR, "contained memory error"},
    {ROBUST_CHANNEL_UNCONTAINED_ERROR, "uncontained memory error"},
};

constexpr Name mmu_faults[] = {
    {NV_PFAULT_FAULT_TYPE_PDE, "no page table is mapped"},
    {NV_PFAULT_FAULT_TYPE_PTE, "no page is mapped"},
    {NV_PFAULT_FAULT_TYPE_VA_LIMIT_VIOLATION, "past the end of the address space"},
    {NV_PFAULT_FAULT_TYPE_PRIV_VIOLATION, "the page is privileged"},
    {NV_PFAULT_FAULT_TYPE_RO_VIOLATION, "the page is read-only"},
    {NV_PFAULT_FAULT_TYPE_REGION_VIOLATION, "the memory is protected"},
    {NV_PFAULT_FAULT_TYPE_POISONED, "the memory is poisoned"},
    {NV_PFAULT_FAULT_TYPE_ATOMIC_VIOLATION, "the page allows no atomics"},
};

std::string_view name_of(std::span<const Name> names, std::uint32_t number, std::string_view otherwise) {
  for (const Name& name : names) {
    if (name.number == number) return name.text;
  }
  return otherwise;
}

} // namespace

std::string describe_status(std::uint32_t status) {
  return fmt::format("{} ({:#x})", name_of(statuses, status, "a status of nvstatuscodes.h"), status);
}

std::string describe_xid(std::uint32_t xid) {
  const std::string_view otherwise =
      ROBUST_CHANNEL_IS_CE_ERROR(xid) != 0 ? "copy engine error" : "see NVIDIA's Xid list";
  return fmt::format("Xid {} ({})", xid, name_of(xids, xid, otherwise));
}

std::string describe_mmu_fault(std::uint32_t type) {
  return std::string(name_of(mmu_faults, type, fmt::format("fault type {}", type)));
}

} // namespace baregpu::nv
