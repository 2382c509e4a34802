#include "fw/amd_firmware.hpp"

#include "base/fail.hpp"

namespace baregpu::fw {
namespace {

// In the order of the enumerations.
constexpr std::string_view format_names[] = {"amd-sos", "amd-ta",  "amd-toc", "amd-smu", "amd-sdma",
                                             "amd-gfx", "amd-imu", "amd-rlc", "amd-mes", "amd-ucode"};
constexpr std::string_view part_names[] = {"ucode",
                                           "data",
                                           "jump_table",
                                           "control",
                                           "iram",
                                           "dram",
                                           "iram_1",
                                           "dram_1",
                                           "pptable",
                                           "sos",
                                           "sys_drv",
                                           "kdb",
                                           "toc",
                                           "spl",
                                           "rl",
                                           "soc_drv",
                                           "intf_drv",
                                           "dbg_drv",
                                           "ras_drv",
                                           "ipkeymgr_drv",
                                           "spdm_drv",
                                           "register_list_format",
                                           "register_list",
                                           "restore_list_cntl",
                                           "restore_list_gpm",
                                           "restore_list_srm",
                                           "rlc_p",
                                           "rlc_v",
                                           "global_tap_delays",
                                           "se_tap_delays",
                                           "asd",
                                           "xgmi",
                                           "ras",
                                           "hdcp",
                                           "dtm",
                                           "rap",
                                           "secure_display",
                                           "xgmi_aux",
                                           "unknown"};
static_assert(std::size(format_names) == static_cast<std::size_t>(AmdFormat::other) + 1);
static_assert(std::size(part_names) == static_cast<std::size_t>(AmdPart::unknown) + 1);

std::string name_of(AmdPart part, std::uint32_t id) {
  if (part == AmdPart::se_tap_delays) return fmt::format("se{}_tap_delays", id);
  if (id == 0) return std::string(to_string(part));
  if (part == AmdPart::pptable || part == AmdPart::unknown) return fmt::format("{}_{:#x}", to_string(part), id);
  return fmt::format("{}_aux", to_string(part));
}

} // namespace

std::string_view to_string(AmdFormat format) { return format_names[static_cast<std::size_t>(format)]; }
std::string_view to_string(AmdPart part) { return part_names[static_cast<std::size_t>(part)]; }

Description describe_amd_firmware(ByteView bytes) {
  const AmdLayout layout = parse_amd_firmware(bytes);
  Description description{.format = std::string(to_string(layout.format))};
  for (const AmdLayout::Entry& entry : layout.entries) {
    description.parts.push_back({name_of(entry.part, entry.id), entry.offset, entry.size});
  }
  description.details = {
      {"header_version", fmt::format("{}.{}", layout.header_major, layout.header_minor)},
      {"ip_version", fmt::format("{}.{}", layout.ip_major, layout.ip_minor)},
      {"ucode_version", fmt::format("{:#x}", layout.ucode_version)},
      {"checksum", layout.checksum_verified ? "verified" : "none"},
  };
  if (layout.start_address != 0) {
    description.details.push_back({"start_address", fmt::format("{:#x}", layout.start_address)});
  }
  return description;
}

AmdFirmware::AmdFirmware(const Source& source, const std::string& name, AmdFormat expected) : file_(source.load(name)) {
  try {
    layout_ = parse_amd_firmware(file_.bytes);
  } catch (const Error& error) {
    fail(ErrorKind::firmware, "{}: {}", file_.origin, error.what());
  }
  if (layout_.format != expected) {
    fail(ErrorKind::firmware, "{}: its header, of version {}.{}, is that of {} and not of {}", file_.origin,
         layout_.header_major, layout_.header_minor, to_string(layout_.format), to_string(expected));
  }
  source.check_hash(file_);
}

ByteView AmdFirmware::part(AmdPart part, std::uint32_t id) const {
  const ByteView bytes = optional_part(part, id);
  if (bytes.empty()) fail(ErrorKind::firmware, "{}: it has no {} part", file_.origin, name_of(part, id));
  return bytes;
}

ByteView AmdFirmware::optional_part(AmdPart part, std::uint32_t id) const {
  for (const AmdLayout::Entry& entry : layout_.entries) {
    if (entry.part == part && entry.id == id) return slice(ByteView(file_.bytes), entry.offset, entry.size);
  }
  return {};
}

} // namespace baregpu::fw
