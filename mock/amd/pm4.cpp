#include "hw/amd/pm4.hpp"

#include "base/bits.hpp"
#include "hw/amd/soc.hpp"
#include "hw/regs/gc.hpp"
#include "mock/amd/compute_die.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd;
using namespace hw::amd::gc;
// The opcodes that are modelled have the same numbers in every generation.
using namespace hw::amd::pm4::gfx10;
namespace gfx9 = hw::amd::pm4::gfx9;
namespace events = hw::amd::soc::gfx11;

/// A NOP with this count is one dword long.
constexpr std::uint32_t lone_header_count = 0x3fff;
constexpr std::uint32_t chain_bit = 1U << 20;
constexpr std::uint32_t partial_flush_index = 4;
constexpr std::uint32_t end_of_pipe_index = 5;
// The masks of PACKET3_PRED_EXEC__* and PACKET3_COPY_DATA__*.
constexpr std::uint32_t predicate_count = 0x3fff;
constexpr std::uint32_t predicate_dies = 0xffU << 24;
constexpr std::uint32_t copy_source = 0xf;
constexpr std::uint32_t copy_target = 0xf << 8;
constexpr std::uint32_t copy_64_bits = 1 << 16;

// RELEASE_MEM's selections, from kfd_pm4_headers_ai.h and nvd.h. Higher ones are not modelled.
enum ReleaseTarget : std::uint32_t { memory_controller, through_l2 };
enum ReleaseData : std::uint32_t { no_data, low_32_bits, all_64_bits, gpu_clock, system_clock };
enum ReleaseInterrupt : std::uint32_t {
  no_interrupt,
  interrupt_only,
  after_confirmation,
  confirmation_only,
  with_context
};

// From nvd.h, which numbers these only in comments.
constexpr std::uint32_t write_through_grbm = 1;
enum DmaSelection : std::uint32_t { dma_address, dma_gds, dma_data_word, dma_address_through_l2 };

/// The field of `word` under a mask.
std::uint32_t field_of(std::uint32_t word, std::uint32_t mask) { return (word & mask) >> std::countr_zero(mask); }
std::uint64_t pair_at(Words packet, std::size_t index) { return join32(packet[index + 1], packet[index]); }

} // namespace

Queue::Step ComputeQueue::run_pm4() {
  const std::uint32_t header = peek(1)[0];
  const std::uint32_t type = header >> 30;
  const std::uint32_t opcode = extract_bits(header, 8, 8);
  const std::uint32_t count = extract_bits(header, 16, 14);
  if (type == PACKET_TYPE2 || (type == PACKET_TYPE3 && opcode == PACKET3_NOP)) {
    consume(type == PACKET_TYPE2 || count == lone_header_count ? 1 : count + 2);
    return Step::next;
  }
  if (type != PACKET_TYPE3) halt("unknown-packet", "{:#010x} is not the header of a type-3 packet", header);
  return run_pm4_packet(opcode, peek(count + 2));
}

