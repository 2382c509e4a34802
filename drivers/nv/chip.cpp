#include "drivers/nv/chip.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"

#include <algorithm>

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr Duration board_firmware_timeout = 5s;

constexpr AddressRegisters ampere_flush{NV_PFB_NISO_FLUSH_SYSMEM_ADDR, NV_PFB_NISO_FLUSH_SYSMEM_ADDR_HI,
                                        NV_PFB_NISO_FLUSH_SYSMEM_ADDR_SHIFT};
constexpr Bar1Binding ampere_bar1{NV_PBUS_BAR1_BLOCK, NV_PBUS_BIND_STATUS};
constexpr std::uint32_t hopper_bar1_block =
    NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE + NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_LOW_ADDR;
constexpr Bar1Binding hopper_bar1{hopper_bar1_block, hopper_bar1_block,
                                  NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE +
                                      NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_HIGH_ADDR};

// The heap sizes and the PMU's reserve are those of kgspGetNonWprHeapSize and kpmuReservedMemorySizeGet.
constexpr BootTraits all_traits[] = {
    {.architecture = NV_PMC_BOOT_42_ARCHITECTURE_GA100,
     .firmware_folder = "ga102",
     .signature_family = "ga10x",
     .boot_path = fw::GspBootPath::falcon,
     .mmu_version = 2,
     .config_mirror = NV_PCFG_BASE,
     .sysmem_flush = ampere_flush,
     .bar1 = ampere_bar1,
     .base_heap_bytes = GSP_FW_HEAP_PARAM_BASE_RM_SIZE_TU10X,
     .unprotected_heap_bytes = 1_MiB},
    {.architecture = NV_PMC_BOOT_42_ARCHITECTURE_AD100,
     .firmware_folder = "ad102",
     .signature_family = "ad10x",
     .boot_path = fw::GspBootPath::falcon_with_scrubber,
     .mmu_version = 2,
     .config_mirror = NV_PCFG_BASE,
     .sysmem_flush = ampere_flush,
     .bar1 = ampere_bar1,
     .base_heap_bytes = GSP_FW_HEAP_PARAM_BASE_RM_SIZE_TU10X,
     .unprotected_heap_bytes = 1_MiB},
    {.architecture = NV_PMC_BOOT_42_ARCHITECTURE_GH100,
     .firmware_folder = "gh100",
     .signature_family = "gh100",
     .boot_path = fw::GspBootPath::fsp,
     .mmu_version = 3,
     .config_mirror = NV_EP_PCFGM_BASE,
     .sysmem_flush = {NV_PFB_FBHUB_PCIE_FLUSH_SYSMEM_ADDR_LO, NV_PFB_FBHUB_PCIE_FLUSH_SYSMEM_ADDR_HI, 0},
     .bar1 = hopper_bar1,
     .base_heap_bytes = GSP_FW_HEAP_PARAM_BASE_RM_SIZE_GH100,
     .unprotected_heap_bytes = 2_MiB,
     .fsp = {.boot_status = gh100::NV_THERM_I2CS_SCRATCH_FSP_BOOT_COMPLETE, .message_version = 1}},
    {.architecture = NV_PMC_BOOT_42_ARCHITECTURE_GB200,
     .firmware_folder = "gb202",
     .signature_family = "gb20x",
     .boot_path = fw::GspBootPath::fsp,
     .mmu_version = 3,
     .config_mirror = NV_EP_PCFGM_BASE,
     .sysmem_flush = {NV_PFB_FBHUB0_PCIE_FLUSH_SYSMEM_ADDR_LO, NV_PFB_FBHUB0_PCIE_FLUSH_SYSMEM_ADDR_HI, 0},
     .bar1 = hopper_bar1,
     .doorbell_bits = gb202::NV_VIRTUAL_FUNCTION_DOORBELL_RUNLIST_DOORBELL.make(1),
     .base_heap_bytes = GSP_FW_HEAP_PARAM_BASE_RM_SIZE_GH100,
     .unprotected_heap_bytes = 0x220000,
     .fsp = {.boot_status = gb202::NV_THERM_I2CS_SCRATCH_FSP_BOOT_COMPLETE,
             .message_version = 2,
             .pmu_reserved_bytes = 0x1820000}},
};

