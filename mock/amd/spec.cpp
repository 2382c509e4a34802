#include "mock/amd/spec.hpp"

#include "base/bits.hpp"
#include "hw/amd/discovery.hpp"
#include "hw/amd/vm.hpp"

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd;

constexpr hw::Bits bits_of(std::uint64_t mask) {
  return {static_cast<std::uint16_t>(std::countr_zero(mask)), static_cast<std::uint16_t>(std::popcount(mask))};
}

constexpr Generation generation11{
    .entries = {AMDGPU_PDE_PTE, 0, AMDGPU_PTE_TF, bits_of(AMDGPU_PTE_MTYPE_NV10_MASK), {59, 5}},
    .psp_prefix = "MP0",
    .sdma_processor = "F32",
};

constexpr Generation generation12{
    .entries = {AMDGPU_PDE_PTE_GFX12, AMDGPU_PTE_IS_PTE, 0, bits_of(AMDGPU_PTE_MTYPE_GFX12_MASK), {58, 5}},
    .deep_reset = DeepReset::pipe_reset,
    .graphics_pipes = 1,
    .compute_pipes = 2,
    .has_boot_time_tmr = true,
    .needs_graphics_firmware = true,
    .has_long_copy_packet = true,
    .psp_prefix = "MPASP",
    .doorbell_prefix = "GDC_S2A0_",
    .fault_status_suffix = "_LO32",
    .sdma_processor = "MCU",
};

constexpr Generation generation9{
    .is_rdna = false,
    .entries = {AMDGPU_PDE_PTE, 0, AMDGPU_PTE_TF, bits_of(AMDGPU_PTE_MTYPE_VG10_MASK), {59, 5}},
    .queues_per_pipe = 8,
    .scratch_granule = 1024,
    .has_boot_time_tmr = true,
    .psp_prefix = "MP0",
    .sdma_processor = "F32",
};

constexpr Spec all_specs[] = {
    {.name = "gfx1100",
     .product = "AMD Radeon RX 7900 XTX",
     .device_id = 0x744c,
     .revision = 0xc8,
     .kicker_device_id = 0x744b,
     .second_rlc_revision = 0xce,
     .generation = generation11,
     .versions = {{11, 0, 0}, {6, 0, 0}, {3, 0, 0}, {4, 3, 0}, {13, 0, 0}, {6, 0, 0}, {6, 0, 0}, {13, 0, 6}},
     .vram_size = 24560_MiB,
     .shader_engines = 6,
     .units_per_array = 8,
     .power_limit_watts = 327},
    {.name = "gfx1101",
     .product = "AMD Radeon RX 7800 XT",
     .device_id = 0x747e,
     .revision = 0xc8,
     .generation = generation11,
     .versions = {{11, 0, 3}, {6, 0, 3}, {3, 0, 0}, {4, 3, 0}, {13, 0, 10}, {6, 0, 0}, {6, 0, 0}, {13, 0, 6}},
     .vram_size = 16368_MiB,
     .shader_engines = 3,
     .units_per_array = 10,
     .power_limit_watts = 263},
    {.name = "gfx1102",
     .product = "AMD Radeon RX 7600",
     .device_id = 0x7480,
     .revision = 0xcf,
     .generation = generation11,
     .versions = {{11, 0, 2}, {6, 0, 2}, {3, 0, 2}, {4, 3, 1}, {13, 0, 7}, {6, 0, 1}, {6, 0, 2}, {13, 0, 8}},
     .vram_size = 8176_MiB,
     .shader_engines = 2,
     .units_per_array = 8,
     .power_limit_watts = 165},
    {.name = "gfx1200",
     .product = "AMD Radeon RX 9060 XT",
     .device_id = 0x7590,
     .revision = 0xc0,
     .generation = generation12,
     .isa = amdgcn::Isa::rdna4,
     .versions = {{12, 0, 0}, {7, 0, 0}, {4, 1, 0}, {6, 3, 1}, {14, 0, 2}, {7, 0, 0}, {7, 0, 0}, {14, 0, 2}},
     .vram_size = 16304_MiB,
     .shader_engines = 2,
     .units_per_array = 8,
     .power_limit_watts = 160},
    {.name = "gfx1201",
     .product = "AMD Radeon RX 9070 XT",
     .device_id = 0x7550,
     .revision = 0xc0,
     .kicker_device_id = 0x7551,
     .kicker_revision = 0xc8,
     .generation = generation12,
     .isa = amdgcn::Isa::rdna4,
     .versions = {{12, 0, 1}, {7, 0, 1}, {4, 1, 0}, {6, 3, 1}, {14, 0, 3}, {7, 0, 0}, {7, 0, 0}, {14, 0, 2}},
     .vram_size = 16304_MiB,
     .shader_engines = 4,
     .units_per_array = 8,
     .power_limit_watts = 304},
    {.name = "gfx942",
     .product = "AMD Instinct MI300X",
     .device_id = 0x74a1,
     .generation = generation9,
     .isa = amdgcn::Isa::cdna3,
     .versions = {{9, 4, 3}, {4, 4, 2}, {1, 8, 0}, {7, 9, 0}, {13, 0, 6}, {4, 4, 2}, {4, 4, 2}, {13, 0, 3}},
     .vram_size = 196592_MiB,
     .compute_dies = 8,
     .io_dies = 4,
     .sdma_engines = 16,
     .shader_engines = 4,
     .arrays_per_engine = 1,
     .units_per_array = 10,
     .power_limit_watts = 750},
    {.name = "gfx950",
     .product = "AMD Instinct MI350X",
     .device_id = 0x75a0,
     .generation = generation9,
     .isa = amdgcn::Isa::cdna4,
     .versions = {{9, 5, 0}, {4, 4, 4}, {1, 8, 1}, {7, 9, 1}, {13, 0, 12}, {4, 4, 2}, {4, 4, 2}, {13, 0, 11}},
     .vram_size = 294896_MiB,
     .compute_dies = 8,
     .io_dies = 4,
     .sdma_engines = 16,
     .shader_engines = 4,
     .arrays_per_engine = 1,
     .units_per_array = 9,
     .lds_kib = 160,
     .power_limit_watts = 1000},
};

} // namespace