Queue::Step ComputeQueue::run_pm4_packet(std::uint32_t opcode, Words packet) {
  Step result = Step::next;
  switch (opcode) {
  case PACKET3_SET_SH_REG: set_state(packet); break;
  case PACKET3_SET_UCONFIG_REG:
    for (std::uint32_t index = 2; index < packet.size(); ++index) {
      die_.write_register(PACKET3_SET_UCONFIG_REG_START + (packet[1] & 0xffff) + index - 2, packet[index]);
    }
    break;
  case PACKET3_DISPATCH_DIRECT: dispatch_direct(packet); break;
  case PACKET3_ACQUIRE_MEM: acquire_memory(packet); break;
  case PACKET3_EVENT_WRITE:
    require_size(packet, 2, "EVENT_WRITE");
    if (packet[1] != (EVENT_TYPE(events::CS_PARTIAL_FLUSH) | EVENT_INDEX(partial_flush_index))) {
      halt("unknown-packet", "the event {:#x} is not modelled", packet[1]);
    }
    if (!waves_.are_idle()) return drain();
    break;
  case PACKET3_RELEASE_MEM:
    if (!waves_.are_idle()) return drain();
    release_memory(packet);
    result = Step::pause;
    break;
  case PACKET3_WAIT_REG_MEM:
  case PACKET3_WAIT_REG_MEM64:
    if (!is_wait_over(packet, opcode == PACKET3_WAIT_REG_MEM64)) return waves_.are_idle() ? Step::blocked : drain();
    break;
  // These three do not wait for dispatches, so a driver that takes them for completion sees no results.
  case PACKET3_WRITE_DATA:
    write_data(packet);
    result = Step::pause;
    break;
  case PACKET3_COPY_DATA:
    copy_data(packet);
    result = Step::pause;
    break;
  case PACKET3_DMA_DATA:
    dma_data(packet);
    result = Step::pause;
    break;
  case PACKET3_INDIRECT_BUFFER: call_buffer(packet); return Step::next;
  case gfx9::PACKET3_PRED_EXEC: {
    require_size(packet, 2, "PRED_EXEC");
    if (!is_in_indirect_buffer()) halt("bad-packet", "PRED_EXEC works only in an indirect buffer");
    const std::uint32_t dies = field_of(packet[1], predicate_dies);
    const bool is_skipped = extract_bits(dies, die_.number(), 1) == 0;
    consume(2 + (is_skipped ? field_of(packet[1], predicate_count) : 0));
    return Step::next;
  }
  default: halt("unknown-packet", "the PM4 opcode {:#x} is not modelled", opcode);
  }
  consume(packet.size());
  return result;
}

void ComputeQueue::require_size(Words packet, std::size_t size, std::string_view name) {
  if (packet.size() != size) halt("bad-packet", "{} has {} dwords on this chip, not {}", name, size, packet.size());
}

void ComputeQueue::set_state(Words packet) {
  const std::uint32_t address = PACKET3_SET_SH_REG_START + (packet[1] & 0xffff);
  const std::uint32_t first = address - (unit_.address(regCOMPUTE_DISPATCH_INITIATOR) & 0xffff);
  const Words values = packet.subspan(2);
  if (!fits_within(first, values.size(), state_.size())) {
    halt("bad-packet", "SET_SH_REG writes {} registers at {:#x}, outside the compute registers", values.size(),
         address);
  }
  std::ranges::copy(values, state_.begin() + first);
}

void ComputeQueue::dispatch_direct(Words packet) {
  require_size(packet, 5, "DISPATCH_DIRECT");
  const auto initiator = [&](const Field& field) {
    return unit_.table().has(field) && unit_.bits(field).get(packet[4]) != 0;
  };
  if (!initiator(COMPUTE_DISPATCH_INITIATOR__COMPUTE_SHADER_EN)) halt("bad-dispatch", "COMPUTE_SHADER_EN is clear");
  amdgcn::Dispatch dispatch{
      .program = join32(state(regCOMPUTE_PGM_HI) & 0xff, state(regCOMPUTE_PGM_LO)) << 8,
      .rsrc1 = state(regCOMPUTE_PGM_RSRC1),
      .rsrc2 = state(regCOMPUTE_PGM_RSRC2),
      .rsrc3 = state(regCOMPUTE_PGM_RSRC3),
      .wave_size = initiator(COMPUTE_DISPATCH_INITIATOR__CS_W32_EN) ? 32U : 64U,
      .scratch_base =
          join32(state(regCOMPUTE_DISPATCH_SCRATCH_BASE_HI) & 0xff, state(regCOMPUTE_DISPATCH_SCRATCH_BASE_LO)) << 8,
  };
  std::copy_n(&state(regCOMPUTE_USER_DATA_0), 16, dispatch.user_data.begin());
  for (unsigned axis = 0; axis < 3; ++axis) {
    const std::uint32_t threads = state(regCOMPUTE_NUM_THREAD_X, axis);
    const std::uint32_t size = packet[1 + axis];
    const std::uint32_t full = unit_.bits(COMPUTE_NUM_THREAD_X__NUM_THREAD_FULL).get(threads);
    if (full == 0) halt("bad-dispatch", "COMPUTE_NUM_THREAD is 0 on axis {}", axis);
    dispatch.block[axis] = full;
    dispatch.groups[axis] = size;
    if (initiator(COMPUTE_DISPATCH_INITIATOR__USE_THREAD_DIMENSIONS)) {
      dispatch.groups[axis] = low32(ceil_div(size, full));
      dispatch.last_block[axis] = size % full;
    } else if (initiator(COMPUTE_DISPATCH_INITIATOR__PARTIAL_TG_EN)) {
      dispatch.last_block[axis] = unit_.bits(COMPUTE_NUM_THREAD_X__NUM_THREAD_PARTIAL).get(threads);
    }
    if (!initiator(COMPUTE_DISPATCH_INITIATOR__FORCE_START_AT_000))
      dispatch.first_group[axis] = state(regCOMPUTE_START_X, axis);
    if (dispatch.first_group[axis] >= dispatch.groups[axis]) return;
  }
  launch(dispatch, state(regCOMPUTE_TMPRING_SIZE));
}

