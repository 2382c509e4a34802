#include "mock/amd/firmware.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "hw/amd/psp.hpp"
#include "hw/amd/ucode.hpp"

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd::psp;
using namespace hw::amd::ucode;
namespace common = common_firmware_header;

std::uint64_t payload_offset(ByteView file) { return common::ucode_array_offset_bytes.read(file); }

} // namespace

std::vector<Variant> list_variants(const Spec& spec) {
  std::vector<Variant> variants{Variant::usual};
  if (spec.kicker_device_id != 0) variants.push_back(Variant::kicker);
  if (spec.second_rlc_revision != 0) variants.push_back(Variant::second_rlc);
  return variants;
}

std::vector<FirmwareFile> list_firmware(const Spec& spec, Variant variant) {
  const std::string_view suffix = variant == Variant::kicker ? "_kicker" : "";
  const std::string gc = to_string(spec.versions.gc, '_');
  const std::string mp = to_string(spec.versions.mp, '_');
  std::vector<FirmwareFile> files = {
      {Container::sos, fmt::format("amdgpu/psp_{}_sos{}.bin", mp, suffix)},
      {Container::sdma, fmt::format("amdgpu/sdma_{}.bin", to_string(spec.versions.sdma, '_'))},
      {Container::mec, fmt::format("amdgpu/gc_{}_mec.bin", gc)},
      {Container::rlc, fmt::format("amdgpu/gc_{}_rlc{}.bin", gc, variant == Variant::second_rlc ? "_1" : suffix)},
  };
  if (spec.versions.mp != IpVersion{13, 0, 12}) {
    files.push_back({Container::smu, fmt::format("amdgpu/smu_{}{}.bin", mp, suffix)});
  }
  if (!spec.generation.is_rdna) return files;
  const bool has_one_scheduler = spec.versions.gc.major >= 12;
  files.push_back({Container::pfp, fmt::format("amdgpu/gc_{}_pfp.bin", gc)});
  files.push_back({Container::me, fmt::format("amdgpu/gc_{}_me.bin", gc)});
  files.push_back({Container::imu, fmt::format("amdgpu/gc_{}_imu{}.bin", gc, suffix)});
  files.push_back({Container::mes, fmt::format("amdgpu/gc_{}_{}.bin", gc, has_one_scheduler ? "uni_mes" : "mes_2")});
  files.push_back({Container::mes_kiq, fmt::format("amdgpu/gc_{}_{}.bin", gc, has_one_scheduler ? "uni_mes" : "mes1")});
  return files;
}

Catalog::Catalog(const Spec& spec, Variant variant, const FirmwareFiles& files) {
  for (const FirmwareFile& wanted : list_firmware(spec, variant)) {
    const auto file = files.find(wanted.path);
    if (file == files.end()) continue;
    try {
      read(wanted.container, file->second, spec);
    } catch (const Error& error) {
      log(LogLevel::debug, "mock: {} is damaged: {}", wanted.path, error.what());
    }
  }
}

void Catalog::add(std::uint32_t type, ByteView file, std::uint64_t offset, std::uint64_t size) {
  if (size != 0) images_[type] = slice(file, offset, size);
}

void Catalog::read(Container container, ByteView file, const Spec& spec) {
  const unsigned graphics_pipes = spec.generation.graphics_pipes;
  switch (container) {
  case Container::sos: return read_sos(file);
  case Container::smu: return read_smu(file);
  case Container::sdma: return read_sdma(file);
  case Container::pfp: return read_rs64(file, GFX_FW_TYPE_RS64_PFP, GFX_FW_TYPE_RS64_PFP_P0_STACK, graphics_pipes);
  case Container::me: return read_rs64(file, GFX_FW_TYPE_RS64_ME, GFX_FW_TYPE_RS64_ME_P0_STACK, graphics_pipes);
  case Container::mec: return read_mec(file, spec);
  case Container::rlc: return read_rlc(file);
  case Container::imu: {
    namespace header = imu_firmware_header_v1_0;
    const std::uint64_t code_size = header::imu_iram_ucode_size_bytes.read(file);
    add(GFX_FW_TYPE_IMU_I, file, payload_offset(file), code_size);
    return add(GFX_FW_TYPE_IMU_D, file, payload_offset(file) + code_size, header::imu_dram_ucode_size_bytes.read(file));
  }
  case Container::mes:
  case Container::mes_kiq: {
    namespace header = mes_firmware_header_v1_0;
    const bool kiq = container == Container::mes_kiq;
    add(kiq ? GFX_FW_TYPE_CP_MES_KIQ : GFX_FW_TYPE_CP_MES, file, header::mes_ucode_offset_bytes.read(file),
        header::mes_ucode_size_bytes.read(file));
    return add(kiq ? GFX_FW_TYPE_MES_KIQ_STACK : GFX_FW_TYPE_MES_STACK, file,
               header::mes_ucode_data_offset_bytes.read(file), header::mes_ucode_data_size_bytes.read(file));
  }
  }
}

