#pragma once

#include "base/function_ref.hpp"
#include "fw/nv_firmware.hpp"

namespace baregpu::fw {

/// FWSEC, the VBIOS's program that sets up the write-protected region on Ampere and Ada, and takes it down.
struct Fwsec {
  std::uint32_t descriptor_version = 0; ///< Turing's is 2. Only the place and image of that one are read.
  std::uint64_t rom_offset = 0;         ///< Of the image.
  Bytes image;
  FalconLayout layout;
  Bytes signatures;
  std::uint32_t signature_versions = 0; ///< A bit for each fuse version that has a signature.
  std::uint32_t interface_offset = 0;   ///< In its data.

  /// With the command to put its 1 MiB of run-time data (FRTS) at this address in VRAM.
  SignedProgram for_frts(std::uint32_t fuse_version, std::uint64_t frts_offset) const;
  /// With the command to restore the firmware that runs when no driver does.
  SignedProgram for_shutdown(std::uint32_t fuse_version) const;
};

struct Vbios {
  std::vector<Part> images; ///< The chain of PCI images.
  std::string version;      ///< Empty if the ROM does not say.
  Fwsec fwsec;
};

/// Fills `out` from an offset in the ROM. It is never asked for bytes past the end.
using RomReader = FunctionRef<void(std::uint64_t offset, MutableBytes out)>;

/// Reads only what it needs, since a card's ROM is slow. Damage is ErrorKind::bad_input.
Vbios parse_vbios(std::uint64_t rom_size, RomReader read);

bool is_nvidia_vbios(ByteView bytes);
Description describe_nvidia_vbios(ByteView bytes);

} // namespace baregpu::fw
