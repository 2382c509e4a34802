#include "runtime/trace_decoder.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "fw/amd_discovery.hpp"
#include "hw/amd/discovery.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/registers.hpp"
#include "runtime/drivers.hpp"

#include <linux/pci_regs.h>

namespace baregpu::runtime {
namespace {

using namespace hw::nv;
using bus::TraceKind;

struct Named {
  std::string_view name;
  std::uint64_t offset;
};
#define NAMED(constant)                                                                                                \
  Named { #constant, constant }

constexpr Named config_registers[] = {
    NAMED(PCI_VENDOR_ID),       NAMED(PCI_DEVICE_ID),      NAMED(PCI_COMMAND),        NAMED(PCI_STATUS),
    NAMED(PCI_CLASS_REVISION),  NAMED(PCI_BASE_ADDRESS_0), NAMED(PCI_BASE_ADDRESS_1), NAMED(PCI_BASE_ADDRESS_2),
    NAMED(PCI_BASE_ADDRESS_3),  NAMED(PCI_BASE_ADDRESS_4), NAMED(PCI_BASE_ADDRESS_5), NAMED(PCI_SUBSYSTEM_VENDOR_ID),
    NAMED(PCI_CAPABILITY_LIST),
};

constexpr Named nvidia_registers[] = {
    NAMED(NV_PMC_BOOT_0),
    NAMED(NV_PMC_BOOT_42),
    NAMED(NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_PRIV_LEVEL_MASK),
    NAMED(NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_0_GFW_BOOT),
    NAMED(NV_PGC6_BSI_SECURE_SCRATCH_14),
    NAMED(NV_PGC6_BSI_VPR_SECURE_SCRATCH_15),
    NAMED(NV_USABLE_FB_SIZE_IN_MB),
    NAMED(NV_PFB_PRI_MMU_WPR2_ADDR_LO),
    NAMED(NV_PFB_PRI_MMU_WPR2_ADDR_HI),
    NAMED(NV_PFB_NISO_FLUSH_SYSMEM_ADDR),
    NAMED(NV_PFB_NISO_FLUSH_SYSMEM_ADDR_HI),
    NAMED(NV_PFB_FBHUB_PCIE_FLUSH_SYSMEM_ADDR_LO),
    NAMED(NV_PFB_FBHUB_PCIE_FLUSH_SYSMEM_ADDR_HI),
    NAMED(NV_PFB_FBHUB0_PCIE_FLUSH_SYSMEM_ADDR_LO),
    NAMED(NV_PFB_FBHUB0_PCIE_FLUSH_SYSMEM_ADDR_HI),
    NAMED(NV_PBUS_BAR1_BLOCK),
    NAMED(NV_PBUS_BIND_STATUS),
    NAMED(NV_PDISP_VGA_WORKSPACE_BASE),
    NAMED(NV_FUSE_OPT_SECURE_GSP_DEBUG_DIS),
    NAMED(NV_FUSE_OPT_FPF_SEC2_UCODE1_VERSION),
    NAMED(NV_FUSE_OPT_FPF_GSP_UCODE1_VERSION),
    NAMED(NV_FUSE_STATUS_OPT_DISPLAY),
    NAMED(NV_PROM_DATA(0)),
    NAMED(NV_PFSP_EMEMC(0)),
    NAMED(NV_PFSP_EMEMD(0)),
    NAMED(NV_PFSP_MSGQ_HEAD(0)),
    NAMED(NV_PFSP_MSGQ_TAIL(0)),
    NAMED(NV_PFSP_QUEUE_HEAD(0)),
    NAMED(NV_PFSP_QUEUE_TAIL(0)),
    NAMED(NV_PGSP_FALCON_ENGINE),
    NAMED(NV_PGSP_QUEUE_HEAD(0)),
    NAMED(NV_PSEC_FALCON_ENGINE),
    NAMED(gh100::NV_THERM_I2CS_SCRATCH),
    NAMED(gb202::NV_THERM_I2CS_SCRATCH),
};

constexpr Named function_registers[] = {
    NAMED(NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_PDB),
    NAMED(NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_UPPER_PDB),
    NAMED(NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE),
    NAMED(NV_VIRTUAL_FUNCTION_PRIV_BAR1_BLOCK),
    NAMED(NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_LOW_ADDR),
    NAMED(NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_HIGH_ADDR),
    NAMED(NV_VIRTUAL_FUNCTION_TIME_0),
    NAMED(NV_VIRTUAL_FUNCTION_TIME_1),
    NAMED(NV_VIRTUAL_FUNCTION_DOORBELL),
};

constexpr Named falcon_registers[] = {
    NAMED(NV_PFALCON_FALCON_IRQSCLR),      NAMED(NV_PFALCON_FALCON_IRQSTAT),     NAMED(NV_PFALCON_FALCON_MAILBOX0),
    NAMED(NV_PFALCON_FALCON_MAILBOX1),     NAMED(NV_PFALCON_FALCON_DMACTL),      NAMED(NV_PFALCON_FALCON_DMATRFBASE),
    NAMED(NV_PFALCON_FALCON_DMATRFBASE1),  NAMED(NV_PFALCON_FALCON_DMATRFMOFFS), NAMED(NV_PFALCON_FALCON_DMATRFCMD),
    NAMED(NV_PFALCON_FALCON_DMATRFFBOFFS), NAMED(NV_PFALCON_FALCON_HWCFG),       NAMED(NV_PFALCON_FALCON_HWCFG2),
    NAMED(NV_PFALCON_FALCON_OS),           NAMED(NV_PFALCON_FALCON_RM),          NAMED(NV_PFALCON_FALCON_CPUCTL),
    NAMED(NV_PFALCON_FALCON_CPUCTL_ALIAS), NAMED(NV_PFALCON_FALCON_BOOTVEC),
};

constexpr Named falcon_memory_registers[] = {NAMED(NV_PFALCON_FBIF_TRANSCFG(0)), NAMED(NV_PFALCON_FBIF_CTL)};

constexpr Named falcon2_registers[] = {
    NAMED(NV_PFALCON2_FALCON_MOD_SEL),
    NAMED(NV_PFALCON2_FALCON_BROM_CURR_UCODE_ID),
    NAMED(NV_PFALCON2_FALCON_BROM_ENGIDMASK),
    NAMED(NV_PFALCON2_FALCON_BROM_PARAADDR(0)),
    NAMED(NV_PRISCV_RISCV_CPUCTL),
    NAMED(NV_PRISCV_RISCV_BCR_CTRL),
};

#undef NAMED

constexpr unsigned amd_register_bar = 5;
/// A discovery table's header has its size as 16 bits here.
constexpr std::uint64_t table_size_offset = 10;

} // namespace

void TraceDecoder::name_nvidia_registers() {
  const auto add = [&](std::span<const Named> list, std::string_view unit, std::uint64_t base) {
    for (const Named& each : list) registers_[base + each.offset] = {fmt::format("{}{}", unit, each.name)};
  };
  add(nvidia_registers, "", 0);
  add(function_registers, "", NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE);
  add(falcon_registers, "gsp.", NV_PGSP_BASE);
  add(falcon_registers, "sec2.", NV_PSEC_BASE);
  add(falcon_memory_registers, "gsp.", NV_PGSP_FBIF_BASE);
  add(falcon_memory_registers, "sec2.", NV_PSEC_FBIF_BASE);
  add(falcon2_registers, "gsp.", NV_FALCON2_GSP_BASE);
  add(falcon2_registers, "sec2.", NV_FALCON2_SEC_BASE);
}

void TraceDecoder::use_amd_discovery(ByteView table) {
  const fw::Discovery discovery = fw::parse_amd_discovery(table);
  register_bar_ = amd_register_bar;
  registers_.clear();
  for (const hw::amd::Block block : hw::amd::all_blocks) {
    const auto instances = discovery.instances(hardware_id(block));
    for (const fw::IpBlock& instance : instances) {
      if (!hw::amd::RegisterTable::exists(block, instance.version)) continue;
      const hw::amd::RegisterTable known(block, instance.version);
      const std::string unit =
          fmt::format("{}{}", to_string(block), instances.size() > 1 ? fmt::format("[{}]", instance.instance) : "");
      for (const hw::amd::Register* each : known.registers()) {
        const hw::amd::Location location = known.location(*each);
        if (location.base_index >= instance.bases.size()) continue;
        Register named{fmt::format("{}.{}", unit, each->name)};
        for (const hw::amd::Field* field : known.fields(*each))
          named.fields.emplace_back(field->name, known.bits(*field));
        registers_.emplace((std::uint64_t{instance.bases[location.base_index]} + location.offset) * 4,
                           std::move(named));
      }
    }
  }
}

void TraceDecoder::observe(const bus::TraceRecord& record) {
  const bool reads_id = record.kind == TraceKind::config_read && record.offset == PCI_VENDOR_ID;
  if (vendor_ == 0 && (reads_id || record.kind == TraceKind::open)) {
    vendor_ = (reads_id ? record.value : record.size) & 0xffff;
    if (vendor_ == nvidia_vendor) name_nvidia_registers();
  }
  if (record.kind == TraceKind::bar_read && registers_.empty() && record.size >= 4 && record.size <= 1_MiB) {
    try {
      look_for_discovery(record);
    } catch (const Error& error) {
      log(LogLevel::debug, "not a discovery table: {}", error.what());
      table_.clear();
    }
  }
}

/// Drivers read it from the VRAM BAR, in any pieces, or a word at a time from one data register.
void TraceDecoder::look_for_discovery(const bus::TraceRecord& record) {
  Bytes bytes(record.size);
  transferred_bytes(record, bytes);
  if (load<std::uint32_t>(bytes) == hw::amd::BINARY_SIGNATURE) {
    table_.clear();
    table_bar_ = record.target;
    table_offset_ = record.offset;
  } else if (table_.empty() || record.target != table_bar_ ||
             (record.offset != table_offset_ && record.offset != table_next_offset_)) {
    return;
  }
  append(table_, bytes);
  table_next_offset_ = record.offset + record.size;
  if (table_.size() >= table_size_offset + 2 && table_.size() >= load<std::uint16_t>(table_, table_size_offset)) {
    use_amd_discovery(std::exchange(table_, {}));
  }
}

std::string TraceDecoder::decode(const bus::TraceRecord& record) const {
  if (record.kind == TraceKind::config_read || record.kind == TraceKind::config_write) {
    for (const Named& each : config_registers) {
      if (each.offset == record.offset) return std::string(each.name);
    }
  }
  const bool is_on_bar = record.kind == TraceKind::bar_read || record.kind == TraceKind::bar_write;
  const auto found = registers_.find(record.offset);
  if (!is_on_bar || record.target != register_bar_ || found == registers_.end()) return "";
  std::string text = found->second.name;
  if (record.size != 4) return text;
  for (const auto& [name, bits] : found->second.fields) {
    const std::uint64_t value = bits.get(low32(record.value));
    if (value != 0 && bits.width != 32)
      text += value < 10 ? fmt::format(" {}={}", name, value) : fmt::format(" {}={:#x}", name, value);
  }
  return text;
}

} // namespace baregpu::runtime
