#include "drivers/am/firmware.hpp"

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "fw/amd_firmware.hpp"
#include "hw/amd/psp.hpp"

#include <algorithm>

namespace baregpu::am {
namespace {

using namespace hw::amd::psp;
using fw::AmdFirmware;
using fw::AmdFormat;
using fw::AmdPart;

FirmwareImage image_of(const AmdFirmware& file, AmdPart part, std::uint32_t code, std::uint32_t id = 0) {
  const ByteView bytes = file.part(part, id);
  if (bytes.size() > largest_firmware_image) {
    fail(ErrorKind::firmware, "{}: its {} has {} bytes, and the PSP takes at most {}", file.name(), to_string(part),
         bytes.size(), largest_firmware_image);
  }
  return {code, fmt::format("{} ({})", file.name(), to_string(part)), copy_bytes(bytes)};
}

std::optional<FirmwareImage> optional_image_of(const AmdFirmware& file, AmdPart part, std::uint32_t code) {
  if (file.optional_part(part).empty()) return std::nullopt;
  return image_of(file, part, code);
}

/// Gathers the images in the order of amdgpu's AMDGPU_UCODE_ID, which is the order that it loads them in.
class Collector {
public:
  Collector(const fw::Source& source, const Card& card) : source_(source), card_(card) {}

  Firmware collect() {
    read_secure_os();
    switch (card_.chip().generation) {
    case Generation::cdna3: read_cdna3(); break;
    case Generation::rdna3: read_rdna("_mes_2", "_mes1"); break;
    case Generation::rdna4: read_rdna("_uni_mes", "_uni_mes"); break;
    }
    mark_inessential();
    return std::move(firmware_);
  }

private:
  static std::string path(std::string_view block, IpVersion version, std::string_view suffix) {
    return fmt::format("amdgpu/{}_{}{}.bin", block, to_string(version, '_'), suffix);
  }
  AmdFirmware open_gc(std::string_view suffix, AmdFormat format) const {
    return {source_, path("gc", card_.chip().gc, suffix), format};
  }

  /// A few products have a later stepping of their chip, with firmware of its own.
  std::string kicker() const {
    const std::uint16_t device = card_.link.device_id();
    const std::uint8_t revision = card_.link.revision();
    return (device == 0x744b && revision == 0x00) || (device == 0x7551 && revision == 0xc8) ? "_kicker" : "";
  }

  void add(const AmdFirmware& file, AmdPart part, std::initializer_list<std::uint32_t> types) {
    for (const std::uint32_t type : types) firmware_.engines.push_back(image_of(file, part, type));
  }

  /// RDNA cards are known to compute without these.
  void mark_inessential() {
    if (card_.chip().generation == Generation::cdna3) return;
    std::vector<std::uint32_t> types{GFX_FW_TYPE_CP_MES,
                                     GFX_FW_TYPE_MES_STACK,
                                     GFX_FW_TYPE_CP_MES_KIQ,
                                     GFX_FW_TYPE_MES_KIQ_STACK,
                                     GFX_FW_TYPE_RS64_PFP_P1_STACK,
                                     GFX_FW_TYPE_RS64_ME_P1_STACK,
                                     GFX_FW_TYPE_RS64_MEC_P1_STACK,
                                     GFX_FW_TYPE_RS64_MEC_P2_STACK,
                                     GFX_FW_TYPE_RS64_MEC_P3_STACK,
                                     GFX_FW_TYPE_RLC_RESTORE_LIST_SRM_CNTL,
                                     GFX_FW_TYPE_RLC_RESTORE_LIST_GPM_MEM,
                                     GFX_FW_TYPE_RLC_RESTORE_LIST_SRM_MEM};
    if (card_.chip().generation == Generation::rdna3) {
      types.insert(types.end(), {GFX_FW_TYPE_RS64_PFP, GFX_FW_TYPE_RS64_ME, GFX_FW_TYPE_RS64_PFP_P0_STACK,
                                 GFX_FW_TYPE_RS64_ME_P0_STACK});
    }
    for (FirmwareImage& image : firmware_.engines) image.essential = std::ranges::count(types, image.code) == 0;
    if (firmware_.register_list) firmware_.register_list->essential = false;
  }

