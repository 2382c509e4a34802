#include "mock/amd/interrupt_ring.hpp"

#include "base/bits.hpp"
#include "hw/regs/osssys.hpp"
#include "mock/amd/port.hpp"

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd::osssys;

constexpr std::uint32_t vector_size = 32;
/// IH_RB_CNTL.MC_SPACE for addresses that go through the memory hub; lower values mean bus addresses.
constexpr std::uint32_t virtual_space = 4;

} // namespace

InterruptRing::InterruptRing(Asic& asic) : asic_(asic), unit_(asic.registers.unit(Block::osssys)) {
  unit_.cell(regIH_RB_RPTR).after_write = [this](std::uint32_t) { move_read_pointer(unit_.value(regIH_RB_RPTR)); };
  unit_.cell(regIH_RB_CNTL).after_write = [this](std::uint32_t) {
    if (unit_.get(IH_RB_CNTL__WPTR_OVERFLOW_CLEAR) != 0) unit_.set(IH_RB_WPTR__RB_OVERFLOW, 0);
    if (!is_enabled()) is_armed_ = true;
  };
}

bool InterruptRing::is_enabled() { return unit_.get(IH_RB_CNTL__RB_ENABLE) != 0; }

bool InterruptRing::has_doorbell(std::uint32_t index) {
  return unit_.get(IH_DOORBELL_RPTR__ENABLE) != 0 && unit_.get(IH_DOORBELL_RPTR__OFFSET) == index;
}

bool InterruptRing::ring(const Doorbell& doorbell) {
  if (!has_doorbell(doorbell.index)) return false;
  if (asic_.nbio->routes_to_interrupts(doorbell.index)) move_read_pointer(low32(doorbell.value));
  return true;
}

void InterruptRing::move_read_pointer(std::uint32_t offset) {
  unit_.value(regIH_RB_RPTR) = offset & low32(unit_.bits(IH_RB_RPTR__OFFSET).mask());
  is_armed_ = true;
  if (is_enabled() && unit_.get(IH_RB_RPTR__OFFSET) != unit_.get(IH_RB_WPTR__OFFSET)) signal();
}

void InterruptRing::signal() {
  if (!is_armed_ || unit_.get(IH_RB_CNTL__ENABLE_INTR) == 0) return;
  asic_.card.raise_interrupt();
  is_armed_ = unit_.get(IH_RB_CNTL__RPTR_REARM) == 0;
}

void InterruptRing::write(std::uint64_t address, ByteView data) {
  constexpr std::string_view name = "the interrupt ring";
  if (unit_.get(IH_RB_CNTL__MC_SPACE) == virtual_space) {
    Port(*asic_.memory_hubs[0], {.name = name, .vmid = unit_.get(IH_RB_CNTL__MC_VMID)}).write(address, data);
  } else if (!asic_.card.dma_write({address}, data, name)) {
    throw Halt();
  }
}

void InterruptRing::raise(const Interrupt& interrupt) {
  // A fault on the ring itself has nowhere to go.
  if (is_writing_) return;
  if (!is_enabled()) {
    asic_.report.violation("interrupt-ring-off", "interrupt {} of client {:#x} is lost: the ring is not enabled",
                           interrupt.source, interrupt.client);
    return;
  }
  const std::uint64_t size = std::clamp<std::uint64_t>(std::uint64_t{4} << unit_.get(IH_RB_CNTL__RB_SIZE), 64, 256_KiB);
  const std::uint64_t offset = std::uint64_t{unit_.get(IH_RB_WPTR__OFFSET)} * 4 % size;
  const std::uint64_t next = (offset + vector_size) % size;
  if (next == unit_.value(regIH_RB_RPTR)) {
    asic_.report.warning("interrupt-ring-full", "the interrupt ring was not drained, and has lost vectors");
    if (unit_.get(IH_RB_CNTL__WPTR_OVERFLOW_ENABLE) == 0) return;
    unit_.set(IH_RB_WPTR__RB_OVERFLOW, 1);
  }

  const std::uint64_t time = asic_.timestamp();
  const std::uint32_t origin = interrupt.client | (interrupt.source << 8) | (interrupt.ring << 16) |
                               (interrupt.vmid << 24) | (interrupt.from_memory_hub ? 1U << 31 : 0);
  const std::uint32_t node = asic_.generation.is_rdna ? 0 : interrupt.node;
  const auto& data = interrupt.data;
  const std::array vector{origin, low32(time), high32(time) & 0xffff, node << 16, data[0], data[1], data[2], data[3]};
  is_writing_ = true;
  try {
    write((join32(unit_.value(regIH_RB_BASE_HI) & 0xff, unit_.value(regIH_RB_BASE)) << 8) + offset,
          object_bytes(vector));
    unit_.set(IH_RB_WPTR__OFFSET, low32(next / 4));
    if (unit_.get(IH_RB_CNTL__WPTR_WRITEBACK_ENABLE) != 0) {
      write(join32(unit_.value(regIH_RB_WPTR_ADDR_HI) & 0xffff, unit_.value(regIH_RB_WPTR_ADDR_LO)),
            object_bytes(unit_.value(regIH_RB_WPTR)));
    }
    signal();
  } catch (const Halt&) {
    asic_.report.warning("interrupt-lost", "interrupt {} of client {:#x} could not be written", interrupt.source,
                         interrupt.client);
  }
  is_writing_ = false;
}

} // namespace baregpu::mock::amd
