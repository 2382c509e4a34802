// The headers of amdgpu_ucode.h. Where a header states an offset that amdgpu ignores, amdgpu's choice is followed.
#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "fw/amd_firmware.hpp"
#include "hw/amd/ucode.hpp"

namespace baregpu::fw {
namespace {

using namespace hw::amd::ucode;
using hw::Member;
namespace common = common_firmware_header;

constexpr std::uint32_t max_header_size = 256; // union amdgpu_firmware_header
constexpr std::uint32_t max_descriptors = 256; // Real files have up to 16.

/// A file whose common header has been checked, and the layout found so far.
class Container {
public:
  explicit Container(ByteView bytes) : bytes_(bytes) {}

  std::uint32_t operator[](const Member& member) const {
    if (!fits_within(member.offset, member.size, bytes_.size())) {
      fail(ErrorKind::bad_input, "a header field at {} lies outside its {} bytes", member.offset, bytes_.size());
    }
    return member.read32(bytes_);
  }
  std::uint64_t payload_offset() const { return (*this)[common::ucode_array_offset_bytes]; }
  std::uint64_t payload_size() const { return (*this)[common::ucode_size_bytes]; }

  std::uint32_t descriptor_count(const Member& member) const {
    const std::uint32_t count = (*this)[member];
    if (count > max_descriptors) fail(ErrorKind::bad_input, "it claims {} parts, over {}", count, max_descriptors);
    return count;
  }

  void add(AmdPart part, std::uint64_t offset, std::uint64_t size, std::uint32_t id = 0) {
    if (size == 0) return;
    if (offset < (*this)[common::header_size_bytes] || !fits_within(offset, size, bytes_.size())) {
      fail(ErrorKind::bad_input, "its {} part, {} bytes at {}, lies outside the payload of its {} bytes",
           to_string(part), size, offset, bytes_.size());
    }
    layout.entries.push_back({part, id, offset, size});
  }
  void add(AmdPart part, const Member& offset, const Member& size, std::uint32_t id = 0) {
    add(part, (*this)[offset], (*this)[size], id);
  }
  void add_payload(AmdPart part) { add(part, payload_offset(), payload_size()); }

  /// A psp_fw_legacy_bin_desc, whose offset counts from the payload.
  void add_legacy(AmdPart part, const Member& descriptor, std::uint32_t id = 0) {
    namespace fields = psp_fw_legacy_bin_desc;
    add(part, payload_offset() + (*this)[fields::offset_bytes.at(descriptor.offset)],
        (*this)[fields::size_bytes.at(descriptor.offset)], id);
  }