void ComputeQueue::acquire_memory(Words packet) {
  const auto has_all = [](std::uint32_t word, std::uint32_t bits) { return (word & bits) == bits; };
  if (asic_.generation.is_rdna) {
    require_size(packet, 8, "ACQUIRE_MEM");
    const std::uint32_t control = packet[7];
    invalidate_caches(
        (control & PACKET3_ACQUIRE_MEM_GCR_CNTL_GLI_INV(3)) != 0,
        has_all(control, PACKET3_ACQUIRE_MEM_GCR_CNTL_GLK_INV(1) | PACKET3_ACQUIRE_MEM_GCR_CNTL_GLV_INV(1)));
    if (has_all(control, PACKET3_ACQUIRE_MEM_GCR_CNTL_GL2_WB(1)) && waves_.are_idle()) has_unwritten_results_ = false;
  } else {
    require_size(packet, 7, "ACQUIRE_MEM");
    const std::uint32_t control = packet[1];
    invalidate_caches(has_all(control, gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_SH_ICACHE_ACTION_ENA(1)),
                      has_all(control, gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_SH_KCACHE_ACTION_ENA(1) |
                                           gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_TCL1_ACTION_ENA(1)));
    if (has_all(control, gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_TC_WB_ACTION_ENA(1)) && waves_.are_idle()) {
      has_unwritten_results_ = false;
    }
  }
}

void ComputeQueue::release_memory(Words packet) {
  require_size(packet, 8, "RELEASE_MEM");
  const std::uint32_t event = field_of(packet[1], EVENT_TYPE(0x3f));
  if (field_of(packet[1], EVENT_INDEX(0xf)) != end_of_pipe_index ||
      (event != events::CACHE_FLUSH_AND_INV_TS_EVENT && event != events::BOTTOM_OF_PIPE_TS)) {
    halt("unknown-packet", "RELEASE_MEM's event {:#x} is not modelled", packet[1]);
  }
  const std::uint32_t selection = field_of(packet[2], PACKET3_RELEASE_MEM_DATA_SEL(7));
  const std::uint32_t interrupt = field_of(packet[2], PACKET3_RELEASE_MEM_INT_SEL(7));
  if (selection > system_clock || interrupt > with_context ||
      field_of(packet[2], PACKET3_RELEASE_MEM_DST_SEL(3)) > through_l2) {
    halt("unknown-packet", "RELEASE_MEM's data, interrupt or target in {:#x} is not modelled", packet[2]);
  }
  // The processor parks the packet in the queue's end-of-pipe buffer until the waves are done.
  const std::uint64_t buffer = join32(value(regCP_HQD_EOP_BASE_ADDR_HI) & 0xff, value(regCP_HQD_EOP_BASE_ADDR)) << 8;
  if (buffer == 0) halt("bad-queue", "RELEASE_MEM needs an end-of-pipe buffer");
  const std::uint64_t buffer_size = std::uint64_t{8} << std::min(get(CP_HQD_EOP_CONTROL__EOP_SIZE), 20U);
  ring_port(Client::cpc).write(buffer + buffer_size - 4, object_bytes(packet[0]));

  const std::uint32_t write_back =
      asic_.generation.is_rdna ? PACKET3_RELEASE_MEM_GCR_GL2_WB : gfx9::EOP_TC_WB_ACTION_EN;
  if ((packet[1] & write_back) != 0) has_unwritten_results_ = false;
  const bool is_value = selection == low_32_bits || selection == all_64_bits;
  if (is_value && has_unwritten_results_) {
    asic_.report.warning("results-not-written-back", "{} signals after a dispatch without writing L2 back", name());
  }
  if (selection != no_data) {
    const std::uint64_t data = is_value ? pair_at(packet, 5) : asic_.timestamp();
    const unsigned size = selection == low_32_bits ? 4 : 8;
    require_aligned(pair_at(packet, 3), size, "RELEASE_MEM's target");
    port(Client::cpc).write(pair_at(packet, 3), object_bytes(data).first(size));
  }
  history_.note_signal();
  if (interrupt != no_interrupt && interrupt != confirmation_only) raise_end_of_pipe(packet[7]);
}

