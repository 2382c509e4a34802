#pragma once

#include "hw/amd_registers.hpp"

namespace baregpu::am {

/// Each block picks its table or its implementation by this, once.
enum class Generation { cdna3, rdna3, rdna4 };

/// What the graphics core's version decides.
struct Chip {
  hw::amd::IpVersion gc;
  Generation generation;
  std::string_view architecture;
  std::uint32_t elf_machine;     ///< EF_AMDGPU_MACH
  std::uint32_t generic_machine; ///< That of code for the whole family.
  std::uint32_t wave_size;
  std::uint32_t max_shared_bytes;
  /// The top of VRAM that is left to firmware. Its true size varies with the VBIOS, so this is generous.
  std::uint64_t firmware_vram;
};

/// ErrorKind::unsupported for any other version.
const Chip& chip_for(hw::amd::IpVersion gc);

/// For messages: "gfx1100", or the number if the driver does not know it.
std::string describe_elf_machine(std::uint32_t machine);

template <typename Choice> Choice& by_generation(Generation generation, Choice& cdna3, Choice& rdna3, Choice& rdna4) {
  Choice* const choices[] = {&cdna3, &rdna3, &rdna4};
  return *choices[static_cast<std::size_t>(generation)];
}

} // namespace baregpu::am
