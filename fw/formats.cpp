#include "fw/formats.hpp"

#include "base/elf.hpp"
#include "base/fail.hpp"
#include "fw/amd_discovery.hpp"
#include "fw/amd_firmware.hpp"
#include "fw/nv_vbios.hpp"

namespace baregpu::fw {
namespace {

struct Format {
  /// True for a damaged file too, so that the damage is named.
  bool (*recognises)(ByteView);
  Description (*describe)(ByteView);
};

// AMD's containers have no magic number, so they come late. A VBIOS may follow any prefix.
constexpr Format formats[] = {
    {is_nvidia_container, describe_nvidia_container}, {ElfFile::has_magic, describe_nvidia_elf},
    {is_amd_discovery, describe_amd_discovery},       {is_amd_firmware, describe_amd_firmware},
    {is_nvidia_vbios, describe_nvidia_vbios},
};

} // namespace

Description describe(ByteView bytes) {
  for (const Format& format : formats) {
    if (format.recognises(bytes)) return format.describe(bytes);
  }
  fail(ErrorKind::bad_input, "its {} bytes are in no known firmware format, or are truncated", bytes.size());
}

} // namespace baregpu::fw