void wait_for_boot_status(const Card& card, const Chip& chip) {
  constexpr std::string_view what = "the card's on-board boot to finish";
  if (chip.traits.boot_path == fw::GspBootPath::fsp) {
    card.wait_for(chip.traits.fsp.boot_status, gh100::NV_THERM_I2CS_SCRATCH_FSP_BOOT_COMPLETE_STATUS,
                  gh100::NV_THERM_I2CS_SCRATCH_FSP_BOOT_COMPLETE_STATUS_SUCCESS, board_firmware_timeout, what);
    return;
  }
  // The progress register cannot be read until the firmware lowers its protection.
  card.wait_for(NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_PRIV_LEVEL_MASK,
                NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_PRIV_LEVEL_MASK_READ_PROTECTION_LEVEL0, 1, board_firmware_timeout,
                what);
  card.wait_for(NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_0_GFW_BOOT, NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_0_GFW_BOOT_PROGRESS,
                NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_0_GFW_BOOT_PROGRESS_COMPLETED, board_firmware_timeout, what);
}

} // namespace

Chip identify(const Card& card) {
  const std::uint32_t identity = card.read_valid(NV_PMC_BOOT_42, "the chip's identity");
  const std::uint32_t architecture = NV_PMC_BOOT_42_ARCHITECTURE.get(identity);
  const std::uint32_t implementation = NV_PMC_BOOT_42_IMPLEMENTATION.get(identity);
  const Family& family = family_of(architecture, implementation);
  const BootTraits& traits = *std::ranges::find(all_traits, architecture, &BootTraits::architecture);
  return {family.chip_name(implementation), family, traits};
}

void wait_for_board_firmware(const Card& card, const Chip& chip) {
  try {
    wait_for_boot_status(card, chip);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::timeout) throw;
    const std::uint32_t size = card.read(NV_USABLE_FB_SIZE_IN_MB);
    if (!Card::is_poison(size)) throw;
    fail(ErrorKind::timeout, "{}, and the size of VRAM reads as the poison value {:#x}", error.what(), size);
  }
}

bool is_wpr2_up(const Card& card) {
  return NV_PFB_PRI_MMU_WPR2_ADDR_HI_VAL.get(card.read_valid(NV_PFB_PRI_MMU_WPR2_ADDR_HI, "the end of WPR2")) != 0;
}

std::string_view reset_card(const Card& card, const Chip& chip) {
  constexpr std::pair<bus::ResetMethod, std::string_view> methods[] = {
      {bus::ResetMethod::function_level, "function-level reset"}, {bus::ResetMethod::secondary_bus, "bus reset"}};
  card.set_bus_master(false);
  std::vector<std::string> failures;
  for (const auto& [method, name] : methods) {
    try {
      if (!card.function().reset(method)) {
        failures.push_back(fmt::format("the host offers no {}", name));
        continue;
      }
      card.enable_memory();
      wait_for_board_firmware(card, chip);
      if (!is_wpr2_up(card)) return name;
      failures.push_back(fmt::format("a {} left WPR2 up", name));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::timeout) throw;
      failures.push_back(fmt::format("after a {}, {}", name, error.what()));
    }
  }
  card.check_link();
  fail(ErrorKind::device_fault, "the card cannot be reset, and needs a power cycle: {}", join(failures, "; "));
}

std::uint64_t vram_size(const Card& card) {
  const std::uint64_t size = card.read_valid(NV_USABLE_FB_SIZE_IN_MB, "the size of VRAM") * 1_MiB;
  if (size < 512_MiB || size > 1024_GiB)
    fail(ErrorKind::device_fault, "the card reports {} of VRAM", format_size(size));
  return size;
}

fw::Vbios read_vbios(const Card& card) {
  constexpr std::uint64_t rom_size = 1_MiB;
  const auto read = [&](std::uint64_t offset, MutableBytes out) { card.read_block(NV_PROM_DATA(low32(offset)), out); };
  return fw::parse_vbios(rom_size, read);
}

} // namespace baregpu::nv
