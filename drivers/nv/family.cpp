#include "drivers/nv/family.hpp"

#include "base/fail.hpp"
#include "drivers/nv/qmd.hpp"
#include "hw/nv/registers.hpp"
#include "hw/nv/rm.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr std::uint32_t shared_up_to_100[] = {8, 16, 32, 64, 100};
constexpr std::uint32_t shared_up_to_228[] = {8, 16, 32, 64, 100, 132, 164, 196, 228};

const Family families[] = {
    {"ga10", NV_PMC_BOOT_42_ARCHITECTURE_GA100, 86, 0x86, AMPERE_CHANNEL_GPFIFO_A, AMPERE_COMPUTE_B, AMPERE_DMA_COPY_B,
     qmd_v3, hw::nv_bank0_sm80, shared_up_to_100},
    {"ad10", NV_PMC_BOOT_42_ARCHITECTURE_AD100, 89, 0x89, AMPERE_CHANNEL_GPFIFO_A, ADA_COMPUTE_A, AMPERE_DMA_COPY_B,
     qmd_v3, hw::nv_bank0_sm80, shared_up_to_100},
    {"gh10", NV_PMC_BOOT_42_ARCHITECTURE_GH100, 90, 0x90, HOPPER_CHANNEL_GPFIFO_A, HOPPER_COMPUTE_A, HOPPER_DMA_COPY_A,
     qmd_v4, hw::nv_bank0_sm90, shared_up_to_228},
    {"gb20", NV_PMC_BOOT_42_ARCHITECTURE_GB200, 120, 0xa4, BLACKWELL_CHANNEL_GPFIFO_B, BLACKWELL_COMPUTE_B,
     BLACKWELL_DMA_COPY_B, qmd_v5, hw::nv_bank0_sm120, shared_up_to_100},
};

} // namespace

std::string Family::chip_name(std::uint32_t implementation) const {
  return fmt::format("{}{}", name_prefix, implementation);
}

const Family& family_of(std::uint32_t architecture, std::uint32_t implementation) {
  // Outside Hopper, implementation 0 is a data-centre chip with classes of its own, and those above 7 are Tegras.
  const bool is_known = architecture == NV_PMC_BOOT_42_ARCHITECTURE_GH100 ? implementation == 0
                                                                          : implementation >= 2 && implementation <= 7;
  for (const Family& family : families) {
    if (family.architecture == architecture && is_known) return family;
  }
  fail(ErrorKind::unsupported,
       "the NVIDIA chip with architecture {:#x} and implementation {:#x} is not a GA10x, AD10x, GH100 or GB20x",
       architecture, implementation);
}

} // namespace baregpu::nv