void Catalog::read_sos(ByteView file) {
  sos_version_ = std::max(common::ucode_version.read32(file), 1U);
  const bool has_second_set = common::header_version_minor.read(file) == 1;
  std::uint64_t offset = has_second_set ? psp_firmware_header_v2_1::size_of : psp_firmware_header_v2_0::size_of;
  for (std::uint64_t left = psp_firmware_header_v2_0::psp_fw_bin_count.read(file); left > 0; --left) {
    const ByteView entry = slice(file, offset, psp_fw_bin_desc::size_of);
    const std::uint32_t type = psp_fw_bin_desc::fw_type.read32(entry);
    const ByteView image = slice(file, payload_offset(file) + psp_fw_bin_desc::offset_bytes.read(entry),
                                 psp_fw_bin_desc::size_bytes.read(entry));
    if (!image.empty()) boot_images_.emplace(type, image);
    offset += entry.size();
  }
}

void Catalog::read_smu(ByteView file) {
  namespace entry = smc_soft_pptable_entry;
  smu_version_ = common::ucode_version.read32(file);
  add(GFX_FW_TYPE_SMU, file, payload_offset(file), common::ucode_size_bytes.read(file));
  if (common::header_version_minor.read(file) != 1) return;
  std::uint64_t offset = smc_firmware_header_v2_1::pptable_entry_offset.read(file);
  for (std::uint64_t left = smc_firmware_header_v2_1::pptable_count.read(file); left > 0; --left) {
    const ByteView table = slice(file, offset, entry::size_of);
    if (entry::id.read(table) == p2s_table_id) {
      add(GFX_FW_TYPE_P2S_TABLE, file, entry::ppt_offset_bytes.read(table), entry::ppt_size_bytes.read(table));
    }
    offset += table.size();
  }
}

void Catalog::read_sdma(ByteView file) {
  const std::uint64_t version = common::header_version_major.read(file);
  if (version == 1) {
    for (const std::uint32_t type : {GFX_FW_TYPE_SDMA0, GFX_FW_TYPE_SDMA1, GFX_FW_TYPE_SDMA2, GFX_FW_TYPE_SDMA3}) {
      add(type, file, payload_offset(file), common::ucode_size_bytes.read(file));
    }
  } else if (version == 2) {
    namespace header = sdma_firmware_header_v2_0;
    add(GFX_FW_TYPE_SDMA_UCODE_TH0, file, payload_offset(file), header::ctx_ucode_size_bytes.read(file));
    add(GFX_FW_TYPE_SDMA_UCODE_TH1, file, header::ctl_ucode_offset.read(file), header::ctl_ucode_size_bytes.read(file));
  } else {
    add(GFX_FW_TYPE_SDMA_UCODE_TH0, file, payload_offset(file), sdma_firmware_header_v3_0::ucode_size_bytes.read(file));
  }
}

void Catalog::read_rs64(ByteView file, std::uint32_t code_type, std::uint32_t first_stack_type, unsigned stacks) {
  namespace header = gfx_firmware_header_v2_0;
  add(code_type, file, payload_offset(file), header::ucode_size_bytes.read(file));
  for (unsigned pipe = 0; pipe < stacks; ++pipe) {
    add(first_stack_type + pipe, file, header::data_offset_bytes.read(file), header::data_size_bytes.read(file));
  }
}

void Catalog::read_mec(ByteView file, const Spec& spec) {
  if (common::header_version_major.read(file) >= 2) {
    namespace header = gfx_firmware_header_v2_0;
    mec_start_ = join32(header::ucode_start_addr_hi.read32(file), header::ucode_start_addr_lo.read32(file));
    return read_rs64(file, GFX_FW_TYPE_RS64_MEC, GFX_FW_TYPE_RS64_MEC_P0_STACK, spec.generation.compute_pipes);
  }
  namespace header = gfx_firmware_header_v1_0;
  const std::uint64_t table_size = header::jt_size.read(file) * 4;
  add(GFX_FW_TYPE_CP_MEC, file, payload_offset(file), common::ucode_size_bytes.read(file) - table_size);
  add(GFX_FW_TYPE_CP_MEC_ME1, file, payload_offset(file) + (header::jt_offset.read(file) * 4), table_size);
}