  void read_secure_os() {
    const AmdFirmware file(source_, path("psp", card_.mp0().version(), "_sos" + kicker()), AmdFormat::sos);
    // Before version 14 the bootloader finds the SPL table in the key database.
    const bool own_spl = card_.mp0().version().major >= 14;
    const auto stage = [&](AmdPart part, std::uint32_t command) {
      if (auto image = optional_image_of(file, part, command)) firmware_.bootloader_stages.push_back(std::move(*image));
    };
    stage(AmdPart::kdb, PSP_BL__LOAD_KEY_DATABASE);
    if (!file.optional_part(AmdPart::spl).empty()) {
      stage(own_spl ? AmdPart::spl : AmdPart::kdb, PSP_BL__LOAD_TOS_SPL_TABLE);
    }
    stage(AmdPart::sys_drv, PSP_BL__LOAD_SYSDRV);
    stage(AmdPart::soc_drv, PSP_BL__LOAD_SOCDRV);
    stage(AmdPart::intf_drv, PSP_BL__LOAD_INTFDRV);
    stage(AmdPart::dbg_drv, PSP_BL__LOAD_DBGDRV);
    stage(AmdPart::ras_drv, PSP_BL__LOAD_RASDRV);
    if (own_spl) {
      stage(AmdPart::ipkeymgr_drv, PSP_BL__LOAD_IPKEYMGRDRV);
    } else {
      stage(AmdPart::spdm_drv, PSP_BL__LOAD_SPDMDRV);
    }
    firmware_.bootloader_stages.push_back(image_of(file, AmdPart::sos, PSP_BL__LOAD_SOSDRV));

    firmware_.secure_os_version = file.layout().ucode_version;
    firmware_.table_of_contents = optional_image_of(file, AmdPart::toc, 0);
    firmware_.register_list = optional_image_of(file, AmdPart::rl, GFX_FW_TYPE_REG_LIST);
  }

  AmdFirmware open_smu() const { return {source_, path("smu", card_.mp1().version(), kicker()), AmdFormat::smu}; }
  AmdFirmware open_sdma() const { return {source_, path("sdma", card_.sdma_version(), ""), AmdFormat::sdma}; }

  void read_cdna3() {
    // The SMU's program is in the board's flash. The file has only tables for it, and the newest SMU needs none.
    if (card_.mp1().version() != IpVersion{13, 0, 12}) {
      constexpr std::uint32_t table_x = 0x50325358;
      constexpr std::uint32_t table_3 = 0x50325303;
      const std::uint32_t id = (card_.link.device_id() & 0xf) == 5 ? table_3 : table_x;
      const AmdFirmware smu = open_smu();
      if (!smu.optional_part(AmdPart::pptable, id).empty()) {
        firmware_.engines.push_back(image_of(smu, AmdPart::pptable, GFX_FW_TYPE_P2S_TABLE, id));
        firmware_.engines.back().essential = false;
      }
    }
    add(open_sdma(), AmdPart::ucode, {GFX_FW_TYPE_SDMA0, GFX_FW_TYPE_SDMA1, GFX_FW_TYPE_SDMA2, GFX_FW_TYPE_SDMA3});
    const AmdFirmware mec = open_gc("_mec", AmdFormat::gfx);
    add(mec, AmdPart::ucode, {GFX_FW_TYPE_CP_MEC});
    add(mec, AmdPart::jump_table, {GFX_FW_TYPE_CP_MEC_ME1});
    read_rlc();
  }

  void read_rdna(std::string_view scheduler, std::string_view kernel_queue) {
    firmware_.smu = image_of(open_smu(), AmdPart::ucode, GFX_FW_TYPE_SMU);
    const AmdFirmware sdma = open_sdma();
    add(sdma, AmdPart::ucode, {GFX_FW_TYPE_SDMA_UCODE_TH0});
    if (card_.sdma_version().major == 6) add(sdma, AmdPart::control, {GFX_FW_TYPE_SDMA_UCODE_TH1});
    read_command_processors();

    // The scheduler is never started, but the RLC's autoload is known to finish only with all that amdgpu gives it.
    const AmdFirmware mes = open_gc(scheduler, AmdFormat::mes);
    add(mes, AmdPart::ucode, {GFX_FW_TYPE_CP_MES});
    add(mes, AmdPart::data, {GFX_FW_TYPE_MES_STACK});
    const AmdFirmware mes1 = kernel_queue == scheduler ? mes : open_gc(kernel_queue, AmdFormat::mes);
    add(mes1, AmdPart::ucode, {GFX_FW_TYPE_CP_MES_KIQ});
    add(mes1, AmdPart::data, {GFX_FW_TYPE_MES_KIQ_STACK});

    const AmdFirmware imu = open_gc("_imu" + kicker(), AmdFormat::imu);
    add(imu, AmdPart::iram, {GFX_FW_TYPE_IMU_I});
    add(imu, AmdPart::dram, {GFX_FW_TYPE_IMU_D});
    read_rlc();
  }