std::span<const Spec> specs() { return all_specs; }

// The first instance of each block lies where AMD's *_ip_offset.h headers put it. No header places the others, so
// their bases are the mock's own: some inside the register BAR, some beyond it.
std::vector<Instance> list_instances(const Spec& spec, bool half_harvested) {
  const Versions& versions = spec.versions;
  std::vector<Instance> list;
  const auto add = [&](Block block, IpVersion version, std::vector<std::uint32_t> bases, unsigned number = 0,
                       unsigned count = 1) {
    const bool harvested = half_harvested && count > 1 && number >= count / 2;
    list.push_back({block, hardware_id(block), number, version, std::move(bases), harvested});
  };

  const std::vector<std::uint32_t> mp = {0x16000, 0xdc0000, 0xe00000, 0xe40000, 0x243fc00};
  add(Block::mp0, versions.mp, mp);
  add(Block::mp1, versions.mp, versions.mp.major >= 14 ? std::vector<std::uint32_t>{0x16000, 0x16200, 0xe00000} : mp);
  add(Block::smuio, versions.smuio, {0x16800, 0x16a00, 0x440000, 0x2401000});
  add(Block::nbio, versions.nbio, {0, 0x14, 0xd20, 0x10400, 0x241b000, 0x4040000, 0x4100000, 0x4200000, 0x4300000});
  add(Block::hdp, versions.hdp, {0xf20, 0x240a400});
  add(Block::osssys, versions.osssys, {0x10a0, 0x240a000});
  for (unsigned die = 0; die < spec.io_dies; ++die) {
    const std::uint32_t base = die == 0 ? 0x1a000 : 0x200000 + (die * 0x10000);
    add(Block::mmhub, versions.mmhub, {base, 0x2408800 + (die * 0x100000)}, die, spec.io_dies);
  }

  if (spec.generation.is_rdna) {
    const std::vector<std::uint32_t> gc = {0x1260, 0xa000, 0x1c000, 0x2402c00};
    add(Block::gc, versions.gc, gc);
    add(Block::sdma, versions.sdma, gc);
    add(Block::sdma, versions.sdma, gc);
    list.back().hardware_id = SDMA1_HWID;
    return list;
  }
  for (unsigned die = 0; die < spec.compute_dies; ++die) {
    const std::uint32_t base = die == 0 ? 0 : 0x30000 + (die * 0x10000);
    add(Block::gc, versions.gc, {base + 0x2000, base + 0xa000}, die, spec.compute_dies);
  }
  for (unsigned engine = 0; engine < spec.sdma_engines; ++engine) {
    const std::uint32_t base = engine == 0  ? 0x1260
                               : engine < 4 ? 0x1d000 + (engine * 0x1000)
                                            : 0x300000 + (engine * 0x1000);
    add(Block::sdma, versions.sdma, {base, 0x2445400 + (engine * 0x400)}, engine, spec.sdma_engines);
  }
  return list;
}

} // namespace baregpu::mock::amd
