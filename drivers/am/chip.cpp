#include "drivers/am/chip.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

namespace baregpu::am {
namespace {

// The machine numbers are from LLVM's BinaryFormat/ELF.h, and the names from amdkfd's kgd2kfd_probe.
constexpr Chip chips[] = {
    {{9, 4, 3}, Generation::cdna3, "gfx942", 0x4c, 0x5f, 64, 64_KiB, 512_MiB},
    {{9, 4, 4}, Generation::cdna3, "gfx942", 0x4c, 0x5f, 64, 64_KiB, 512_MiB},
    {{9, 5, 0}, Generation::cdna3, "gfx950", 0x4f, 0x5f, 64, 160_KiB, 512_MiB},
    {{11, 0, 0}, Generation::rdna3, "gfx1100", 0x41, 0x54, 32, 64_KiB, 128_MiB},
    {{11, 0, 2}, Generation::rdna3, "gfx1102", 0x47, 0x54, 32, 64_KiB, 128_MiB},
    {{11, 0, 3}, Generation::rdna3, "gfx1101", 0x46, 0x54, 32, 64_KiB, 128_MiB},
    {{12, 0, 0}, Generation::rdna4, "gfx1200", 0x48, 0x59, 32, 64_KiB, 128_MiB},
    {{12, 0, 1}, Generation::rdna4, "gfx1201", 0x4e, 0x59, 32, 64_KiB, 128_MiB},
};

} // namespace

const Chip& chip_for(hw::amd::IpVersion gc) {
  for (const Chip& chip : chips) {
    if (chip.gc == gc) return chip;
  }
  fail(ErrorKind::unsupported, "AMD GPUs with graphics core {} are not supported", to_string(gc));
}

std::string describe_elf_machine(std::uint32_t machine) {
  for (const Chip& chip : chips) {
    if (chip.elf_machine == machine) return std::string(chip.architecture);
  }
  return fmt::format("another architecture (EF_AMDGPU_MACH {:#x})", machine);
}

} // namespace baregpu::am