  AmdLayout layout;

private:
  ByteView bytes_;
};

struct TypedPart {
  std::uint32_t type;
  AmdPart part;
};

constexpr TypedPart sos_parts[] = {
    {PSP_FW_TYPE_PSP_SOS, AmdPart::sos},
    {PSP_FW_TYPE_PSP_SYS_DRV, AmdPart::sys_drv},
    {PSP_FW_TYPE_PSP_KDB, AmdPart::kdb},
    {PSP_FW_TYPE_PSP_TOC, AmdPart::toc},
    {PSP_FW_TYPE_PSP_SPL, AmdPart::spl},
    {PSP_FW_TYPE_PSP_RL, AmdPart::rl},
    {PSP_FW_TYPE_PSP_SOC_DRV, AmdPart::soc_drv},
    {PSP_FW_TYPE_PSP_INTF_DRV, AmdPart::intf_drv},
    {PSP_FW_TYPE_PSP_DBG_DRV, AmdPart::dbg_drv},
    {PSP_FW_TYPE_PSP_RAS_DRV, AmdPart::ras_drv},
    {PSP_FW_TYPE_PSP_IPKEYMGR_DRV, AmdPart::ipkeymgr_drv},
    {PSP_FW_TYPE_PSP_SPDM_DRV, AmdPart::spdm_drv},
};

constexpr TypedPart ta_parts[] = {
    {TA_FW_TYPE_PSP_ASD, AmdPart::asd},
    {TA_FW_TYPE_PSP_XGMI, AmdPart::xgmi},
    {TA_FW_TYPE_PSP_RAS, AmdPart::ras},
    {TA_FW_TYPE_PSP_HDCP, AmdPart::hdcp},
    {TA_FW_TYPE_PSP_DTM, AmdPart::dtm},
    {TA_FW_TYPE_PSP_RAP, AmdPart::rap},
    {TA_FW_TYPE_PSP_SECUREDISPLAY, AmdPart::secure_display},
    {TA_FW_TYPE_PSP_XGMI_AUX, AmdPart::xgmi_aux},
};

void add_descriptor(Container& file, const Member& descriptor, std::span<const TypedPart> parts, std::uint32_t id = 0) {
  const std::uint32_t type = file[psp_fw_bin_desc::fw_type.at(descriptor.offset)];
  const std::uint64_t offset = file.payload_offset() + file[psp_fw_bin_desc::offset_bytes.at(descriptor.offset)];
  const std::uint64_t size = file[psp_fw_bin_desc::size_bytes.at(descriptor.offset)];
  for (const TypedPart& known : parts) {
    if (known.type != type) continue;
    file.add(known.part, offset, size, id);
    return;
  }
  file.add(AmdPart::unknown, offset, size, type);
}

void read_sos_v1(Container& file) {
  file.add(AmdPart::sys_drv, file.payload_offset(), file[psp_firmware_header_v1_0::sos::offset_bytes]);
  file.add_legacy(AmdPart::sos, psp_firmware_header_v1_0::sos::whole);
  const std::uint32_t minor = file.layout.header_minor;
  if (minor == 1 || minor == 3) file.add_legacy(AmdPart::toc, psp_firmware_header_v1_1::toc::whole);
  if (minor >= 1) file.add_legacy(AmdPart::kdb, psp_firmware_header_v1_1::kdb::whole);
  if (minor == 3) {
    file.add_legacy(AmdPart::spl, psp_firmware_header_v1_3::spl::whole);
    file.add_legacy(AmdPart::rl, psp_firmware_header_v1_3::rl::whole);
    file.add_legacy(AmdPart::sys_drv, psp_firmware_header_v1_3::sys_drv_aux::whole, auxiliary_set);
    file.add_legacy(AmdPart::sos, psp_firmware_header_v1_3::sos_aux::whole, auxiliary_set);
  }
}

void read_sos_v2_0(Container& file) {
  namespace header = psp_firmware_header_v2_0;
  const std::uint32_t count = file.descriptor_count(header::psp_fw_bin_count);
  for (std::uint32_t index = 0; index < count; ++index)
    add_descriptor(file, header::psp_fw_bin::whole[index], sos_parts);
}

void read_sos_v2_1(Container& file) {
  namespace header = psp_firmware_header_v2_1;
  const std::uint32_t count = file.descriptor_count(header::psp_fw_bin_count);
  const std::uint32_t auxiliary = file[header::psp_aux_fw_bin_index];
  if (auxiliary > count) fail(ErrorKind::bad_input, "its second set starts at part {} of {}", auxiliary, count);
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::uint32_t set = auxiliary != 0 && index >= auxiliary ? auxiliary_set : 0;
    add_descriptor(file, header::psp_fw_bin::whole[index], sos_parts, set);
  }
}

void read_ta_v1(Container& file) {
  namespace header = ta_firmware_header_v1_0;
  file.add(AmdPart::xgmi, file.payload_offset(), file[header::xgmi::size_bytes]);
  file.add_legacy(AmdPart::ras, header::ras::whole);
  file.add(AmdPart::hdcp, file.payload_offset(), file[header::hdcp::size_bytes]);
  file.add_legacy(AmdPart::dtm, header::dtm::whole);
  file.add_legacy(AmdPart::secure_display, header::securedisplay::whole);
}

void read_ta_v2(Container& file) {
  namespace header = ta_firmware_header_v2_0;
  const std::uint32_t count = file.descriptor_count(header::ta_fw_bin_count);
  for (std::uint32_t index = 0; index < count; ++index) add_descriptor(file, header::ta_fw_bin::whole[index], ta_parts);
}

void read_asd(Container& file) { file.add_payload(AmdPart::asd); }
void read_toc(Container& file) { file.add_payload(AmdPart::toc); }
void read_plain(Container& file) { file.add_payload(AmdPart::ucode); }

void read_smu_v2_0(Container& file) {
  file.add_payload(AmdPart::ucode);
  file.add(AmdPart::pptable, smc_firmware_header_v2_0::ppt_offset_bytes, smc_firmware_header_v2_0::ppt_size_bytes);
}

void read_smu_v2_1(Container& file) {
  namespace entry = smc_soft_pptable_entry;
  file.add_payload(AmdPart::ucode);
  const std::uint32_t count = file.descriptor_count(smc_firmware_header_v2_1::pptable_count);
  for (std::uint64_t index = 0; index < count; ++index) {
    const std::uint64_t start = file[smc_firmware_header_v2_1::pptable_entry_offset] + (index * entry::size_of);
    file.add(AmdPart::pptable, entry::ppt_offset_bytes.at(start), entry::ppt_size_bytes.at(start),
             file[entry::id.at(start)]);
  }
}

void read_sdma_v1(Container& file) {
  file.layout.feature_version = file[sdma_firmware_header_v1_0::ucode_feature_version];
  file.add_payload(AmdPart::ucode);
}

void read_sdma_v2(Container& file) {
  namespace header = sdma_firmware_header_v2_0;
  file.layout.feature_version = file[header::ucode_feature_version];
  file.add(AmdPart::ucode, common::ucode_array_offset_bytes, header::ctx_ucode_size_bytes);
  file.add(AmdPart::control, header::ctl_ucode_offset, header::ctl_ucode_size_bytes);
}

void read_sdma_v3(Container& file) {
  file.layout.feature_version = file[sdma_firmware_header_v3_0::ucode_feature_version];
  file.add(AmdPart::ucode, common::ucode_array_offset_bytes, sdma_firmware_header_v3_0::ucode_size_bytes);
}

void read_gfx_v1(Container& file) {
  namespace header = gfx_firmware_header_v1_0;
  file.layout.feature_version = file[header::ucode_feature_version];
  const std::uint64_t table_size = std::uint64_t{4} * file[header::jt_size];
  if (table_size > file.payload_size()) fail(ErrorKind::bad_input, "its jump table is larger than its payload");
  file.add(AmdPart::ucode, file.payload_offset(), file.payload_size() - table_size);
  file.add(AmdPart::jump_table, file.payload_offset() + (std::uint64_t{4} * file[header::jt_offset]), table_size);
}

void read_gfx_v2(Container& file) {
  namespace header = gfx_firmware_header_v2_0;
  file.layout.feature_version = file[header::ucode_feature_version];
  file.layout.start_address = join32(file[header::ucode_start_addr_hi], file[header::ucode_start_addr_lo]);
  file.add(AmdPart::ucode, common::ucode_array_offset_bytes, header::ucode_size_bytes);
  file.add(AmdPart::data, header::data_offset_bytes, header::data_size_bytes);
}

void read_imu(Container& file) {
  const std::uint64_t iram_size = file[imu_firmware_header_v1_0::imu_iram_ucode_size_bytes];
  file.add(AmdPart::iram, file.payload_offset(), iram_size);
  file.add(AmdPart::dram, file.payload_offset() + iram_size, file[imu_firmware_header_v1_0::imu_dram_ucode_size_bytes]);
}

void read_mes(Container& file) {
  namespace header = mes_firmware_header_v1_0;
  file.layout.start_address = join32(file[header::mes_uc_start_addr_hi], file[header::mes_uc_start_addr_lo]);
  file.add(AmdPart::ucode, header::mes_ucode_offset_bytes, header::mes_ucode_size_bytes);
  file.add(AmdPart::data, header::mes_ucode_data_offset_bytes, header::mes_ucode_data_size_bytes);
}

void read_rlc_v2_0(Container& file) {
  namespace header = rlc_firmware_header_v2_0;
  file.layout.feature_version = file[header::ucode_feature_version];
  file.add_payload(AmdPart::ucode);
  file.add(AmdPart::register_list_format, header::reg_list_format_array_offset_bytes,
           header::reg_list_format_size_bytes);
  file.add(AmdPart::register_list, header::reg_list_array_offset_bytes, header::reg_list_size_bytes);
}

void read_rlc_v2_1(Container& file) {
  namespace header = rlc_firmware_header_v2_1;
  read_rlc_v2_0(file);
  file.add(AmdPart::restore_list_cntl, header::save_restore_list_cntl_offset_bytes,
           header::save_restore_list_cntl_size_bytes);
  file.add(AmdPart::restore_list_gpm, header::save_restore_list_gpm_offset_bytes,
           header::save_restore_list_gpm_size_bytes);
  file.add(AmdPart::restore_list_srm, header::save_restore_list_srm_offset_bytes,
           header::save_restore_list_srm_size_bytes);
}

void read_rlc_v2_2(Container& file) {
  namespace header = rlc_firmware_header_v2_2;
  read_rlc_v2_1(file);
  file.add(AmdPart::iram, header::rlc_iram_ucode_offset_bytes, header::rlc_iram_ucode_size_bytes);
  file.add(AmdPart::dram, header::rlc_dram_ucode_offset_bytes, header::rlc_dram_ucode_size_bytes);
}

void read_rlc_v2_3(Container& file) {
  namespace header = rlc_firmware_header_v2_3;
  read_rlc_v2_2(file);
  file.add(AmdPart::rlc_p, header::rlcp_ucode_offset_bytes, header::rlcp_ucode_size_bytes);
  file.add(AmdPart::rlc_v, header::rlcv_ucode_offset_bytes, header::rlcv_ucode_size_bytes);
}

void read_rlc_v2_4(Container& file) {
  namespace header = rlc_firmware_header_v2_4;
  read_rlc_v2_2(file);
  file.add(AmdPart::global_tap_delays, header::global_tap_delays_ucode_offset_bytes,
           header::global_tap_delays_ucode_size_bytes);
  file.add(AmdPart::se_tap_delays, header::se0_tap_delays_ucode_offset_bytes, header::se0_tap_delays_ucode_size_bytes,
           0);
  file.add(AmdPart::se_tap_delays, header::se1_tap_delays_ucode_offset_bytes, header::se1_tap_delays_ucode_size_bytes,
           1);
  file.add(AmdPart::se_tap_delays, header::se2_tap_delays_ucode_offset_bytes, header::se2_tap_delays_ucode_size_bytes,
           2);
  file.add(AmdPart::se_tap_delays, header::se3_tap_delays_ucode_offset_bytes, header::se3_tap_delays_ucode_size_bytes,
           3);
}

void read_rlc_v2_5(Container& file) {
  namespace header = rlc_firmware_header_v2_5;
  read_rlc_v2_2(file);
  file.add(AmdPart::iram_1, header::rlc_1_iram_ucode_offset_bytes, header::rlc_1_iram_ucode_size_bytes);
  file.add(AmdPart::dram_1, header::rlc_1_dram_ucode_offset_bytes, header::rlc_1_dram_ucode_size_bytes);
}

// No field names the format. A header's version and size narrow it down, and these tests, which hold for every file
// in linux-firmware, settle the rest.

bool is_ta_v2(const Container& file) { return file[common::ucode_version] == 0; }
/// A trusted application's version has its kind in the top byte.
bool is_asd(const Container& file) { return file[common::ucode_version] >> 24 == 0x21; }
bool is_sos_v1_0(const Container& file) {
  namespace sos = psp_firmware_header_v1_0::sos;
  return std::uint64_t{file[sos::offset_bytes]} + file[sos::size_bytes] == file.payload_size();
}
bool is_imu(const Container& file) {
  namespace header = imu_firmware_header_v1_0;
  const std::uint64_t iram_size = file[header::imu_iram_ucode_size_bytes];
  return iram_size + file[header::imu_dram_ucode_size_bytes] == file.payload_size();
}
/// A gpu_info file has its table's version, 1.x, where an SMU file has an aligned address.
bool is_smu_v1(const Container& file) { return file[smc_firmware_header_v1_0::ucode_start_addr] % 4 == 0; }

// Whether the CRC covers the file from the end of the common header. AMD edits the other kinds after computing it.
bool always(const AmdLayout&) { return true; }
bool never(const AmdLayout&) { return false; }
bool from_gfx9(const AmdLayout& layout) { return layout.ip_major >= 9; }
bool on_cdna(const AmdLayout& layout) { return layout.ip_major == 9 && layout.ip_minor >= 4; }

struct HeaderType {
  std::uint32_t major;
  std::uint32_t minor;
  std::uint32_t size;
  AmdFormat format;
  void (*read)(Container&);
  bool (*has_crc)(const AmdLayout&);
  bool (*applies)(const Container&) = nullptr;
};

// The first match counts.
constexpr HeaderType header_types[] = {
    {1, 0, psp_firmware_header_v1_0::size_of, AmdFormat::ta, read_asd, never, is_asd},
    {1, 0, psp_firmware_header_v1_1::size_of, AmdFormat::ta, read_asd, never, is_asd},
    {1, 1, psp_firmware_header_v1_1::size_of, AmdFormat::ta, read_asd, never, is_asd},
    {1, 0, ta_firmware_header_v1_0::size_of, AmdFormat::ta, read_ta_v1, never},
    {2, 0, ta_firmware_header_v2_0::size_of, AmdFormat::ta, read_ta_v2, always, is_ta_v2},
    {1, 0, psp_firmware_header_v1_1::size_of, AmdFormat::toc, read_toc, never},
    {1, 0, psp_firmware_header_v1_0::size_of, AmdFormat::sos, read_sos_v1, never, is_sos_v1_0},
    {1, 1, psp_firmware_header_v1_1::size_of, AmdFormat::sos, read_sos_v1, never},
    {1, 2, psp_firmware_header_v1_2::size_of, AmdFormat::sos, read_sos_v1, never},
    {1, 3, psp_firmware_header_v1_3::size_of, AmdFormat::sos, read_sos_v1, never},
    {2, 0, psp_firmware_header_v2_0::size_of, AmdFormat::sos, read_sos_v2_0, always},
    {2, 1, psp_firmware_header_v2_1::size_of, AmdFormat::sos, read_sos_v2_1, always},
    {1, 0, smc_firmware_header_v1_0::size_of, AmdFormat::smu, read_plain, never, is_smu_v1},
    {2, 0, smc_firmware_header_v2_0::size_of, AmdFormat::smu, read_smu_v2_0, never},
    {2, 1, smc_firmware_header_v2_1::size_of, AmdFormat::smu, read_smu_v2_1, never},
    {1, 0, imu_firmware_header_v1_0::size_of, AmdFormat::imu, read_imu, always, is_imu},
    {1, 0, sdma_firmware_header_v1_0::size_of, AmdFormat::sdma, read_sdma_v1, always},
    {1, 1, sdma_firmware_header_v1_1::size_of, AmdFormat::sdma, read_sdma_v1, always},
    {2, 0, sdma_firmware_header_v2_0::size_of, AmdFormat::sdma, read_sdma_v2, always},
    {3, 0, sdma_firmware_header_v3_0::size_of, AmdFormat::sdma, read_sdma_v3, always},
    {1, 0, gfx_firmware_header_v1_0::size_of, AmdFormat::gfx, read_gfx_v1, from_gfx9},
    {2, 0, gfx_firmware_header_v2_0::size_of, AmdFormat::gfx, read_gfx_v2, always},
    {1, 0, mes_firmware_header_v1_0::size_of, AmdFormat::mes, read_mes, always},
    {1, 0, rlc_firmware_header_v1_0::size_of, AmdFormat::rlc, read_plain, always},
    {2, 0, rlc_firmware_header_v2_0::size_of, AmdFormat::rlc, read_rlc_v2_0, always},
    {2, 1, rlc_firmware_header_v2_0::size_of, AmdFormat::rlc, read_rlc_v2_0, never}, // Two gfx8 files.
    {2, 1, rlc_firmware_header_v2_1::size_of, AmdFormat::rlc, read_rlc_v2_1, on_cdna},
    {2, 2, rlc_firmware_header_v2_2::size_of, AmdFormat::rlc, read_rlc_v2_2, never},
    {2, 3, rlc_firmware_header_v2_3::size_of, AmdFormat::rlc, read_rlc_v2_3, never},
    {2, 4, rlc_firmware_header_v2_4::size_of, AmdFormat::rlc, read_rlc_v2_4, never},
    {2, 5, rlc_firmware_header_v2_5::size_of, AmdFormat::rlc, read_rlc_v2_5, never},
};
constexpr HeaderType other_type{0, 0, 0, AmdFormat::other, read_plain, never};

const HeaderType& type_of(const Container& file) {
  for (const HeaderType& type : header_types) {
    const bool fits = type.major == file.layout.header_major && type.minor == file.layout.header_minor &&
                      type.size == file[common::header_size_bytes];
    if (fits && (type.applies == nullptr || type.applies(file))) return type;
  }
  return other_type;
}

void check_sizes(ByteView bytes) {
  if (bytes.size() < common::size_of)
    fail(ErrorKind::bad_input, "it is truncated: {} bytes hold no header", bytes.size());
  if (!is_amd_firmware(bytes)) fail(ErrorKind::bad_input, "it does not start with an AMD firmware header");
  const std::uint64_t stated = common::size_bytes.read(bytes);
  if (stated != bytes.size()) {
    fail(ErrorKind::bad_input, "it is {}: its header states a size of {} bytes, but it has {}",
         stated > bytes.size() ? "truncated" : "too long", stated, bytes.size());
  }
  if (!fits_within(common::ucode_array_offset_bytes.read(bytes), common::ucode_size_bytes.read(bytes), stated)) {
    fail(ErrorKind::bad_input, "its payload lies outside its {} bytes", stated);
  }
}

} // namespace

