// A mock that passes a driver with steps missing proves nothing. Here a wrapper around the bus removes one step at a
// time from the real driver's work, and the mock has to name the omission.
#include "drivers/bus/forwarding_function.hpp"
#include "hw/amd/psp.hpp"
#include "hw/amd/smu.hpp"
#include "tests/mock_amd/bench.hpp"

#include <linux/pci_regs.h>

#include <array>

using namespace baregpu;
using namespace baregpu::test;
using namespace baregpu::hw::amd::psp;
using namespace baregpu::hw::amd::smu::v13_0_0;

namespace {

enum class Kind {
  register_write,
  hdp_flush,
  bootloader,
  psp_command,
  firmware,
  smu_message,
  bus_master_on,
  bus_master_off
};

struct Omission {
  std::string_view step;
  std::string_view violation;
  Kind kind = Kind::register_write;
  /// The command, type or message to drop.
  std::uint32_t number = 0;
  std::string_view chip = "gfx1100";
  bool only_after_boot = false;
};

Omission write_of(std::string_view name, std::string_view violation, std::string_view chip = "gfx1100") {
  return {.step = name, .violation = violation, .chip = chip};
}

class Dropper final : public bus::ForwardingFunction, bus::WindowHandler {
public:
  Dropper(runtime::Target& target, const Omission& omission, const bool& has_booted, unsigned& dropped)
      : ForwardingFunction(target.open_function()), omission_(omission), has_booted_(has_booted), dropped_(dropped),
        names_(register_names(omission.chip.substr(0, omission.chip.find(',')))) {}

  bus::Window map_bar(unsigned index) override {
    if (index != 5) return ForwardingFunction::map_bar(index);
    registers_ = ForwardingFunction::map_bar(index);
    return bus::Window::through(*this, registers_.size());
  }

  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) override {
    const std::uint32_t changed = offset == PCI_COMMAND ? (read_config(offset, 2) ^ value) & PCI_COMMAND_MASTER : 0;
    if (changed != 0 && drops((value & changed) != 0 ? Kind::bus_master_on : Kind::bus_master_off)) value ^= changed;
    ForwardingFunction::write_config(offset, size, value);
  }

private:
  bool drops(Kind kind, std::uint32_t number = 0) {
    const bool is_dropped =
        kind == omission_.kind && number == omission_.number && (has_booted_ || !omission_.only_after_boot);
    dropped_ += is_dropped ? 1 : 0;
    return is_dropped;
  }

  void read(std::uint64_t offset, MutableBytes out) override { registers_.read(offset, out); }

  void write(std::uint64_t offset, ByteView data) override {
    auto value = load<std::uint32_t>(data);
    std::string_view name = names_.name_at(low32(offset / 4));
    if (name.ends_with("RSMU_INDEX") || name.ends_with("PCIE_INDEX2")) indirect_ = value / 4;
    if (name.ends_with("RSMU_DATA") || name.ends_with("PCIE_DATA2")) name = names_.name_at(indirect_);
    if (name == omission_.step && drops(Kind::register_write)) return;
    if (offset == value_of("BIF_BX0_REMAP_HDP_MEM_FLUSH_CNTL") && drops(Kind::hdp_flush)) return;
    if (name.ends_with("SMN_C2PMSG_35") && drops(Kind::bootloader, value)) return;
    if (name == "MP1_SMN_C2PMSG_66" && drops(Kind::smu_message, value)) value = PPSMC_MSG_TestMessage;
    if (name.ends_with("SMN_C2PMSG_69")) ring_ = value;
    if (name.ends_with("SMN_C2PMSG_67")) return submit_to_psp(offset, value);
    registers_.write32(offset, value);
  }

  std::uint32_t value_of(std::string_view name) const { return registers_.read32(4 * names_.address(name)); }

