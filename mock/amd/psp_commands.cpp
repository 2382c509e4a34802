#include "base/bits.hpp"
#include "hw/amd/psp.hpp"
#include "hw/amd/ucode.hpp"
#include "mock/amd/psp.hpp"
#include "mock/amd/smu.hpp"

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd::psp;
using namespace hw::amd::ucode;
namespace request = psp_gfx_cmd_resp::cmd;
namespace response = psp_gfx_cmd_resp::resp;

/// AMD does not publish the secure OS's reasons, so every refusal has this status.
constexpr std::uint32_t refused = TEE_ERROR_CANCEL;
constexpr std::uint32_t usual_tmr_size = 0x130'0000;

/// Whether cards are known to start their graphics block without an image that amdgpu loads.
bool is_optional(std::uint32_t type, const Generation& generation) {
  switch (type) {
  case GFX_FW_TYPE_RS64_PFP:
  case GFX_FW_TYPE_RS64_ME:
  case GFX_FW_TYPE_RS64_PFP_P0_STACK:
  case GFX_FW_TYPE_RS64_ME_P0_STACK: return !generation.needs_graphics_firmware;
  case GFX_FW_TYPE_SMU:
  case GFX_FW_TYPE_SDMA_UCODE_TH0:
  case GFX_FW_TYPE_SDMA_UCODE_TH1:
  case GFX_FW_TYPE_RS64_MEC:
  case GFX_FW_TYPE_RS64_MEC_P0_STACK:
  case GFX_FW_TYPE_IMU_I:
  case GFX_FW_TYPE_IMU_D:
  case GFX_FW_TYPE_RLC_IRAM:
  case GFX_FW_TYPE_RLC_DRAM_BOOT:
  case GFX_FW_TYPE_RLC_P:
  case GFX_FW_TYPE_RLC_V:
  case GFX_FW_TYPE_RLC_G: return false;
  default: return true;
  }
}

} // namespace

std::uint32_t Psp::run_command(MutableBytes command) {
  const std::uint32_t id = psp_gfx_cmd_resp::cmd_id.read32(command);
  switch (id) {
  case GFX_CMD_ID_LOAD_TOC: return load_toc(command);
  case GFX_CMD_ID_SETUP_TMR: return set_up_tmr(command);
  case GFX_CMD_ID_LOAD_IP_FW: return load_firmware(command);
  case GFX_CMD_ID_AUTOLOAD_RLC: return start_autoload();
  case GFX_CMD_ID_DESTROY_TMR:
    log_access("psp DESTROY_TMR");
    if (asic_.has_active_queue())
      asic_.report.violation("shutdown-order", "the TMR is destroyed while a queue is active");
    tmr_.reset();
    loaded_.clear();
    return TEE_SUCCESS;
  case GFX_CMD_ID_SRIOV_SPATIAL_PART: {
    const std::uint32_t partitions = request::cmd_spatial_part::mode.read32(command);
    log_access(fmt::format("psp SPATIAL_PART {}", partitions));
    if (!asic_.generation.is_rdna && partitions == 1) return TEE_SUCCESS;
    asic_.report.violation("psp-unknown-command", "splitting this chip into {} partitions is not modelled", partitions);
    return TEE_ERROR_NOT_SUPPORTED;
  }
  case GFX_CMD_ID_FB_FW_RESERV_ADDR:
  case GFX_CMD_ID_FB_FW_RESERV_EXT_ADDR: {
    namespace answer = response::uresp::fw_reserve_info;
    const bool is_main = id == GFX_CMD_ID_FB_FW_RESERV_ADDR;
    log_access(is_main ? "psp FB_FW_RESERV_ADDR" : "psp FB_FW_RESERV_EXT_ADDR");
    if (asic_.spec.versions.mp.major < 14) return PSP_ERR_UNKNOWN_COMMAND;
    const Range area = is_main ? asic_.board.firmware_area : Range{};
    answer::reserve_base_address_hi.write(command, high32(area.start));
    answer::reserve_base_address_lo.write(command, low32(area.start));
    answer::reserve_size.write(command, area.end - area.start);
    return TEE_SUCCESS;
  }
  default:
    asic_.report.violation("psp-unknown-command", "the secure OS has no command {:#x} in this model", id);
    return PSP_ERR_UNKNOWN_COMMAND;
  }
}

std::uint32_t Psp::refuse_while_running(std::string_view what) {
  if (asic_.smu->is_running()) {
    asic_.report.violation("reset-needed", "{} comes while an earlier boot's firmware runs: reset the chip first",
                           what);
  } else {
    // With the SMU silent, a driver cannot tell this from an interrupted boot except by trying.
    asic_.report.warning("reset-needed", "{} is refused, because an earlier boot's firmware runs", what);
  }
  return refused;
}

std::uint32_t Psp::load_toc(MutableBytes command) {
  namespace toc = request::cmd_load_toc;
  log_access("psp LOAD_TOC");
  const std::vector<ByteView> images = catalog_.boot_images(PSP_FW_TYPE_PSP_TOC);
  if (!images.empty() && toc::toc_size.read(command) != images[0].size()) {
    asic_.report.violation("psp-wrong-size", "the TOC has {} bytes, not {}", images[0].size(),
                           toc::toc_size.read(command));
    return refused;
  }
  if (!matches(join32(toc::toc_phy_addr_hi.read32(command), toc::toc_phy_addr_lo.read32(command)), images, "TOC")) {
    return refused;
  }
  asked_tmr_size_ = low32(asic_.card.options().fault_number("tmr-size", 64_MiB).value_or(usual_tmr_size));
  response::tmr_size.write(command, *asked_tmr_size_);
  return TEE_SUCCESS;
}