bool is_amd_firmware(ByteView bytes) {
  if (bytes.size() < common::size_of) return false;
  const std::uint32_t header_size = common::header_size_bytes.read32(bytes);
  const std::uint32_t major = common::header_version_major.read32(bytes);
  return header_size >= common::size_of && header_size <= max_header_size && major >= 1 && major < 16 &&
         common::header_version_minor.read(bytes) < 16;
}

AmdLayout parse_amd_firmware(ByteView bytes) {
  check_sizes(bytes);
  Container file(bytes);
  AmdLayout& layout = file.layout;
  layout.header_major = file[common::header_version_major];
  layout.header_minor = file[common::header_version_minor];
  layout.ip_major = file[common::ip_version_major];
  layout.ip_minor = file[common::ip_version_minor];
  layout.ucode_version = file[common::ucode_version];

  const HeaderType& type = type_of(file);
  const std::uint32_t crc = crc32_of(bytes.subspan(common::size_of));
  layout.format = type.format;
  layout.checksum_verified = crc == file[common::crc32];
  if (type.has_crc(layout) && !layout.checksum_verified) {
    fail(ErrorKind::bad_input, "its checksum fails: the CRC-32 is {:#010x}, but its header states {:#010x}", crc,
         file[common::crc32]);
  }
  type.read(file);
  if (layout.entries.empty()) fail(ErrorKind::bad_input, "it has no payload");
  return std::move(layout);
}

} // namespace baregpu::fw