  void read_command_processors() {
    const AmdFirmware pfp = open_gc("_pfp", AmdFormat::gfx);
    const AmdFirmware me = open_gc("_me", AmdFormat::gfx);
    const AmdFirmware mec = open_gc("_mec", AmdFormat::gfx);
    firmware_.pfp_start = pfp.layout().start_address;
    firmware_.me_start = me.layout().start_address;
    firmware_.mec_start = mec.layout().start_address;
    add(pfp, AmdPart::ucode, {GFX_FW_TYPE_RS64_PFP});
    add(me, AmdPart::ucode, {GFX_FW_TYPE_RS64_ME});
    add(mec, AmdPart::ucode, {GFX_FW_TYPE_RS64_MEC});

    // Each pipe has a stack, and RDNA4 has half as many pipes.
    const bool all_pipes = card_.chip().generation == Generation::rdna3;
    add(pfp, AmdPart::data, {GFX_FW_TYPE_RS64_PFP_P0_STACK});
    if (all_pipes) add(pfp, AmdPart::data, {GFX_FW_TYPE_RS64_PFP_P1_STACK});
    add(me, AmdPart::data, {GFX_FW_TYPE_RS64_ME_P0_STACK});
    if (all_pipes) add(me, AmdPart::data, {GFX_FW_TYPE_RS64_ME_P1_STACK});
    add(mec, AmdPart::data, {GFX_FW_TYPE_RS64_MEC_P0_STACK, GFX_FW_TYPE_RS64_MEC_P1_STACK});
    if (all_pipes) add(mec, AmdPart::data, {GFX_FW_TYPE_RS64_MEC_P2_STACK, GFX_FW_TYPE_RS64_MEC_P3_STACK});
  }

  void read_rlc() {
    const bool second_variant = card_.chip().gc == IpVersion{11, 0, 0} && card_.link.revision() == 0xce;
    const AmdFirmware rlc = open_gc(second_variant ? "_rlc_1" : "_rlc" + kicker(), AmdFormat::rlc);
    constexpr std::pair<AmdPart, std::uint32_t> optional_parts[] = {
        {AmdPart::restore_list_cntl, GFX_FW_TYPE_RLC_RESTORE_LIST_SRM_CNTL},
        {AmdPart::restore_list_gpm, GFX_FW_TYPE_RLC_RESTORE_LIST_GPM_MEM},
        {AmdPart::restore_list_srm, GFX_FW_TYPE_RLC_RESTORE_LIST_SRM_MEM},
        {AmdPart::iram, GFX_FW_TYPE_RLC_IRAM},
        {AmdPart::dram, GFX_FW_TYPE_RLC_DRAM_BOOT},
        {AmdPart::iram_1, GFX_FW_TYPE_RLX6_UCODE_CORE1},
        {AmdPart::dram_1, GFX_FW_TYPE_RLX6_DRAM_BOOT_CORE1},
        {AmdPart::rlc_p, GFX_FW_TYPE_RLC_P},
        {AmdPart::rlc_v, GFX_FW_TYPE_RLC_V},
    };
    for (const auto& [part, type] : optional_parts) {
      if (!rlc.optional_part(part).empty()) add(rlc, part, {type});
    }
    add(rlc, AmdPart::ucode, {GFX_FW_TYPE_RLC_G});
  }

  const fw::Source& source_;
  const Card& card_;
  Firmware firmware_;
};

} // namespace

std::uint32_t Firmware::fingerprint() const {
  Bytes sums;
  const auto add = [&](const FirmwareImage& image) { append(sums, object_bytes(crc32_of(image.bytes))); };
  for (const FirmwareImage& image : bootloader_stages) add(image);
  if (table_of_contents) add(*table_of_contents);
  if (smu) add(*smu);
  for (const FirmwareImage& image : engines) add(image);
  if (register_list) add(*register_list);
  return crc32_of(sums);
}

Firmware read_firmware(const fw::Source& source, const Card& card) { return Collector(source, card).collect(); }

} // namespace baregpu::am
