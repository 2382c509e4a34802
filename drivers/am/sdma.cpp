#include "drivers/am/sdma.hpp"

#include "base/bits.hpp"
#include "hw/regs/gc.hpp"
#include "hw/regs/sdma.hpp"

#include <bit>

namespace baregpu::am {

using namespace hw::amd;

struct Sdma::Layout {
  struct Queue {
    const Field& ring_enable;
    const Field& ring_size;
    const Field& privileged;
    const Field& report_read_pointer;
    const Field& report_timer;
    const Field& indirect_enable;
    const Field& doorbell_enable;
    const Field& doorbell_offset;
    const Register& minor_pointer_update;
    const Register* base[2];
    const Register* read_pointer[2];
    const Register* write_pointer[2];
    const Register* read_pointer_address[2];
    const Register* write_pointer_address[2];
  } queue;
  const Field& idle;
  /// Has the firmware watch the write pointer in memory as well as the doorbell.
  const Field* poll_write_pointer;
  void (*start_engines)(Card&);
  /// Null where only the SMU can reset an engine.
  void (*halt_engine)(const Registers&);
};

namespace {

// clang-format off
#define BAREGPU_SDMA_QUEUE(ns, Q) {                                                                                    \
  ns::Q##_RB_CNTL__RB_ENABLE, ns::Q##_RB_CNTL__RB_SIZE, ns::Q##_RB_CNTL__RB_PRIV,                                      \
  ns::Q##_RB_CNTL__RPTR_WRITEBACK_ENABLE, ns::Q##_RB_CNTL__RPTR_WRITEBACK_TIMER,                                       \
  ns::Q##_IB_CNTL__IB_ENABLE, ns::Q##_DOORBELL__ENABLE,                                                                \
  ns::Q##_DOORBELL_OFFSET__OFFSET, ns::reg##Q##_MINOR_PTR_UPDATE,                                                      \
  {&ns::reg##Q##_RB_BASE, &ns::reg##Q##_RB_BASE_HI},                                                                   \
  {&ns::reg##Q##_RB_RPTR, &ns::reg##Q##_RB_RPTR_HI},                                                                   \
  {&ns::reg##Q##_RB_WPTR, &ns::reg##Q##_RB_WPTR_HI},                                                                   \
  {&ns::reg##Q##_RB_RPTR_ADDR_LO, &ns::reg##Q##_RB_RPTR_ADDR_HI},                                                      \
  {&ns::reg##Q##_RB_WPTR_POLL_ADDR_LO, &ns::reg##Q##_RB_WPTR_POLL_ADDR_HI}}
// clang-format on

void start_version4(Card& card) {
  for (const Registers& engine : card.sdma()) {
    engine.write(sdma::regSDMA_SEM_WAIT_FAIL_TIMER_CNTL, 0);
    // A longer timeout for page faults avoids a storm of interrupts.
    engine.write(sdma::regSDMA_UTCL1_TIMEOUT, 0x00800080);
    engine.update({{sdma::SDMA_CNTL__UTC_L1_ENABLE, 1}, {sdma::SDMA_CNTL__TRAP_ENABLE, 1}});
  }
}

void configure_in_graphics_core(const Registers& engine) {
  constexpr std::uint32_t read_without_allocating = 2;
  constexpr std::uint32_t write_past_cache = 3;
  // In units of 100 ms. A queue may rightly wait long for another.
  engine.update({{gc::SDMA0_WATCHDOG_CNTL__QUEUE_HANG_COUNT, 100}});
  engine.update({{gc::SDMA0_UTCL1_CNTL__RESP_MODE, 3}, {gc::SDMA0_UTCL1_CNTL__REDO_DELAY, 9}});
  engine.update({{gc::SDMA0_UTCL1_PAGE__RD_L2_POLICY, read_without_allocating},
                 {gc::SDMA0_UTCL1_PAGE__WR_L2_POLICY, write_past_cache}});
  engine.update({{gc::SDMA0_CNTL__TRAP_ENABLE, 1}});
}

void start_version6(Card& card) {
  const Registers& engine = card.gc().front();
  configure_in_graphics_core(engine);
  engine.write(gc::regSDMA0_SEM_WAIT_FAIL_TIMER_CNTL, 0);
  engine.update({{gc::SDMA0_UTCL1_PAGE__LLC_NOALLOC, 1}});
  engine.update({{gc::SDMA0_F32_CNTL__HALT, 0}, {gc::SDMA0_F32_CNTL__TH1_RESET, 0}});
}

void start_version7(Card& card) {
  const Registers& engine = card.gc().front();
  configure_in_graphics_core(engine);
  engine.update({{gc::SDMA0_MCU_CNTL__HALT, 0}, {gc::SDMA0_MCU_CNTL__RESET, 0}});
}

void halt_version6(const Registers& engine) {
  engine.update({{gc::SDMA0_F32_CNTL__HALT, 1}, {gc::SDMA0_F32_CNTL__TH1_RESET, 1}});
}

void halt_version7(const Registers& engine) {
  engine.update({{gc::SDMA0_MCU_CNTL__HALT, 1}, {gc::SDMA0_MCU_CNTL__RESET, 1}});
}

constexpr Sdma::Layout version4{BAREGPU_SDMA_QUEUE(sdma, SDMA_GFX), sdma::SDMA_STATUS_REG__IDLE, nullptr,
                                start_version4, nullptr};
constexpr Sdma::Layout version6{BAREGPU_SDMA_QUEUE(gc, SDMA0_QUEUE0), gc::SDMA0_STATUS_REG__IDLE,
                                &gc::SDMA0_QUEUE0_RB_CNTL__F32_WPTR_POLL_ENABLE, start_version6, halt_version6};
constexpr Sdma::Layout version7{BAREGPU_SDMA_QUEUE(gc, SDMA0_QUEUE0), gc::SDMA0_STATUS_REG__IDLE,
                                &gc::SDMA0_QUEUE0_RB_CNTL__MCU_WPTR_POLL_ENABLE, start_version7, halt_version7};

} // namespace

Sdma::Sdma(Card& card, Soc& soc, Smu& smu)
    : card_(card), soc_(soc), smu_(smu), layout_(by_generation(card.chip().generation, version4, version6, version7)),
      engine_(card.sdma().empty() ? card.gc().front() : card.sdma().front()) {}

void Sdma::start_queue(const Ring& ring) {
  const Layout::Queue& queue = layout_.queue;
  const auto write_pair = [&](const Register* const(&pair)[2], std::uint64_t value) {
    engine_.write64(*pair[0], *pair[1], value);
  };
  layout_.start_engines(card_);
  soc_.route_sdma_doorbells();

  engine_.update({{queue.ring_enable, 0},
                  {queue.ring_size, low32(std::countr_zero(ring.word_count()))},
                  {queue.privileged, 1},
                  {queue.report_read_pointer, 1},
                  {queue.report_timer, 4}});
  write_pair(queue.base, ring.address() >> 8);
  write_pair(queue.read_pointer_address, ring.read_pointer_address());
  write_pair(queue.write_pointer_address, ring.write_pointer_address());

  // The pointers and the last doorbell survive from the previous owner, and fall only while this is set.
  engine_.write(queue.minor_pointer_update, 1);
  write_pair(queue.read_pointer, 0);
  write_pair(queue.write_pointer, 0);
  engine_.update({{queue.doorbell_offset, ring.doorbell().dword()}});
  engine_.update({{queue.doorbell_enable, 1}});
  if (!card_.sdma().empty()) card_.doorbells.write64(ring.doorbell().offset(), 0);
  engine_.write(queue.minor_pointer_update, 0);

  if (layout_.poll_write_pointer != nullptr) engine_.update({{*layout_.poll_write_pointer, 1}});
  engine_.update({{queue.ring_enable, 1}});
  engine_.update({{queue.indirect_enable, 1}});
}

bool Sdma::is_idle() {
  return try_poll(card_.link.clock(), 100ms, [&] { return engine_.read(layout_.idle) == 1; });
}

void Sdma::stop_queue() {
  const Layout::Queue& queue = layout_.queue;
  engine_.update({{queue.ring_enable, 0}});
  engine_.update({{queue.indirect_enable, 0}});
  engine_.update({{queue.doorbell_enable, 0}});
  engine_.update({{queue.doorbell_offset, 0}});
}

void Sdma::reset_engine() {
  if (layout_.halt_engine == nullptr) {
    if (!is_idle()) smu_.reset_sdma(engine_.instance());
    return;
  }
  layout_.halt_engine(engine_);
  engine_.write(gc::regSDMA0_QUEUE0_PREEMPT, 0);
  for (const std::uint32_t level : {1, 0}) {
    card_.link.delay(100us);
    engine_.write({{gc::GRBM_SOFT_RESET__SOFT_RESET_SDMA0, level}});
  }
  card_.link.delay(100us);
}

} // namespace baregpu::am