  /// Swaps a command for a harmless query, and tells the driver that it succeeded.
  void submit_to_psp(std::uint64_t offset, std::uint32_t write_pointer) {
    namespace layout = psp_gfx_cmd_resp;
    const bus::Window vram = ForwardingFunction::map_bar(0);
    const std::uint32_t command = vram.read32(ring_ + (4 * registers_.read32(offset)));
    const std::uint32_t id = vram.read32(command + layout::cmd_id.offset);
    const std::uint32_t type = vram.read32(command + layout::cmd::cmd_load_ip_fw::fw_type.offset);
    const bool is_dropped = id == GFX_CMD_ID_LOAD_IP_FW ? drops(Kind::firmware, type) : drops(Kind::psp_command, id);
    if (is_dropped) vram.write32(command + layout::cmd_id.offset, GFX_CMD_ID_FB_FW_RESERV_ADDR);
    registers_.write32(offset, write_pointer);
    if (!is_dropped) return;
    clock().sleep(10ms);
    vram.write32(command + layout::resp::status.offset, 0);
    vram.write32(command + layout::resp::tmr_size.offset, 20_MiB);
    registers_.write32(value_of("BIF_BX0_REMAP_HDP_MEM_FLUSH_CNTL"), 0);
  }

  const Omission& omission_;
  const bool& has_booted_;
  unsigned& dropped_;
  const RegisterNames& names_;
  bus::Window registers_;
  std::uint32_t indirect_ = 0;
  /// The lower half of its address, which is its offset in VRAM.
  std::uint32_t ring_ = 0;
};

/// Gives addresses that have been used to other memory: the last buffer fits only once the others have left the cache.
void reuse_addresses(const Device& device) {
  const auto use = [&](std::uint64_t size) {
    Buffer buffer = device.allocate(size);
    for (std::uint64_t offset = 0; offset < size; offset += size / 8) buffer.write(object_bytes(offset), offset);
    device.synchronize();
    return buffer;
  };
  const std::uint64_t quarter = align_down(device.info().memory_bytes / 4, 1_GiB);
  {
    const Buffer first = use(quarter);
    const Buffer second = use(2 * quarter);
  }
  use(3 * quarter);
}

struct Outcome {
  unsigned dropped = 0;
  bool is_right = false;
  mock::Report report;
};

Outcome run_without(const Omission& omission) {
  const auto target = runtime::Target::find("mock:" + std::string(omission.chip));
  Outcome outcome;
  bool has_booted = false;
  try {
    const Device device = target->boot(std::make_unique<Dropper>(*target, omission, has_booted, outcome.dropped));
    has_booted = true;
    outcome.is_right = computes_rightly(device);
    reuse_addresses(device);
    device.close();
  } catch (const Error&) {
    outcome.is_right = false;
  }
  outcome.report = *target->report();
  return outcome;
}

