#include "drivers/am/soc.hpp"

#include "base/bits.hpp"
#include "hw/amd/doorbells.hpp"
#include "hw/regs/nbio.hpp"

namespace baregpu::am {

using namespace hw::amd;
using namespace hw::amd::nbio;

struct Soc::Layout {
  /// An unused byte offset in the register BAR, where the HDP flush registers are made to appear.
  std::uint32_t register_hole;
  std::uint32_t compute_doorbell;
  void (*start)(Card&);
  /// Null where the doorbells reach the command processor without a port.
  const Register* compute_ports[2];
  void (*route_sdma)(Card&);
};

namespace {

constexpr std::uint32_t sdma_doorbell_dwords = 20;
constexpr std::uint32_t sdma_awid = 0xe;

void start_single_die(Card& card) {
  if (card.nbio().version() == IpVersion{4, 3, 1}) return;
  card.nbio().update({{RCC_DEV0_EPF2_STRAP2__STRAP_NO_SOFT_RESET_DEV0_F2, 0}});
}

/// The other I/O dies' bus interfaces are reached by a die number above the register's address.
void write_on_die(Card& card, std::uint32_t die, const Register& reg, std::uint32_t value) {
  const std::uint64_t die_base = die == 0 ? 0 : (std::uint64_t{die} << 32) | (std::uint64_t{1} << 34);
  card.link.write_indirect(die_base + (card.nbio().address(reg) * 4), value);
}

void start_many_dies(Card& card) {
  const Registers& nbio = card.nbio();
  // Doorbells must not be passed to compute dies that are not there.
  std::uint32_t absent = 0xff;
  for (const Registers& gc : card.gc()) absent &= ~(1U << gc.instance());
  nbio.write(regXCC_DOORBELL_FENCE, absent);
  nbio.write(regBIFC_GFX_INT_MONITOR_MASK, 0x7ff);
  for (const Registers& hub : card.mmhub().subspan(1)) {
    write_on_die(card, hub.instance(), regXCC_DOORBELL_FENCE, nbio.encode({{XCC_DOORBELL_FENCE__SHUB_SLV_MODE, 1}}));
  }
  nbio.write(regBIFC_DOORBELL_ACCESS_EN_PF, 0xfffff);
}

void route_sdma_rdna3(Card& card) {
  card.nbio().update(
      {{S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_ENABLE, 1},
       {S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_AWID, sdma_awid},
       {S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_RANGE_OFFSET, Soc::sdma_doorbell(0).dword()},
       {S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_RANGE_SIZE, sdma_doorbell_dwords * card.sdma_engine_count()},
       {S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_AWADDR_31_28_VALUE, 3}});
}

void route_sdma_rdna4(Card& card) {
  card.nbio().update(
      {{GDC_S2A0_S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_ENABLE, 1},
       {GDC_S2A0_S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_AWID, sdma_awid},
       {GDC_S2A0_S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_RANGE_OFFSET, Soc::sdma_doorbell(0).dword()},
       {GDC_S2A0_S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_RANGE_SIZE,
        sdma_doorbell_dwords * card.sdma_engine_count()},
       {GDC_S2A0_S2A_DOORBELL_ENTRY_2_CTRL__S2A_DOORBELL_PORT2_AWADDR_31_28_VALUE, 3}});
}

void route_sdma_many_dies(Card& card) {
  struct Port {
    const Register& control;
    std::uint32_t awid;
    std::uint32_t address_top;
  };
  static constexpr Port ports[sdma_engines_per_die] = {{regS2A_DOORBELL_ENTRY_1_CTRL, 0xe, 1},
                                                       {regS2A_DOORBELL_ENTRY_2_CTRL, 0x8, 2},
                                                       {regS2A_DOORBELL_ENTRY_5_CTRL, 0x9, 8},
                                                       {regS2A_DOORBELL_ENTRY_6_CTRL, 0xa, 9}};
  const Registers& nbio = card.nbio();
  std::uint32_t count = 0;
  for (const Registers& engine : card.sdma()) {
    // The range entries are consecutive registers, and all entries and ports have their fields in the same places.
    card.link.write(
        nbio.address(regDOORBELL0_CTRL_ENTRY_1) + engine.instance(),
        nbio.encode({{DOORBELL0_CTRL_ENTRY_1__BIF_DOORBELL1_RANGE_OFFSET_ENTRY, Soc::sdma_doorbell(count++).dword()},
                     {DOORBELL0_CTRL_ENTRY_1__BIF_DOORBELL1_RANGE_SIZE_ENTRY, sdma_doorbell_dwords}}));
    const Port& port = ports[engine.instance() % sdma_engines_per_die];
    write_on_die(card, engine.instance() / sdma_engines_per_die, port.control,
                 nbio.encode({{S2A_DOORBELL_ENTRY_1_CTRL__S2A_DOORBELL_PORT1_ENABLE, 1},
                              {S2A_DOORBELL_ENTRY_1_CTRL__S2A_DOORBELL_PORT1_AWID, port.awid},
                              {S2A_DOORBELL_ENTRY_1_CTRL__S2A_DOORBELL_PORT1_RANGE_OFFSET, port.awid},
                              {S2A_DOORBELL_ENTRY_1_CTRL__S2A_DOORBELL_PORT1_RANGE_SIZE, sdma_doorbell_dwords},
                              {S2A_DOORBELL_ENTRY_1_CTRL__S2A_DOORBELL_PORT1_AWADDR_31_28_VALUE, port.address_top}}));
  }
}

constexpr Soc::Layout nbio_7_9{
    0x1a000, AMDGPU_DOORBELL_LAYOUT1_MEC_RING_START, start_many_dies, {}, route_sdma_many_dies};
constexpr Soc::Layout nbio_4_3{0x7f000,
                               AMDGPU_NAVI10_DOORBELL_MEC_RING0,
                               start_single_die,
                               {&regS2A_DOORBELL_ENTRY_0_CTRL, &regS2A_DOORBELL_ENTRY_3_CTRL},
                               route_sdma_rdna3};
constexpr Soc::Layout nbif_6_3{0x7f000,
                               AMDGPU_NAVI10_DOORBELL_MEC_RING0,
                               start_single_die,
                               {&regGDC_S2A0_S2A_DOORBELL_ENTRY_0_CTRL, &regGDC_S2A0_S2A_DOORBELL_ENTRY_3_CTRL},
                               route_sdma_rdna4};

} // namespace

std::optional<HdpHandshake> hdp_handshake_for_peers(const Card& card) {
  if (card.link.function().limits().shared_bus == nullptr || card.hive().size > 1) return std::nullopt;
  const Registers& nbio = card.nbio();
  return HdpHandshake{.request = low32(nbio.address(regBIF_BX_PF0_GPU_HDP_FLUSH_REQ)),
                      .done = low32(nbio.address(regBIF_BX_PF0_GPU_HDP_FLUSH_DONE)),
                      .compute_bit = nbio.encode({{BIF_BX_PF0_GPU_HDP_FLUSH_DONE__CP2, 1}}),
                      .sdma_bit = nbio.encode({{BIF_BX_PF0_GPU_HDP_FLUSH_DONE__SDMA0, 1}})};
}

Soc::Soc(Card& card)
    : card_(card), layout_(by_generation(card.chip().generation, nbio_7_9, nbio_4_3, nbif_6_3)),
      slow_round_trips_(card.link.function().limits().slow_round_trips) {}

void Soc::start() {
  const Registers& nbio = card_.nbio();
  layout_.start(card_);
  nbio.write(regBIF_BX0_REMAP_HDP_MEM_FLUSH_CNTL, layout_.register_hole);
  nbio.write(regBIF_BX0_REMAP_HDP_REG_FLUSH_CNTL, layout_.register_hole + 4);
  nbio.update({{RCC_DEV0_EPF0_RCC_DOORBELL_APER_EN__BIF_DOORBELL_APER_EN, 1}});
}

void Soc::route_compute_doorbells() {
  if (layout_.compute_ports[0] == nullptr) return;
  // Enabled, with the graphics core's two write ids and its address bits, as amdgpu's gc_doorbell_init has them.
  card_.nbio().write(*layout_.compute_ports[0], 0x30000007);
  card_.nbio().write(*layout_.compute_ports[1], 0x3000000d);
}

void Soc::route_sdma_doorbells() { layout_.route_sdma(card_); }

void Soc::flush_hdp() {
  bus::memory_barrier();
  card_.link.write(layout_.register_hole / 4, 0);
  // The read holds the next write back until the flush is done. A slow bus leaves that much time anyway.
  if (!slow_round_trips_) card_.link.check();
}

Doorbell Soc::compute_doorbell() const { return {layout_.compute_doorbell}; }

Doorbell Soc::sdma_doorbell(std::uint32_t engine) {
  static_assert(AMDGPU_NAVI10_DOORBELL_sDMA_ENGINE0 == AMDGPU_DOORBELL_LAYOUT1_sDMA_ENGINE_START);
  return {AMDGPU_NAVI10_DOORBELL_sDMA_ENGINE0 + (engine * sdma_doorbell_dwords / 2)};
}

} // namespace baregpu::am
