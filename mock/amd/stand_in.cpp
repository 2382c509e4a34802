#include "base/bits.hpp"
#include "base/hash.hpp"
#include "hw/amd/ucode.hpp"
#include "mock/amd/firmware.hpp"

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd::ucode;
namespace common = common_firmware_header;

constexpr std::uint64_t payload_start = 0x100;

/// Builds one file. Payloads differ in size and contents, so that a driver cannot pass one off as another.
class Builder {
public:
  explicit Builder(std::string_view path) : random_(crc32_of(text_bytes(path))), file_(payload_start) {}

  void start(unsigned major, unsigned minor, std::uint64_t header_size, std::uint32_t version) {
    set(common::header_version_major, major);
    set(common::header_version_minor, minor);
    set(common::header_size_bytes, header_size);
    set(common::ucode_version, version);
    set(common::ucode_array_offset_bytes, payload_start);
  }

  void set(const hw::Member& member, std::uint64_t value) { member.write(file_, value); }
  std::uint64_t end() const { return file_.size(); }

  /// Returns the payload's size.
  std::uint64_t add_payload() {
    const std::uint64_t size = random_.between(0x40, 0x100) * 16;
    append(file_, random_.bytes(size));
    return size;
  }

  void add_payload(const hw::Member& offset, const hw::Member& size) {
    set(offset, end());
    set(size, add_payload());
  }

  /// Ends what the common header counts as microcode.
  void end_microcode() { set(common::ucode_size_bytes, end() - payload_start); }

  Bytes finish() {
    set(common::size_bytes, end());
    set(common::crc32, crc32_of(ByteView(file_).subspan(common::size_of)));
    return std::move(file_);
  }

private:
  Random random_;
  Bytes file_;
};

void build_sos(Builder& file, const Spec& spec) {
  namespace header = psp_firmware_header_v2_0;
  constexpr std::uint32_t version = 0x3c0000;
  std::vector<std::uint32_t> types = {PSP_FW_TYPE_PSP_SYS_DRV, PSP_FW_TYPE_PSP_SOS, PSP_FW_TYPE_PSP_KDB,
                                      PSP_FW_TYPE_PSP_RL};
  if (spec.generation.is_rdna) types.insert(types.end(), {PSP_FW_TYPE_PSP_TOC, PSP_FW_TYPE_PSP_SPL});
  if (spec.generation.has_boot_time_tmr) {
    types.insert(types.end(),
                 {PSP_FW_TYPE_PSP_SOC_DRV, PSP_FW_TYPE_PSP_INTF_DRV, PSP_FW_TYPE_PSP_DBG_DRV, PSP_FW_TYPE_PSP_RAS_DRV});
  }
  if (spec.versions.mp.major >= 14) types.push_back(PSP_FW_TYPE_PSP_IPKEYMGR_DRV);
  file.start(2, 0, header::size_of, version);
  file.set(header::psp_fw_bin_count, types.size());
  for (unsigned index = 0; index < types.size(); ++index) {
    file.set(header::psp_fw_bin::fw_type[index], types[index]);
    file.set(header::psp_fw_bin::fw_version[index], version);
    file.set(header::psp_fw_bin::offset_bytes[index], file.end() - payload_start);
    file.set(header::psp_fw_bin::size_bytes[index], file.add_payload());
  }
  file.end_microcode();
}

void build_smu(Builder& file, const Spec& spec) {
  namespace header = smc_firmware_header_v2_1;
  namespace entry = smc_soft_pptable_entry;
  constexpr std::uint64_t entry_offset = 0x80;
  file.start(2, 1, header::size_of, 0x4e8000);
  if (spec.generation.is_rdna) file.add_payload();
  file.end_microcode();
  file.set(header::pptable_count, 1);
  file.set(header::pptable_entry_offset, entry_offset);
  file.set(entry::id.at(entry_offset), spec.generation.is_rdna ? 1 : p2s_table_id);
  file.add_payload(entry::ppt_offset_bytes.at(entry_offset), entry::ppt_size_bytes.at(entry_offset));
}

void build_sdma(Builder& file, const Spec& spec) {
  if (spec.versions.sdma.major >= 7) {
    namespace header = sdma_firmware_header_v3_0;
    file.start(3, 0, header::size_of, 1);
    file.add_payload(header::ucode_offset_bytes, header::ucode_size_bytes);
  } else if (spec.versions.sdma.major == 6) {
    namespace header = sdma_firmware_header_v2_0;
    file.start(2, 0, header::size_of, 1);
    file.set(header::ctx_ucode_size_bytes, file.add_payload());
    file.add_payload(header::ctl_ucode_offset, header::ctl_ucode_size_bytes);
  } else {
    file.start(1, 0, sdma_firmware_header_v1_0::size_of, 1);
    file.add_payload();
  }
  file.end_microcode();
}

