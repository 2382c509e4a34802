#include "drivers/am/card.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "fw/amd_discovery.hpp"
#include "hw/amd/discovery.hpp"
#include "hw/regs/gc.hpp"
#include "hw/regs/mmhub.hpp"
#include "hw/regs/nbio.hpp"

#include <algorithm>

namespace baregpu::am {
namespace {

using namespace hw::amd;
using namespace hw::amd::discovery;

/// Of the registers that say where the card's own boot has put VRAM.
constexpr unsigned memory_unit_shift = 24;

std::vector<Registers> instances_of(Link& link, const fw::Discovery& discovery, Block block) {
  std::vector<Registers> instances;
  for (const fw::IpBlock& found : discovery.instances(hardware_id(block))) {
    if (found.instance >= 32) continue;
    instances.emplace_back(link, RegisterTable(block, found.version), found.instance,
                           std::vector<std::uint64_t>(found.bases.begin(), found.bases.end()));
  }
  if (instances.empty()) fail(ErrorKind::device_fault, "the discovery table lists no {} block", to_string(block));
  return instances;
}

/// As for amdgpu, an I/O die is there if all its SDMA engines are, or one of their two pairs.
bool has_io_die(std::span<const Registers> sdma, std::uint32_t die) {
  std::uint32_t engines = 0;
  for (const Registers& engine : sdma) {
    if (engine.instance() / sdma_engines_per_die == die) engines |= 1U << (engine.instance() % sdma_engines_per_die);
  }
  return die == 0 || engines == 0xf || engines == 0x3 || engines == 0xc;
}

} // namespace

Card::Card(bus::PciFunction& function)
    : link(function), vram(function.map_bar(vram_bar)), doorbells(function.map_bar(doorbell_bar)) {
  // A card that was just plugged in or powered up may still be running its own boot.
  constexpr std::uint32_t board_ready = 0x80000000;
  const bool booted = try_poll(link.clock(), 2s, [&] { return (link.read(mmMP0_SMN_C2PMSG_33) & board_ready) != 0; });
  vram_size = std::uint64_t{link.read_memory_size()} << 20;
  if (vram_size == 0 && !booted) fail_timeout(2s, "the card's own boot to bring up its memory");
  if (vram_size == 0)
    fail(ErrorKind::unsupported, "the card has no VRAM of its own: integrated GPUs are not supported");

  find_blocks(read_discovery());
  find_memory();
}

void Card::read_vram(mm::VramAddress address, MutableBytes out) {
  if (fits_within(address.value, out.size(), vram.size())) {
    vram.read(address.value, out);
    return;
  }
  constexpr std::uint32_t in_vram = 0x80000000;
  for (std::uint64_t done = 0; done < out.size(); done += 4) {
    const std::uint64_t position = address.value + done;
    link.write(mmMM_INDEX, low32(position) | in_vram);
    if (done == 0 || position % in_vram == 0) link.write(mmMM_INDEX_HI, low32(position >> 31));
    store(out, done, link.read(mmMM_DATA));
  }
}

fw::Discovery Card::read_discovery() {
  const auto header_at = [&](mm::VramAddress address) {
    Bytes header(align_up(binary_header::binary_size.offset + binary_header::binary_size.size, 4));
    read_vram(address, header);
    return header;
  };
  mm::VramAddress address{vram_size - DISCOVERY_TMR_OFFSET};
  Bytes header = header_at(address);
  if (binary_header::binary_signature.read(header) != BINARY_SIGNATURE && link.read(mmDRIVER_SCRATCH_2) != 0) {
    // Firmware that puts the table elsewhere says where.
    const std::uint32_t low = link.read(mmDRIVER_SCRATCH_0);
    address = {align_down(join32(link.read(mmDRIVER_SCRATCH_1), low), 4)};
    header = header_at(address);
  }

  // Past a small BAR every dword is a round trip, so fetch no more than the table says it has.
  Bytes table(std::max<std::uint64_t>(align_up(binary_header::binary_size.read(header), 4), binary_header::size_of));
  read_vram(address, table);
  link.check();
  try {
    return fw::parse_amd_discovery(table);
  } catch (const Error& error) {
    fail(ErrorKind::device_fault, "the card's discovery table is damaged: {}", error.what());
  }
}

void Card::find_blocks(const fw::Discovery& discovery) {
  const std::vector<fw::IpBlock> cores = discovery.instances(GC_HWID);
  const std::vector<fw::IpBlock> engines = discovery.instances(SDMA0_HWID);
  if (cores.empty() || engines.empty() || !discovery.gc) {
    fail(ErrorKind::device_fault, "the discovery table does not describe a graphics core and its SDMA");
  }
  chip_ = &chip_for(cores.front().version);
  sdma_version_ = engines.front().version;
  sdma_engine_count_ = low32(engines.size() + discovery.instances(SDMA1_HWID).size());

  nbio_ = instances_of(link, discovery, Block::nbio);
  mp0_ = instances_of(link, discovery, Block::mp0);
  mp1_ = instances_of(link, discovery, Block::mp1);
  osssys_ = instances_of(link, discovery, Block::osssys);
  gc_ = instances_of(link, discovery, Block::gc);
  mmhub_ = instances_of(link, discovery, Block::mmhub);

  const bool many_dies = chip_->generation == Generation::cdna3;
  if (many_dies) {
    sdma_ = instances_of(link, discovery, Block::sdma);
    std::erase_if(mmhub_, [&](const Registers& hub) { return !has_io_die(sdma_, hub.instance()); });
    if (mmhub_.empty()) fail(ErrorKind::device_fault, "the discovery table lists no memory hub on a working die");
    link.set_indirect_port({nbio().address(nbio::regBIF_BX0_PCIE_INDEX2), nbio().address(nbio::regBIF_BX0_PCIE_DATA2),
                            nbio().address(nbio::regBIF_BX0_PCIE_INDEX2_HI)});
  } else {
    link.set_indirect_port(
        {nbio().address(nbio::regBIF_BX_PF0_RSMU_INDEX), nbio().address(nbio::regBIF_BX_PF0_RSMU_DATA)});
  }

  const fw::GcInfo& info = *discovery.gc;
  const auto sane = [](std::uint32_t count) { return count >= 1 && count <= 64; };
  if (!std::ranges::all_of(std::array{info.shader_engines, info.arrays_per_engine, info.compute_units_per_array,
                                      info.max_scratch_slots_per_cu, info.max_waves_per_simd},
                           sane)) {
    fail(ErrorKind::device_fault, "the discovery table's description of the shader array makes no sense");
  }
  const std::uint32_t simds_per_unit = many_dies ? 4 : 2;
  shaders_ = {.engines = info.shader_engines,
              .compute_units = info.shader_engines * info.arrays_per_engine * info.compute_units_per_array,
              .scratch_slots_per_unit = info.max_scratch_slots_per_cu,
              .waves_per_unit = info.max_waves_per_simd * simds_per_unit};
}

void Card::find_memory() {
  const Registers& hub = mmhub_.front();
  if (chip_->generation == Generation::cdna3) {
    // Unlike RDNA's, this graphics core has power before its firmware is loaded.
    const Registers& core = gc_.front();
    aperture_start_ = hub.read(mmhub::MC_VM_FB_LOCATION_BASE__FB_BASE);
    physical_base_ = core.read(gc::regMC_VM_FB_OFFSET);
    if (const std::uint32_t last_node = core.read(gc::MC_VM_XGMI_LFB_CNTL__PF_MAX_REGION); last_node != 0) {
      hive_ = {.size = last_node + 1,
               .node = core.read(gc::MC_VM_XGMI_LFB_CNTL__PF_LFB_REGION),
               .segment_size = std::uint64_t{core.read(gc::MC_VM_XGMI_LFB_SIZE__PF_LFB_SIZE)} << memory_unit_shift};
    }
  } else {
    aperture_start_ = hub.read(mmhub::MMMC_VM_FB_LOCATION_BASE__FB_BASE);
    physical_base_ = hub.read(mmhub::regMMMC_VM_FB_OFFSET);
  }
  aperture_start_ <<= memory_unit_shift;
  physical_base_ <<= memory_unit_shift;
  aperture_last_ = aperture_start_ + (hive_.size > 1 ? hive_.size * hive_.segment_size : vram_size) - 1;
}

std::uint64_t Card::aperture_address(mm::VramAddress address) const {
  return aperture_start_ + (hive_.node * hive_.segment_size) + address.value;
}

std::uint64_t Card::physical_address(mm::VramAddress address) const {
  return physical_base_ + (hive_.node * hive_.segment_size) + address.value;
}

} // namespace baregpu::am