std::uint32_t Psp::set_up_tmr(ByteView command) {
  namespace tmr = request::cmd_setup_tmr;
  log_access("psp SETUP_TMR");
  if (is_locked_) return refuse_while_running("SETUP_TMR");
  const std::uint64_t address = join32(tmr::buf_phy_addr_hi.read32(command), tmr::buf_phy_addr_lo.read32(command));
  const std::uint64_t offset = join32(tmr::system_phy_addr_hi.read32(command), tmr::system_phy_addr_lo.read32(command));
  const std::uint64_t size = tmr::buf_size.read(command);
  if (asic_.generation.has_boot_time_tmr && size == 0) {
    tmr_ = Range{};
    return TEE_SUCCESS;
  }
  const auto refuse = [&](std::string_view rule, std::string_view why) {
    asic_.report.violation(rule, "a TMR of {:#x} bytes at {:#x} {}", size, address, why);
    return refused;
  };
  if (asic_.generation.has_boot_time_tmr) return refuse("psp-tmr", "is given, but the on-board boot has set one up");
  if (!asked_tmr_size_) return refuse("psp-order", "is set up before the TOC is loaded");
  // Where the SMU decides when the fabric sleeps, as psp_check_pmfw_centralized_cstate_management lists.
  const bool needs_smu = asic_.spec.versions.mp != IpVersion{13, 0, 10};
  if (needs_smu && !has_loaded(GFX_FW_TYPE_SMU))
    return refuse("psp-order", "is set up before the SMU's firmware is loaded");
  if (size == 0 || size < *asked_tmr_size_) return refuse("psp-tmr", "is smaller than the PSP asked for");
  if (address % PSP_TMR_ALIGNMENT != 0) return refuse("psp-tmr", "is not aligned to 1 MiB");
  if (!fits_within(address - vram_base, size, asic_.board.firmware_area.start)) {
    return refuse("psp-tmr", "does not lie in free VRAM");
  }
  if (tmr::bitfield::virt_phy_addr.read(command) != 0 && offset != address - vram_base) {
    return refuse("psp-tmr", "has a physical address that is another place");
  }
  tmr_ = Range{address - vram_base, address - vram_base + size};
  tmr_owner_ = asic_.board.owner;
  return TEE_SUCCESS;
}

std::uint32_t Psp::load_firmware(ByteView command) {
  namespace load = request::cmd_load_ip_fw;
  const std::uint32_t type = load::fw_type.read32(command);
  const std::uint64_t size = load::fw_size.read(command);
  const std::string name = firmware_type_name(type);
  log_access(fmt::format("psp LOAD_IP_FW {}", name));
  if (is_locked_ && type != GFX_FW_TYPE_REG_LIST) return refuse_while_running(name);
  const bool has_tmr = tmr_ || (asic_.generation.has_boot_time_tmr && asic_.generation.is_rdna);
  if (!has_tmr && type != GFX_FW_TYPE_SMU) {
    asic_.report.violation("psp-order", "{} is loaded before the TMR is set up", name);
    return refused;
  }

  std::vector<ByteView> images;
  if (type == GFX_FW_TYPE_REG_LIST) images = catalog_.boot_images(PSP_FW_TYPE_PSP_RL);
  if (const ByteView image = catalog_.image(type); !image.empty()) images.push_back(image);
  if (const std::size_t usual = images.empty() ? 0 : images[0].size(); usual != 0) {
    std::erase_if(images, [&](ByteView image) { return image.size() != size; });
    if (images.empty()) {
      asic_.report.violation("psp-wrong-size", "{} has {} bytes, not {}", name, usual, size);
      return refused;
    }
  }
  if (!matches(join32(load::fw_phy_addr_hi.read32(command), load::fw_phy_addr_lo.read32(command)), images, name)) {
    return refused;
  }
  loaded_.insert(type);
  if (type == GFX_FW_TYPE_SMU) asic_.smu->start();
  // amdgpu_psp.c knows of firmware that succeeds with a status other than 0. tinygrad shows for which images it is 0.
  const bool is_odd =
      asic_.generation.is_rdna && is_optional(type, asic_.generation) && asic_.card.options().has_fault("psp-status");
  return is_odd ? TEE_ERROR_NOT_SUPPORTED : TEE_SUCCESS;
}

std::uint32_t Psp::start_autoload() {
  log_access("psp AUTOLOAD_RLC");
  if (!asic_.generation.is_rdna) {
    asic_.report.violation("psp-unknown-command", "this chip has no RLC autoload");
    return PSP_ERR_UNKNOWN_COMMAND;
  }
  if (is_locked_) return refuse_while_running("AUTOLOAD_RLC");
  if (!asked_tmr_size_) {
    asic_.report.violation("psp-order", "the RLC's autoload starts with no TOC loaded");
    return refused;
  }
  std::string skipped;
  for (const auto& [type, image] : catalog_.images()) {
    if (has_loaded(type)) continue;
    if (!is_optional(type, asic_.generation)) {
      asic_.report.violation("firmware-missing", "the RLC's autoload starts without {}", firmware_type_name(type));
      return refused;
    }
    skipped += " " + firmware_type_name(type);
  }
  if (!skipped.empty()) asic_.report.warning("firmware-skipped", "amdgpu also loads{}", skipped);
  is_locked_ = true;
  timer_.after(200us, 1ms, [this] { has_autoloaded_ = true; });
  return TEE_SUCCESS;
}

} // namespace baregpu::mock::amd