const Omission omissions[] = {
    {"bus mastering", "bus-master-off", Kind::bus_master_on},
    {"clearing bus mastering before a reset", "reset-with-bus-master", Kind::bus_master_off, 0,
     "gfx1100,start=psp-only"},
    {"HDP flushes", "hdp-not-flushed", Kind::hdp_flush},
    {"HDP flushes after the boot", "hdp-not-flushed", Kind::hdp_flush, 0, "gfx1100", true},
    {.step = "GCVM_INVALIDATE_ENG17_REQ", .violation = "stale-tlb", .only_after_boot = true},
    {"the key database", "psp-order", Kind::bootloader, PSP_BL__LOAD_KEY_DATABASE},
    {"the SPL table", "psp-order", Kind::bootloader, PSP_BL__LOAD_TOS_SPL_TABLE},
    {"the system driver", "psp-order", Kind::bootloader, PSP_BL__LOAD_SYSDRV},
    {"the secure OS", "psp-not-running", Kind::bootloader, PSP_BL__LOAD_SOSDRV},
    {"the TOC", "psp-order", Kind::psp_command, GFX_CMD_ID_LOAD_TOC},
    {"the TMR", "psp-order", Kind::psp_command, GFX_CMD_ID_SETUP_TMR},
    {"the RLC's autoload", "autoload-not-started", Kind::psp_command, GFX_CMD_ID_AUTOLOAD_RLC},
    {"SMU firmware", "psp-order", Kind::firmware, GFX_FW_TYPE_SMU},
    {"SDMA firmware", "firmware-missing", Kind::firmware, GFX_FW_TYPE_SDMA_UCODE_TH1},
    {"MEC firmware", "firmware-missing", Kind::firmware, GFX_FW_TYPE_RS64_MEC},
    {"the MEC's stack", "firmware-missing", Kind::firmware, GFX_FW_TYPE_RS64_MEC_P0_STACK},
    {"IMU firmware", "firmware-missing", Kind::firmware, GFX_FW_TYPE_IMU_D},
    {"RLC firmware", "firmware-missing", Kind::firmware, GFX_FW_TYPE_RLC_G},
    {"the SMU's features", "smu-refused", Kind::smu_message, PPSMC_MSG_EnableAllSmuFeatures},
    write_of("MP1_SMN_C2PMSG_90", "smu-stale-response"),
    write_of("MP0_SMN_C2PMSG_71", "psp-ring"),
    write_of("MMMC_VM_MX_L1_TLB_CNTL", "vm-disabled"),
    write_of("MMMC_VM_SYSTEM_APERTURE_HIGH_ADDR", "vm-fault"),
    write_of("GCMC_VM_MX_L1_TLB_CNTL", "vm-disabled"),
    write_of("GCVM_CONTEXT0_CNTL", "vm-disabled"),
    write_of("GCVM_CONTEXT0_PAGE_TABLE_BASE_ADDR_LO32", "vm-fault"),
    write_of("IH_RB_CNTL", "interrupt-ring-off"),
    write_of("RCC_DEV0_EPF0_RCC_DOORBELL_APER_EN", "doorbell-aperture-off"),
    write_of("S2A_DOORBELL_ENTRY_0_CTRL", "doorbell-not-routed"),
    write_of("S2A_DOORBELL_ENTRY_2_CTRL", "doorbell-not-routed"),
    write_of("CP_MEC_DOORBELL_RANGE_UPPER", "doorbell-not-routed"),
    write_of("CP_MEC_RS64_PRGRM_CNTR_START", "mec-not-running"),
    write_of("CP_MEC_RS64_CNTL", "mec-not-running"),
    write_of("CP_HQD_PQ_DOORBELL_CONTROL", "doorbell-unclaimed"),
    write_of("CP_MQD_BASE_ADDR", "bad-queue"),
    write_of("SH_MEM_CONFIG", "sh-mem-config"),
    write_of("SDMA0_F32_CNTL", "sdma-halted"),
    {"PFP firmware", "firmware-missing", Kind::firmware, GFX_FW_TYPE_RS64_PFP, "gfx1201"},
    write_of("SDMA0_MCU_CNTL", "sdma-halted", "gfx1201"),
    {"the MEC's jump table", "firmware-missing", Kind::firmware, GFX_FW_TYPE_CP_MEC_ME1, "gfx942"},
    write_of("CP_MEC_CNTL", "mec-not-running", "gfx942"),
    write_of("SDMA_CNTL", "vm-disabled", "gfx942"),

    write_of("XCC_DOORBELL_FENCE", "doorbell-not-routed", "gfx950,fault=harvested"),
};

} // namespace

TEST_CASE("with nothing dropped, the wrapper draws no violation") {
  for (const std::string_view chip : {"gfx1100", "gfx1201", "gfx942"}) {
    const Outcome outcome = run_without(write_of("nothing", "", chip));
    CHECK(outcome.is_right);
    CHECK(outcome.report.describe_violations() == "");
  }
}

TEST_CASE("each step that is dropped draws its violation") {
  for (const Omission& omission : omissions) {
    const Outcome outcome = run_without(omission);
    INFO(omission.chip, " without ", omission.step, ": ", outcome.report.describe_violations());
    CHECK(outcome.dropped > 0);
    CHECK(outcome.report.has_violation(omission.violation));
  }
}
