#include "hw/amd/sdma_packets.hpp"

#include "base/bits.hpp"
#include "hw/amd/interrupts.hpp"
#include "mock/amd/interrupt_ring.hpp"
#include "mock/amd/sdma.hpp"

namespace baregpu::mock::amd {
namespace {

// The packets that are modelled lie alike in versions 4.4 to 7.
using namespace hw::amd::sdma_packets::v6;

constexpr std::uint32_t retry_for_ever = 0xfff;
/// TC_OP_ATOMIC_ADD_RTN_64.
constexpr std::uint32_t atomic_add_64 = 0x2f;
constexpr std::uint64_t fill_by_byte = 0;
constexpr std::uint64_t fill_by_dword = 2;
constexpr std::uint64_t bytes_per_nanosecond = 64;

std::uint64_t address_at(Words packet, const hw::Bits& low) {
  return join32(packet[low.word() + 1], packet[low.word()]);
}

} // namespace

std::uint32_t SdmaQueue::client() const { return asic_.generation.is_rdna ? Client::sdma + engine_.number() : 0; }

Queue::Step SdmaQueue::step() {
  if (!has_packet() || !engine_.can_run()) return Step::idle;
  return run_packet(peek(1)[0]);
}

Queue::Step SdmaQueue::run_packet(std::uint32_t header) {
  const std::uint32_t operation = SDMA_PKT_NOP_HEADER_op.get(header);
  const std::uint32_t variant = SDMA_PKT_NOP_HEADER_sub_op.get(header);
  if (operation == SDMA_OP_TIMESTAMP &&
      (variant == SDMA_SUBOP_TIMESTAMP_GET_GLOBAL || variant == SDMA_SUBOP_TIMESTAMP_GET)) {
    const std::uint64_t address = address_at(peek(3), SDMA_PKT_TIMESTAMP_GET_GLOBAL_WRITE_ADDR_LO_write_addr_31_3);
    require_aligned(address, 8, "a timestamp");
    port(client()).write(address, object_bytes(asic_.timestamp()));
    consume(3);
    return Step::pause;
  }
  switch (variant == 0 ? operation : ~0U) {
  case SDMA_OP_NOP: consume(1 + SDMA_PKT_NOP_HEADER_count.get(header)); return Step::next;
  case SDMA_OP_COPY: return copy(header);
  case SDMA_OP_CONST_FILL: return fill();
  case SDMA_OP_WRITE: return write();
  case SDMA_OP_POLL_REGMEM: return poll();
  case SDMA_OP_ATOMIC: return atomic();
  case SDMA_OP_INDIRECT: return call_buffer();
  case SDMA_OP_TRAP: return trap();
  case SDMA_OP_FENCE: {
    const Words packet = peek(4);
    const std::uint64_t address = address_at(packet, SDMA_PKT_FENCE_ADDR_LO_addr_31_0);
    require_aligned(address, 4, "a fence");
    port(client()).write(address, object_bytes(packet[SDMA_PKT_FENCE_DATA_data.word()]));
    history_.note_signal();
    consume(4);
    return Step::pause;
  }
  case SDMA_OP_SRBM_WRITE: {
    const Words packet = peek(3);
    consume(3);
    asic_.nbio->write_register(low32(SDMA_PKT_SRBM_WRITE_ADDR_addr.read(packet)), packet[2]);
    return Step::next;
  }
  case SDMA_OP_GCR_REQ:
    if (!asic_.generation.is_rdna) break;
    consume(5);
    return Step::next;
  }
  halt("unknown-packet", "the header {:#010x} (operation {}, variant {}) is not modelled", header, operation, variant);
}

Queue::Step SdmaQueue::copy(std::uint32_t header) {
  const bool is_long = asic_.generation.has_long_copy_packet && SDMA_PKT_COPY_LINEAR_HEADER_cpv.get(header) != 0;
  const Words packet = peek(is_long ? 8 : 7);
  if (SDMA_PKT_COPY_LINEAR_HEADER_broadcast.get(header) != 0 ||
      SDMA_PKT_COPY_LINEAR_HEADER_backwards.get(header) != 0) {
    halt("unknown-packet", "broadcast and backward copies are not modelled");
  }
  const std::uint64_t size = std::uint64_t{packet[SDMA_PKT_COPY_LINEAR_COUNT_count.word()]} + 1;
  if (size > SDMA_PKT_COPY_LINEAR_COUNT_count.max() + 1) halt("bad-packet", "one copy cannot move {:#x} bytes", size);
  const std::uint64_t to = address_at(packet, SDMA_PKT_COPY_LINEAR_DST_ADDR_LO_dst_addr_31_0);
  const std::uint64_t from = address_at(packet, SDMA_PKT_COPY_LINEAR_SRC_ADDR_LO_src_addr_31_0);
  history_.note_copy(to, from, size);
  port(client(), true).copy(to, from, size);
  consume(packet.size());
  take_time(Duration(size / bytes_per_nanosecond));
  return Step::pause;
}

Queue::Step SdmaQueue::fill() {
  const Words packet = peek(5);
  const std::uint64_t address = address_at(packet, SDMA_PKT_CONSTANT_FILL_DST_ADDR_LO_dst_addr_31_0);
  const std::uint64_t unit = SDMA_PKT_CONSTANT_FILL_HEADER_fillsize.read(packet);
  if (unit != fill_by_byte && unit != fill_by_dword) halt("unknown-packet", "the fill size {} is not modelled", unit);
  const bool is_by_dword = unit == fill_by_dword;
  const std::uint64_t count = SDMA_PKT_CONSTANT_FILL_COUNT_count.read(packet);
  const std::uint64_t size = is_by_dword ? align_down(count, 4) + 4 : count + 1;
  const std::uint32_t data = packet[SDMA_PKT_CONSTANT_FILL_DATA_src_data_31_0.word()];
  if (is_by_dword) require_aligned(address, 4, "a fill by dwords");
  port(client(), true).fill(address, is_by_dword ? data : (data & 0xff) * 0x01010101, size);
  consume(5);
  take_time(Duration(size / bytes_per_nanosecond));
  return Step::pause;
}

Queue::Step SdmaQueue::write() {
  constexpr unsigned head = SDMA_PKT_WRITE_UNTILED_DATA0_data0.word();
  const Words packet = peek(head + SDMA_PKT_WRITE_UNTILED_DW_3_count.read(peek(head)) + 1);
  const std::uint64_t address = address_at(packet, SDMA_PKT_WRITE_UNTILED_DST_ADDR_LO_dst_addr_31_0);
  require_aligned(address, 4, "a write");
  port(client()).write(address, std::as_bytes(packet.subspan(head)));
  history_.note_signal();
  consume(packet.size());
  return Step::pause;
}

Queue::Step SdmaQueue::poll() {
  const Words packet = peek(6);
  const std::uint32_t reference = packet[SDMA_PKT_POLL_REGMEM_VALUE_value.word()];
  std::uint64_t value = 0;
  if (SDMA_PKT_POLL_REGMEM_HEADER_mem_poll.read(packet) != 0) {
    value = poll_memory(address_at(packet, SDMA_PKT_POLL_REGMEM_ADDR_LO_addr_31_0), 4, client());
  } else {
    if (SDMA_PKT_POLL_REGMEM_HEADER_hdp_flush.read(packet) != 0) asic_.nbio->write_register(packet[2] / 4, reference);
    value = asic_.registers.read(packet[1] / 4);
  }
  value &= SDMA_PKT_POLL_REGMEM_MASK_mask.read(packet);
  if (!compare(low32(SDMA_PKT_POLL_REGMEM_HEADER_func.read(packet)), value, reference)) {
    if (SDMA_PKT_POLL_REGMEM_DW5_retry_count.read(packet) != retry_for_ever) {
      halt("poll-gives-up", "a poll that has to wait has a retry count other than 0xfff");
    }
    return Step::blocked;
  }
  if (SDMA_PKT_POLL_REGMEM_HEADER_mem_poll.read(packet) != 0) history_.note_wait();
  consume(6);
  return Step::next;
}

Queue::Step SdmaQueue::atomic() {
  const Words packet = peek(8);
  const std::uint64_t operation = SDMA_PKT_ATOMIC_HEADER_atomic_op.read(packet);
  if (operation != atomic_add_64) halt("unknown-packet", "the atomic operation {:#x} is not modelled", operation);
  const std::uint64_t address = address_at(packet, SDMA_PKT_ATOMIC_ADDR_LO_addr_31_0);
  require_aligned(address, 8, "an atomic");
  Port memory = port(client());
  const auto sum = memory.read<std::uint64_t>(address) + address_at(packet, SDMA_PKT_ATOMIC_SRC_DATA_LO_src_data_31_0);
  memory.write(address, object_bytes(sum));
  history_.note_signal();
  consume(8);
  return Step::pause;
}

Queue::Step SdmaQueue::call_buffer() {
  const Words packet = peek(6);
  const std::uint64_t address = address_at(packet, SDMA_PKT_INDIRECT_BASE_LO_ib_base_31_0);
  if (field("IB_CNTL", "IB_ENABLE") == 0) halt("bad-packet", "an indirect buffer is called with IB_ENABLE clear");
  require_aligned(address, 32, "an indirect buffer");
  if (!is_in_indirect_buffer() && (read_pointer() + 6) % 8 != 0) {
    halt("unaligned-address", "an INDIRECT packet must end on a multiple of 8 dwords");
  }
  consume(6);
  call(address, SDMA_PKT_INDIRECT_IB_SIZE_ib_size.read(packet), SDMA_PKT_INDIRECT_HEADER_vmid.get(packet[0]), 1);
  return Step::next;
}

Queue::Step SdmaQueue::trap() {
  using namespace hw::amd;
  const std::uint32_t context = low32(SDMA_PKT_TRAP_INT_CONTEXT_int_context.read(peek(2)));
  consume(2);
  if (!engine_.has_traps_enabled()) {
    asic_.report.warning("interrupt-masked", "{} meets a TRAP packet with TRAP_ENABLE clear", name());
    return Step::next;
  }
  const unsigned engine = engine_.number();
  Interrupt interrupt{SOC21_IH_CLIENTID_GFX, GFX_11_0_0__SRCID__SDMA_TRAP, (engine << 4) | number_, vmid()};
  if (!asic_.generation.is_rdna) {
    constexpr std::array clients{SOC15_IH_CLIENTID_SDMA0, SOC15_IH_CLIENTID_SDMA1, SOC15_IH_CLIENTID_SDMA2,
                                 SOC15_IH_CLIENTID_SDMA3};
    interrupt = {
        .client = clients[engine % sdma_per_io_die], .source = SDMA0_4_0__SRCID__SDMA_TRAP, .node = engine / 4 * 4};
  }
  interrupt.data[0] = context;
  asic_.interrupts->raise(interrupt);
  return Step::pause;
}

} // namespace baregpu::mock::amd