bool ComputeQueue::is_wait_over(Words packet, bool is_64_bit) {
  require_size(packet, is_64_bit ? 9 : 7, "WAIT_REG_MEM");
  const std::uint64_t reference = is_64_bit ? pair_at(packet, 4) : packet[4];
  const std::uint64_t mask = is_64_bit ? pair_at(packet, 6) : packet[5];
  std::uint64_t found = 0;
  const std::uint32_t space = field_of(packet[1], WAIT_REG_MEM_MEM_SPACE(3));
  const bool is_in_memory = space == PACKET3_WAIT_REG_MEM__MEM_SPACE__MEMORY_SPACE;
  if (!is_in_memory && space != PACKET3_WAIT_REG_MEM__MEM_SPACE__REGISTER_SPACE) {
    halt("bad-packet", "WAIT_REG_MEM has no memory space {}", space);
  }
  if (is_in_memory) {
    found = poll_memory(pair_at(packet, 2), is_64_bit ? 8 : 4, Client::cpc);
  } else if (field_of(packet[1], WAIT_REG_MEM_OPERATION(3)) == PACKET3_WAIT_REG_MEM__OPERATION__WR_WAIT_WR_REG) {
    die_.write_register(packet[2], low32(reference));
    found = die_.read_register(packet[3]);
  } else {
    found = die_.read_register(packet[2]);
  }
  const bool is_over = compare(field_of(packet[1], WAIT_REG_MEM_FUNCTION(7)), found & mask, reference);
  if (is_over && is_in_memory) history_.note_wait();
  return is_over;
}

void ComputeQueue::write_data(Words packet) {
  if (packet.size() < 5) halt("bad-packet", "WRITE_DATA has no data");
  const std::uint32_t target = field_of(packet[1], WRITE_DATA_DST_SEL(0xf));
  const bool is_one_address = (packet[1] & WR_ONE_ADDR) != 0;
  const Words data = packet.subspan(4);
  if (target == PACKET3_WRITE_DATA__DST_SEL__MEM_MAPPED_REGISTER) {
    for (std::uint32_t index = 0; index < data.size(); ++index) {
      die_.write_register(packet[2] + (is_one_address ? 0 : index), data[index]);
    }
    return;
  }
  if (target != write_through_grbm && target != PACKET3_WRITE_DATA__DST_SEL__TC_L2 &&
      target != PACKET3_WRITE_DATA__DST_SEL__MEMORY) {
    halt("unknown-packet", "WRITE_DATA's target {} is not modelled", target);
  }
  require_aligned(pair_at(packet, 2), 4, "WRITE_DATA's target");
  port(Client::cpc).write(pair_at(packet, 2), std::as_bytes(is_one_address ? data.last(1) : data));
  history_.note_signal();
}

