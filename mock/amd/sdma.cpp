#include "mock/amd/sdma.hpp"

#include "base/bits.hpp"
#include "hw/amd/psp.hpp"
#include "hw/regs/gc.hpp"
#include "mock/amd/compute_die.hpp"
#include "mock/amd/psp.hpp"

#include <algorithm>

namespace baregpu::mock::amd {

using namespace hw::amd::gc;

SdmaEngine::SdmaEngine(Asic& asic, unsigned number)
    : asic_(asic), number_(number),
      unit_(asic.generation.is_rdna ? asic.registers.unit(Block::gc) : asic.registers.unit(Block::sdma, number)),
      timer_(asic.card) {
  const bool is_rdna = asic.generation.is_rdna;
  const std::string processor = fmt::format("{}_CNTL", asic.generation.sdma_processor);
  processor_ = &unit_.cell(reg(processor));
  for (const Field* field : unit_.table().fields(reg(processor, true))) {
    const std::string_view name = field->name;
    if (name == "HALT" || name == "RESET" || name == "TH1_RESET") stopping_bits_ |= unit_.bits(*field).make(1);
  }
  processor_->after_write = [this](std::uint32_t) {
    if ((processor_->value & stopping_bits_) != 0) return;
    for (const auto& queue : queues_) queue->wake();
  };
  control_ = &unit_.cell(reg("CNTL"));
  trap_enable_ = unit_.bits(reg("CNTL", true), "TRAP_ENABLE");
  Cell& status = unit_.status(reg("STATUS_REG"));
  status.before_read = [this, &status] {
    const bool is_idle = !has_queue(&Queue::is_busy) && !has_queue(&Queue::is_halted);
    status.value = unit_.bits(reg("STATUS_REG", true), "IDLE").set(0x46dee557U, is_idle ? 1 : 0);
  };

  if (is_rdna) {
    // After a reset the engine is halted. On CDNA the PSP starts it with its firmware.
    processor_->value = unit_.bits(reg(processor, true), "HALT").make(1);
    Cell& request = unit_.cell(reg("QUEUE_RESET_REQ"));
    request.after_write = [this, &request](std::uint32_t) { on_queue_reset(request); };
    const std::uint32_t first = unit_.address(regSDMA0_QUEUE0_RB_CNTL);
    const std::uint32_t engine_step = unit_.address(regSDMA1_QUEUE0_RB_CNTL) - first;
    const std::uint32_t queue_step = unit_.address(regSDMA0_QUEUE1_RB_CNTL) - first;
    for (unsigned queue = 0; queue < 2; ++queue) {
      queues_.push_back(std::make_unique<SdmaQueue>(asic, asic.dies[0]->hub(), *this, queue,
                                                    (number * engine_step) + (queue * queue_step)));
    }
  } else {
    translation_bit_ = unit_.bits(reg("CNTL"), "UTC_L1_ENABLE").make(1);
    queues_.push_back(std::make_unique<SdmaQueue>(asic, *asic.memory_hubs[number / sdma_per_io_die], *this, 0, 0));
  }
}

const Register& SdmaEngine::reg(std::string_view name, bool for_fields) const {
  if (!asic_.generation.is_rdna) return unit_.named(fmt::format("SDMA_{}", name));
  return unit_.named(fmt::format("SDMA{}_{}", for_fields ? 0 : number_, name));
}

bool SdmaEngine::ring(const Doorbell& doorbell) {
  return std::ranges::any_of(queues_, [&](const auto& queue) { return queue->ring(doorbell); });
}

bool SdmaEngine::has_queue(bool (Queue::*test)() const) const {
  return std::ranges::any_of(queues_, [&](const auto& queue) { return (*queue.*test)(); });
}

void SdmaEngine::reset() {
  for (const auto& queue : queues_) queue->reset();
  if (asic_.generation.is_rdna) processor_->value |= 1U << std::countr_zero(stopping_bits_);
}

void SdmaEngine::on_queue_reset(Cell& request) {
  timer_.after(10us, 100us, [this, &request] {
    for (unsigned queue = 0; queue < queues_.size(); ++queue) {
      if (extract_bits(request.value, queue, 1) != 0) queues_[queue]->reset();
    }
    request.value = 0;
  });
}

bool SdmaEngine::can_run() {
  using namespace hw::amd::psp;
  const std::uint32_t image = asic_.generation.is_rdna
                                  ? GFX_FW_TYPE_SDMA_UCODE_TH0
                                  : std::array{GFX_FW_TYPE_SDMA0, GFX_FW_TYPE_SDMA1, GFX_FW_TYPE_SDMA2,
                                               GFX_FW_TYPE_SDMA3}[number_ % sdma_per_io_die];
  if (!asic_.psp->has_loaded(image)) {
    asic_.report.violation("firmware-missing", "SDMA{} is given work without its firmware", number_);
  } else if ((processor_->value & stopping_bits_) != 0) {
    asic_.report.violation("sdma-halted", "SDMA{} is given work while it is halted or in reset", number_);
  } else if ((control_->value & translation_bit_) != translation_bit_) {
    asic_.report.violation("vm-disabled", "SDMA{} is given work with UTC_L1_ENABLE clear", number_);
  } else {
    return true;
  }
  return false;
}

bool SdmaEngine::has_traps_enabled() { return trap_enable_.get(control_->value) != 0; }

SdmaQueue::SdmaQueue(Asic& asic, Hub& hub, SdmaEngine& engine, unsigned number, std::uint32_t register_step)
    : Queue(asic, hub, asic.order.copy, fmt::format("SDMA{} queue {}", engine.number(), number)), engine_(engine),
      number_(number), register_step_(register_step), doorbell_(&cell("DOORBELL")),
      doorbell_offset_(&cell("DOORBELL_OFFSET")), doorbell_enable_(engine.unit().bits(reg("DOORBELL"), "ENABLE")) {
  cell("RB_CNTL").after_write = [this](std::uint32_t) { on_control(); };
  cell("RB_WPTR_HI").after_write = [this](std::uint32_t) { on_write_pointer(); };
  const auto show = [this](std::string_view name, std::uint64_t (Queue::*pointer)() const, unsigned shift) {
    Cell& shown = cell(name);
    shown.before_read = [this, &shown, pointer, shift] {
      if (is_active()) shown.value = low32(((this->*pointer)() * 4) >> shift);
    };
  };
  show("RB_RPTR", &Queue::read_pointer, 0);
  show("RB_RPTR_HI", &Queue::read_pointer, 32);
  show("RB_WPTR", &Queue::write_pointer, 0);
  show("RB_WPTR_HI", &Queue::write_pointer, 32);
}

const Register& SdmaQueue::reg(std::string_view name) const {
  return engine_.unit().named(std::string(asic_.generation.is_rdna ? "SDMA0_QUEUE0_" : "SDMA_GFX_").append(name));
}

Cell& SdmaQueue::cell(std::string_view name) { return engine_.unit().cell(reg(name), register_step_); }

std::uint32_t SdmaQueue::field(std::string_view name, std::string_view field_name) {
  return engine_.unit().bits(reg(name), field_name).get(cell(name).value);
}

std::uint64_t SdmaQueue::pair(std::string_view high, std::string_view low) {
  return join32(cell(high).value, cell(low).value);
}

void SdmaQueue::reset() {
  stop();
  clear_halt();
  kept_pointer_ = 0;
  for (const std::string_view name :
       {"RB_CNTL", "IB_CNTL", "DOORBELL", "RB_RPTR", "RB_RPTR_HI", "RB_WPTR", "RB_WPTR_HI"}) {
    cell(name).value = 0;
  }
}

void SdmaQueue::on_write_pointer() {
  const std::uint64_t bytes = pair("RB_WPTR_HI", "RB_WPTR");
  if (is_active() && cell("MINOR_PTR_UPDATE").value == 0) return submit_bytes(bytes);
  // The engine lets its write pointer fall only during a "minor pointer update".
  if (bytes >= kept_pointer_ || cell("MINOR_PTR_UPDATE").value != 0) kept_pointer_ = bytes;
}

void SdmaQueue::on_control() {
  const bool is_enabled = field("RB_CNTL", "RB_ENABLE") != 0;
  if (is_enabled == is_active()) return;
  if (!is_enabled) {
    for (const std::string_view name : {"RB_RPTR", "RB_RPTR_HI", "RB_WPTR", "RB_WPTR_HI"}) cell(name).before_read();
    return stop();
  }
  if (is_halted()) asic_.report.violation("queue-not-reset", "{} is enabled again, but it is hung", name());
  const std::uint64_t read_bytes = pair("RB_RPTR_HI", "RB_RPTR");
  if (kept_pointer_ != pair("RB_WPTR_HI", "RB_WPTR") || read_bytes > kept_pointer_) {
    asic_.report.violation("sdma-stale-pointer", "{} starts with an earlier owner's pointers: read {:#x}, write {:#x}",
                           name(), read_bytes, kept_pointer_);
  }
  asic_.report.used("SDMA packets", Fidelity::exact);
  report_address_ = shadow_address_ = std::nullopt;
  if (field("RB_CNTL", "RPTR_WRITEBACK_ENABLE") != 0) report_address_ = pair("RB_RPTR_ADDR_HI", "RB_RPTR_ADDR_LO");
  if (asic_.generation.is_rdna &&
      field("RB_CNTL", fmt::format("{}_WPTR_POLL_ENABLE", asic_.generation.sdma_processor)) != 0) {
    shadow_address_ = pair("RB_WPTR_POLL_ADDR_HI", "RB_WPTR_POLL_ADDR_LO");
  }
  start({pair("RB_BASE_HI", "RB_BASE") << 8, std::uint64_t{1} << field("RB_CNTL", "RB_SIZE"),
         field("RB_CNTL", "RB_VMID")},
        read_bytes / 4);
  if (kept_pointer_ > read_bytes) submit(kept_pointer_ / 4);
}

void SdmaQueue::submit_bytes(std::uint64_t bytes) {
  if (bytes % 4 != 0) asic_.report.violation("bad-packet", "{}: the write pointer {:#x} counts bytes", name(), bytes);
  kept_pointer_ = bytes;
  submit(bytes / 4);
}

bool SdmaQueue::ring(const Doorbell& doorbell) {
  if (doorbell_enable_.get(doorbell_->value) == 0 || doorbell_offset_->value / 4 != doorbell.index) return false;
  if (!is_active()) {
    // amdgpu sets SDMA 4.4's write pointer this way, before it has routed the doorbell.
    if (cell("MINOR_PTR_UPDATE").value == 0) return false;
    kept_pointer_ = doorbell.value;
    cell("RB_WPTR").value = low32(kept_pointer_);
    cell("RB_WPTR_HI").value = high32(kept_pointer_);
    return true;
  }
  if (!asic_.nbio->routes_to_sdma(doorbell.index, engine_.number())) return true;
  const std::uint64_t bytes = doorbell.after(kept_pointer_);
  if (shadow_address_ && !is_halted()) {
    std::uint64_t shadow = bytes;
    try {
      shadow = ring_port(client()).read<std::uint64_t>(*shadow_address_);
    } catch (const Halt&) {
      return true;
    }
    if (shadow < bytes) {
      asic_.report.violation("sdma-stale-pointer", "{} polls its write pointer, which in memory is {:#x}, not {:#x}",
                             name(), shadow, bytes);
    }
  }
  submit_bytes(bytes);
  return true;
}

void SdmaQueue::report_read_pointer() {
  const std::uint64_t bytes = read_pointer() * 4;
  if (report_address_) ring_port(client()).write(*report_address_, object_bytes(bytes));
}

} // namespace baregpu::mock::amd
