#include "mock/nv/model.hpp"

#include "hw/nv/rm.hpp"

#include <fmt/core.h>

#include <array>

namespace baregpu::mock::nv {

std::string Model::firmware_path(std::string_view file) const {
  return fmt::format("nvidia/{}/gsp/{}-{}.bin", name, file, firmware_version);
}

std::span<const Model> models() {
  static constexpr auto all = std::to_array<Model>({
      {.name = "ga102",
       .product = "NVIDIA GeForce RTX 3090",
       .generation = Generation::ampere,
       .pci_device = 0x2204,
       .chip_id = 0x172,
       .vram_mib = 24576,
       .signature_section = ".fwsignature_ga10x",
       .compute_class = AMPERE_COMPUTE_B,
       .copy_class = AMPERE_DMA_COPY_B,
       .compute_capability = 86,
       .sm_version = NV2080_CTRL_GR_INFO_SM_VERSION_8_06,
       .gpcs = 7,
       .tpcs_per_gpc = 6,
       .tpcs = 41,
       .warps_per_sm = 48,
       .shared_kib_per_sm = 100},
      {.name = "ad102",
       .product = "NVIDIA GeForce RTX 4090",
       .generation = Generation::ada,
       .pci_device = 0x2684,
       .chip_id = 0x192,
       .vram_mib = 24564,
       .signature_section = ".fwsignature_ad10x",
       .compute_class = ADA_COMPUTE_A,
       .copy_class = AMPERE_DMA_COPY_B,
       .compute_capability = 89,
       .sm_version = NV2080_CTRL_GR_INFO_SM_VERSION_8_09,
       .gpcs = 12,
       .tpcs_per_gpc = 6,
       .tpcs = 64,
       .warps_per_sm = 48,
       .shared_kib_per_sm = 100},
      {.name = "gh100",
       .product = "NVIDIA H100 PCIe",
       .generation = Generation::hopper,
       .pci_device = 0x2331,
       .chip_id = 0x180,
       .vram_mib = 81559,
       .signature_section = ".fwsignature_gh100",
       .compute_class = HOPPER_COMPUTE_A,
       .copy_class = HOPPER_DMA_COPY_A,
       .compute_capability = 90,
       .sm_version = NV2080_CTRL_GR_INFO_SM_VERSION_9_00,
       .gpcs = 8,
       .tpcs_per_gpc = 9,
       .tpcs = 57,
       .warps_per_sm = 64,
       .shared_kib_per_sm = 228},
      {.name = "gb202",
       .product = "NVIDIA GeForce RTX 5090",
       .generation = Generation::blackwell,
       .pci_device = 0x2b85,
       .chip_id = 0x1b2,
       .vram_mib = 32607,
       .signature_section = ".fwsignature_gb20x",
       .compute_class = BLACKWELL_COMPUTE_B,
       .copy_class = BLACKWELL_DMA_COPY_B,
       .compute_capability = 120,
       .sm_version = NV2080_CTRL_GR_INFO_SM_VERSION_10_04,
       .gpcs = 12,
       .tpcs_per_gpc = 8,
       .tpcs = 85,
       .warps_per_sm = 48,
       .shared_kib_per_sm = 100},
  });
  return all;
}

} // namespace baregpu::mock::nv