void Catalog::read_rlc(ByteView file) {
  namespace v1 = rlc_firmware_header_v2_1;
  namespace v2 = rlc_firmware_header_v2_2;
  namespace v3 = rlc_firmware_header_v2_3;
  const auto part = [&](std::uint32_t type, const hw::Member& offset, const hw::Member& size) {
    add(type, file, offset.read(file), size.read(file));
  };
  const std::uint64_t minor = common::header_version_minor.read(file);
  part(GFX_FW_TYPE_RLC_G, common::ucode_array_offset_bytes, common::ucode_size_bytes);
  if (minor >= 1) {
    part(GFX_FW_TYPE_RLC_RESTORE_LIST_SRM_CNTL, v1::save_restore_list_cntl_offset_bytes,
         v1::save_restore_list_cntl_size_bytes);
    part(GFX_FW_TYPE_RLC_RESTORE_LIST_GPM_MEM, v1::save_restore_list_gpm_offset_bytes,
         v1::save_restore_list_gpm_size_bytes);
    part(GFX_FW_TYPE_RLC_RESTORE_LIST_SRM_MEM, v1::save_restore_list_srm_offset_bytes,
         v1::save_restore_list_srm_size_bytes);
  }
  if (minor >= 2) {
    part(GFX_FW_TYPE_RLC_IRAM, v2::rlc_iram_ucode_offset_bytes, v2::rlc_iram_ucode_size_bytes);
    part(GFX_FW_TYPE_RLC_DRAM_BOOT, v2::rlc_dram_ucode_offset_bytes, v2::rlc_dram_ucode_size_bytes);
  }
  if (minor == 3) {
    part(GFX_FW_TYPE_RLC_P, v3::rlcp_ucode_offset_bytes, v3::rlcp_ucode_size_bytes);
    part(GFX_FW_TYPE_RLC_V, v3::rlcv_ucode_offset_bytes, v3::rlcv_ucode_size_bytes);
  }
}

std::vector<ByteView> Catalog::boot_images(std::uint32_t type) const {
  std::vector<ByteView> found;
  for (const auto& [each, image] : boot_images_) {
    if (each == type) found.push_back(image);
  }
  return found;
}

ByteView Catalog::image(std::uint32_t type) const {
  const auto found = images_.find(type);
  return found == images_.end() ? ByteView() : found->second;
}

std::string firmware_type_name(std::uint32_t type) {
#define NAMED(name)                                                                                                    \
  {                                                                                                                    \
    GFX_FW_TYPE_##name, #name                                                                                          \
  }
  static constexpr std::pair<std::uint32_t, std::string_view> names[] = {
      NAMED(SMU),
      NAMED(P2S_TABLE),
      NAMED(REG_LIST),
      NAMED(SDMA0),
      NAMED(SDMA1),
      NAMED(SDMA2),
      NAMED(SDMA3),
      NAMED(SDMA_UCODE_TH0),
      NAMED(SDMA_UCODE_TH1),
      NAMED(CP_MEC),
      NAMED(CP_MEC_ME1),
      NAMED(RS64_PFP),
      NAMED(RS64_ME),
      NAMED(RS64_MEC),
      NAMED(RS64_PFP_P0_STACK),
      NAMED(RS64_PFP_P1_STACK),
      NAMED(RS64_ME_P0_STACK),
      NAMED(RS64_ME_P1_STACK),
      NAMED(RS64_MEC_P0_STACK),
      NAMED(RS64_MEC_P1_STACK),
      NAMED(RS64_MEC_P2_STACK),
      NAMED(RS64_MEC_P3_STACK),
      NAMED(CP_MES),
      NAMED(MES_STACK),
      NAMED(CP_MES_KIQ),
      NAMED(MES_KIQ_STACK),
      NAMED(IMU_I),
      NAMED(IMU_D),
      NAMED(RLC_G),
      NAMED(RLC_P),
      NAMED(RLC_V),
      NAMED(RLC_IRAM),
      NAMED(RLC_DRAM_BOOT),
      NAMED(RLC_RESTORE_LIST_SRM_CNTL),
      NAMED(RLC_RESTORE_LIST_GPM_MEM),
      NAMED(RLC_RESTORE_LIST_SRM_MEM),
  };
#undef NAMED
  for (const auto& [each, name] : names) {
    if (each == type) return std::string(name);
  }
  return fmt::format("type {}", type);
}

} // namespace baregpu::mock::amd
