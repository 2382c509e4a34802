#include "drivers/am/ih.hpp"

#include "base/bits.hpp"
#include "hw/regs/nbio.hpp"
#include "hw/regs/osssys.hpp"

#include <bit>

namespace baregpu::am {
namespace {

using namespace hw::amd::osssys;
using namespace hw::amd::nbio;

constexpr std::uint32_t interrupt_ring_bytes = 256_KiB;
constexpr std::uint32_t entry_bytes = 32;
constexpr std::uint32_t data_offset = 16;
constexpr std::uint32_t gpu_address_space = 4;

} // namespace

Ih::Ih(Card& card, mm::VramAllocator& vram)
    : card_(card), ring_(vram.allocate(interrupt_ring_bytes, mm::Reach::visible)),
      write_back_(vram.allocate(mm::page_size, mm::Reach::visible)) {}

void Ih::clear_overflow() {
  // The flag clears on a rising edge.
  const Registers& ih = card_.osssys();
  const std::uint32_t control = ih.read(regIH_RB_CNTL);
  ih.write({{IH_RB_CNTL__WPTR_OVERFLOW_CLEAR, 1}}, control);
  ih.write({{IH_RB_CNTL__WPTR_OVERFLOW_CLEAR, 0}}, control);
}

void Ih::start(std::uint64_t dummy_page) {
  const Registers& ih = card_.osssys();
  bus::PciFunction& function = card_.link.function();
  const bool messages = function.limits().interrupts;
  ih.update({{IH_RB_CNTL__RB_ENABLE, 0}, {IH_RB_CNTL__ENABLE_INTR, 0}});

  card_.nbio().write(regBIF_BX0_INTERRUPT_CNTL2, low32(dummy_page >> 8));
  card_.nbio().update(
      {{BIF_BX0_INTERRUPT_CNTL__IH_DUMMY_RD_OVERRIDE, 0}, {BIF_BX0_INTERRUPT_CNTL__IH_REQ_NONSNOOP_EN, 0}});

  ih.write64(regIH_RB_BASE, regIH_RB_BASE_HI, card_.aperture_address(ring_.address()) >> 8);
  ih.update({{IH_RB_CNTL__MC_SPACE, gpu_address_space},
             {IH_RB_CNTL__RB_SIZE, std::countr_zero(interrupt_ring_bytes / 4)},
             {IH_RB_CNTL__WPTR_OVERFLOW_ENABLE, 1},
             {IH_RB_CNTL__WPTR_OVERFLOW_CLEAR, 0},
             {IH_RB_CNTL__WPTR_WRITEBACK_ENABLE, 1},
             {IH_RB_CNTL__MC_SNOOP, 1},
             {IH_RB_CNTL__MC_RO, 0},
             {IH_RB_CNTL__MC_VMID, 0},
             // The next message then waits for the read pointer to be written.
             {IH_RB_CNTL__RPTR_REARM, messages}});
  ih.write64(regIH_RB_WPTR_ADDR_LO, regIH_RB_WPTR_ADDR_HI, card_.aperture_address(write_back_.address()));
  ih.write(regIH_RB_WPTR, 0);
  ih.write(regIH_RB_RPTR, 0);
  ih.write({{IH_DOORBELL_RPTR__ENABLE, 0}});
  read_offset_ = 0;

  if (ih.table().has(regIH_MSI_STORM_CTRL)) {
    // A kernel that faults in every wave would otherwise send a message for each.
    ih.update({{IH_STORM_CLIENT_LIST_CNTL__CLIENT18_IS_STORM_CLIENT, 1}});
    ih.update({{IH_INT_FLOOD_CNTL__FLOOD_CNTL_ENABLE, 1}});
    ih.update({{IH_MSI_STORM_CTRL__DELAY, 3}});
  }

  if (messages) function.enable_interrupts();
  clear_overflow();
  ih.update({{IH_RB_CNTL__RB_ENABLE, 1}, {IH_RB_CNTL__ENABLE_INTR, 1}});
}

bool Ih::drain(FunctionRef<bool(std::uint32_t, std::uint32_t)> wanted, FunctionRef<void(const Interrupt&)> handle) {
  const Registers& ih = card_.osssys();
  const std::uint32_t pointer = ih.read(regIH_RB_WPTR);
  const auto write_offset =
      low32(align_down(ih.decode(IH_RB_WPTR__OFFSET, pointer) * 4 % interrupt_ring_bytes, entry_bytes));
  const bool overflowed = ih.decode(IH_RB_WPTR__RB_OVERFLOW, pointer) != 0;
  if (overflowed) {
    // The oldest entry that has not been overwritten.
    read_offset_ = (write_offset + entry_bytes) % interrupt_ring_bytes;
    clear_overflow();
  }
  if (read_offset_ == write_offset) return true;

  const bus::Window ring = ring_.window();
  for (; read_offset_ != write_offset; read_offset_ = (read_offset_ + entry_bytes) % interrupt_ring_bytes) {
    const std::uint32_t header = ring.read32(read_offset_);
    Interrupt interrupt{.client = header & 0xff, .source = (header >> 8) & 0xff};
    if (!wanted(interrupt.client, interrupt.source)) continue;
    ring.read(read_offset_ + data_offset, writable_object_bytes(interrupt.data));
    handle(interrupt);
  }
  ih.write(regIH_RB_RPTR, read_offset_);
  return !overflowed;
}

} // namespace baregpu::am