void ComputeQueue::copy_data(Words packet) {
  require_size(packet, 6, "COPY_DATA");
  const unsigned size = (packet[1] & copy_64_bits) != 0 ? 8 : 4;
  std::uint64_t data = 0;
  switch (const std::uint32_t source = field_of(packet[1], copy_source)) {
  case PACKET3_COPY_DATA__SRC_SEL__MEM_MAPPED_REGISTER: data = die_.read_register(packet[2]); break;
  case PACKET3_COPY_DATA__SRC_SEL__TC_L2_OBSOLETE:
  case PACKET3_COPY_DATA__SRC_SEL__TC_L2:
    require_aligned(pair_at(packet, 2), size, "COPY_DATA's source");
    port(Client::cpc).read(pair_at(packet, 2), writable_object_bytes(data).first(size));
    break;
  case PACKET3_COPY_DATA__SRC_SEL__IMMEDIATE_DATA: data = pair_at(packet, 2); break;
  case PACKET3_COPY_DATA__SRC_SEL__GPU_CLOCK_COUNT: data = asic_.timestamp(); break;
  default: halt("unknown-packet", "COPY_DATA's source {} is not modelled", source);
  }
  switch (const std::uint32_t target = field_of(packet[1], copy_target)) {
  case PACKET3_COPY_DATA__DST_SEL__MEM_MAPPED_REGISTER: die_.write_register(packet[4], low32(data)); break;
  case PACKET3_COPY_DATA__DST_SEL__TC_L2:
  case PACKET3_COPY_DATA__DST_SEL__TC_L2_OBSOLETE:
    require_aligned(pair_at(packet, 4), size, "COPY_DATA's target");
    port(Client::cpc).write(pair_at(packet, 4), object_bytes(data).first(size));
    break;
  default: halt("unknown-packet", "COPY_DATA's target {} is not modelled", target);
  }
}

void ComputeQueue::dma_data(Words packet) {
  require_size(packet, 7, "DMA_DATA");
  const std::uint32_t source = field_of(packet[1], PACKET3_DMA_DATA_SRC_SEL(3));
  const std::uint32_t target = field_of(packet[1], PACKET3_DMA_DATA_DST_SEL(3));
  const std::uint32_t unusual =
      PACKET3_DMA_DATA_CMD_SAS | PACKET3_DMA_DATA_CMD_DAS | PACKET3_DMA_DATA_CMD_SAIC | PACKET3_DMA_DATA_CMD_DAIC;
  if (source == dma_gds || (target != dma_address && target != dma_address_through_l2) || (packet[6] & unusual) != 0) {
    halt("unknown-packet", "DMA_DATA is modelled only between plain memory");
  }
  const std::uint64_t size = extract_bits(packet[6], 0, 26);
  if (source == dma_data_word) {
    port(Client::cpc, true).fill(pair_at(packet, 4), packet[2], size);
  } else {
    port(Client::cpc, true).copy(pair_at(packet, 4), pair_at(packet, 2), size);
  }
}

void ComputeQueue::call_buffer(Words packet) {
  require_size(packet, 4, "INDIRECT_BUFFER");
  if ((packet[3] & INDIRECT_BUFFER_VALID) == 0) halt("bad-packet", "INDIRECT_BUFFER lacks its VALID bit");
  require_aligned(pair_at(packet, 1), 4, "an indirect buffer");
  // Only a privileged queue can choose the address space.
  const unsigned space =
      get(CP_HQD_PQ_CONTROL__PRIV_STATE) != 0 && !is_in_indirect_buffer() ? extract_bits(packet[3], 24, 4) : vmid();
  consume(4);
  if ((packet[3] & chain_bit) != 0 && is_in_indirect_buffer()) leave_indirect_buffer();
  // The compute processor has one level of indirect buffers.
  call(pair_at(packet, 1), extract_bits(packet[3], 0, 20), space, 1);
}

} // namespace baregpu::mock::amd