void build_command_processor(Builder& file, const Spec& spec) {
  if (spec.generation.is_rdna) {
    namespace header = gfx_firmware_header_v2_0;
    file.start(2, 0, header::size_of, 1);
    file.add_payload(header::ucode_offset_bytes, header::ucode_size_bytes);
    file.add_payload(header::data_offset_bytes, header::data_size_bytes);
    file.set(header::ucode_start_addr_lo, 0x3000);
    file.set(header::ucode_start_addr_hi, 0x70000);
  } else {
    namespace header = gfx_firmware_header_v1_0;
    file.start(1, 0, header::size_of, 1);
    file.set(header::jt_offset, file.add_payload() / 4);
    file.set(header::jt_size, file.add_payload() / 4);
  }
  file.end_microcode();
}

void build_imu(Builder& file) {
  namespace header = imu_firmware_header_v1_0;
  file.start(1, 0, header::size_of, 1);
  const std::uint64_t code_size = file.add_payload();
  file.set(header::imu_iram_ucode_size_bytes, code_size);
  file.set(header::imu_dram_ucode_offset_bytes, code_size);
  file.set(header::imu_dram_ucode_size_bytes, file.add_payload());
  file.end_microcode();
}

void build_rlc(Builder& file, const Spec& spec) {
  namespace v1 = rlc_firmware_header_v2_1;
  namespace v2 = rlc_firmware_header_v2_2;
  namespace v3 = rlc_firmware_header_v2_3;
  const unsigned minor = !spec.generation.is_rdna ? 1 : spec.versions.gc.major == 11 ? 3 : 2;
  file.start(2, minor, std::array{v1::size_of, v2::size_of, v3::size_of}[minor - 1], 1);
  file.add_payload();
  file.end_microcode();
  if (minor == 1) file.add_payload(v1::save_restore_list_cntl_offset_bytes, v1::save_restore_list_cntl_size_bytes);
  file.add_payload(v1::save_restore_list_gpm_offset_bytes, v1::save_restore_list_gpm_size_bytes);
  file.add_payload(v1::save_restore_list_srm_offset_bytes, v1::save_restore_list_srm_size_bytes);
  if (minor >= 2) {
    file.add_payload(v2::rlc_iram_ucode_offset_bytes, v2::rlc_iram_ucode_size_bytes);
    file.add_payload(v2::rlc_dram_ucode_offset_bytes, v2::rlc_dram_ucode_size_bytes);
  }
  if (minor == 3) {
    file.add_payload(v3::rlcp_ucode_offset_bytes, v3::rlcp_ucode_size_bytes);
    file.add_payload(v3::rlcv_ucode_offset_bytes, v3::rlcv_ucode_size_bytes);
  }
}

void build_scheduler(Builder& file) {
  namespace header = mes_firmware_header_v1_0;
  file.start(1, 0, header::size_of, 0);
  file.add_payload(header::mes_ucode_offset_bytes, header::mes_ucode_size_bytes);
  file.add_payload(header::mes_ucode_data_offset_bytes, header::mes_ucode_data_size_bytes);
  file.end_microcode();
}

Bytes build(const FirmwareFile& wanted, const Spec& spec) {
  Builder file(wanted.path);
  switch (wanted.container) {
  case Container::sos: build_sos(file, spec); break;
  case Container::smu: build_smu(file, spec); break;
  case Container::sdma: build_sdma(file, spec); break;
  case Container::pfp:
  case Container::me:
  case Container::mec: build_command_processor(file, spec); break;
  case Container::imu: build_imu(file); break;
  case Container::rlc: build_rlc(file, spec); break;
  case Container::mes:
  case Container::mes_kiq: build_scheduler(file); break;
  }
  return file.finish();
}

} // namespace

FirmwareFiles build_stand_ins(const Spec& spec) {
  FirmwareFiles files;
  for (const Variant variant : list_variants(spec)) {
    for (const FirmwareFile& wanted : list_firmware(spec, variant)) {
      if (!files.contains(wanted.path)) files[wanted.path] = build(wanted, spec);
    }
  }
  return files;
}

} // namespace baregpu::mock::amd
