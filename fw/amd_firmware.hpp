#pragma once

#include "fw/formats.hpp"
#include "fw/source.hpp"

namespace baregpu::fw {

/// The containers of amdgpu_ucode.h. `other` is any file with the common header alone understood.
enum class AmdFormat { sos, ta, toc, smu, sdma, gfx, imu, rlc, mes, other };

/// "amd-sos", ...
std::string_view to_string(AmdFormat format);

enum class AmdPart {
  ucode,      ///< The main program: SMU, RLC_G, SDMA (thread 0 in version 2), PFP, ME, MEC, MES.
  data,       ///< The stack of an RS64 engine; MES's data.
  jump_table, ///< Of a version 1 GFX file, whose `ucode` leaves it out.
  control,    ///< Thread 1 of a version 2 SDMA file.
  iram,       ///< IMU and RLC.
  dram,
  iram_1,
  dram_1,
  pptable, ///< An SMU file's power or P2S tables. The id is 0 in version 2.0, which has one.
  // In a secure OS file. Version 2.1 has a second set, with the id `auxiliary_set`.
  sos,
  sys_drv,
  kdb,
  toc, ///< Also the payload of a TOC file.
  spl,
  rl,
  soc_drv,
  intf_drv,
  dbg_drv,
  ras_drv,
  ipkeymgr_drv,
  spdm_drv,
  // RLC.
  register_list_format,
  register_list,
  restore_list_cntl,
  restore_list_gpm,
  restore_list_srm,
  rlc_p,
  rlc_v,
  global_tap_delays,
  se_tap_delays, ///< The id is the shader engine.
  // Trusted applications.
  asd,
  xgmi,
  ras,
  hdcp,
  dtm,
  rap,
  secure_display,
  xgmi_aux,
  unknown, ///< A descriptor of a later type, which is the id.
};

std::string_view to_string(AmdPart part);

inline constexpr std::uint32_t auxiliary_set = 1;

/// What a container's headers say. Every entry lies inside the file, and none is empty.
struct AmdLayout {
  struct Entry {
    AmdPart part;
    std::uint32_t id = 0;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  AmdFormat format = AmdFormat::other;
  std::uint32_t header_major = 0;
  std::uint32_t header_minor = 0;
  std::uint32_t ip_major = 0;
  std::uint32_t ip_minor = 0;
  std::uint32_t ucode_version = 0;
  std::uint32_t feature_version = 0;
  std::uint64_t start_address = 0; ///< Of an RS64 engine or MES.
  bool checksum_verified = false;  ///< False for the formats whose CRC does not cover the file.
  std::vector<Entry> entries;
};

/// Checks sizes, bounds and the CRC. Damage is ErrorKind::bad_input.
AmdLayout parse_amd_firmware(ByteView bytes);

bool is_amd_firmware(ByteView bytes);
Description describe_amd_firmware(ByteView bytes);

/// A checked file. Every failure is ErrorKind::firmware, with the file's name and the cause.
class AmdFirmware {
public:
  /// Loads, parses and compares with the manifest. `name` is like "amdgpu/gc_11_0_0_mec.bin".
  AmdFirmware(const Source& source, const std::string& name, AmdFormat expected);

  const std::string& name() const { return file_.name; }
  const AmdLayout& layout() const { return layout_; }

  /// The views last as long as this object, which may be moved.
  ByteView part(AmdPart part, std::uint32_t id = 0) const;
  /// Empty if the file lacks it.
  ByteView optional_part(AmdPart part, std::uint32_t id = 0) const;

private:
  File file_;
  AmdLayout layout_;
};

} // namespace baregpu::fw
