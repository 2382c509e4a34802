#pragma once

#include "mock/nv/firmware.hpp"

namespace baregpu::mock::nv {

struct RomLayout {
  /// Not 0: sizes, offsets and table formats vary with it, as they do between boards.
  std::uint64_t variation = 0;
  /// 1 to 3: an init-from-ROM header of that version comes before the first PCI image.
  unsigned ifr_version = 0;
};

/// A flash ROM in the real layout, and the FWSEC in it.
struct Vbios {
  Bytes rom;
  SecureProgram fwsec;
};

/// Where FWSEC's data has the command's number, and its arguments.
inline constexpr std::uint32_t fwsec_command_offset = 0x32c;
inline constexpr std::uint32_t fwsec_arguments_offset = 0x400;
inline constexpr std::uint32_t fwsec_ucode_id = 9;
inline constexpr std::uint32_t fwsec_newest_version = 3;
inline constexpr std::uint32_t fwsec_older_version = 1;

Vbios build_vbios(const Model& model, const RomLayout& layout);

} // namespace baregpu::mock::nv
