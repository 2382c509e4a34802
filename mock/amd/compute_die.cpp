#include "mock/amd/compute_die.hpp"

#include "base/bits.hpp"
#include "hw/amd/psp.hpp"
#include "hw/amd/soc.hpp"
#include "hw/regs/gc.hpp"
#include "mock/amd/psp.hpp"
#include "mock/amd/sdma.hpp"
#include "mock/amd/smu.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd;
using namespace hw::amd::gc;
using Force = ComputeQueue::Force;

/// How much of a kernel is compared with what ran at its address before.
constexpr std::uint64_t cached_code_size = 128;

} // namespace

ComputeDie::ComputeDie(Asic& asic, unsigned number)
    : asic_(asic), number_(number), unit_(asic.registers.unit(Block::gc, number)), hub_(asic, unit_), timer_(asic.card),
      processor_control_(unit_.cell(asic.generation.is_rdna ? regCP_MEC_RS64_CNTL : regCP_MEC_CNTL)) {
  unit_.admits = [this](const Cell& cell, bool is_write) { return admits(cell, is_write); };
  unit_.bank_of = [this](const Cell& cell) { return describe_bank(cell); };
  define_queue_registers();
  define_bank(regSH_MEM_CONFIG, memory_configs_, GRBM_GFX_CNTL__VMID);
  define_bank(regSH_MEM_BASES, memory_bases_, GRBM_GFX_CNTL__VMID);
  if (asic.generation.is_rdna) {
    define_bank(regCP_MEC_RS64_PRGRM_CNTR_START, start_low_, GRBM_GFX_CNTL__PIPEID);
    define_bank(regCP_MEC_RS64_PRGRM_CNTR_START_HI, start_high_, GRBM_GFX_CNTL__PIPEID);
    for (const Field* halt : {&CP_MEC_RS64_CNTL__MEC_HALT, &CP_ME_CNTL__ME_HALT, &CP_ME_CNTL__PFP_HALT})
      unit_.set(*halt, 1);
  } else {
    unit_.set(CP_MEC_CNTL__MEC_ME1_HALT, 1);
    unit_.set(CP_MEC_CNTL__MEC_ME2_HALT, 1);
  }
  processor_control_.after_write = [this](std::uint32_t previous) { on_processor_control(previous); };
  unit_.cell(regGRBM_SOFT_RESET).after_write = [this](std::uint32_t previous) { on_soft_reset(previous); };
  define_status();
  define_rlc();
}

bool ComputeDie::admits(const Cell& cell, bool is_write) {
  const std::string_view name = cell.reg == nullptr ? "a register" : cell.reg->name;
  if (asic_.smu->allows_gfxoff() && !asic_.has_running_work()) {
    asic_.report.violation("gfxoff", "{} is touched while the SMU may have powered the graphics block off", name);
    return false;
  }
  if (asic_.is_graphics_powered()) return true;
  // One look may be a probe, but a wait is in vain.
  if (cell.reg == &regRLC_RLCS_BOOTLOAD_STATUS && !asic_.psp->is_locked() && ++early_polls_ > 4) {
    asic_.report.violation("autoload-not-started",
                           "the driver waits for an autoload that it has not asked the PSP for");
  }
  if (is_write && name.starts_with("SCRATCH_REG")) {
    asic_.report.warning("graphics-not-powered", "a write to {} before the RLC's autoload is lost", name);
  } else if (is_write) {
    asic_.report.violation("graphics-not-powered", "{} is written before the RLC's autoload and the SMU's start", name);
  }
  return false;
}

std::string ComputeDie::describe_bank(const Cell& cell) {
  const std::string_view name = cell.reg->name;
  const QueueSlot slot = selected_slot();
  if (name.starts_with("SH_MEM_")) return fmt::format("[{}]", unit_.get(GRBM_GFX_CNTL__VMID));
  if (name.find("PRGRM_CNTR_START") != std::string_view::npos) return fmt::format("[{}]", slot.pipe);
  if (name.starts_with("CP_HQD_") || name.starts_with("CP_MQD_"))
    return fmt::format("[{}.{}.{}]", slot.me, slot.pipe, slot.queue);
  return "";
}

QueueSlot ComputeDie::selected_slot() {
  return {unit_.get(GRBM_GFX_CNTL__MEID), unit_.get(GRBM_GFX_CNTL__PIPEID), unit_.get(GRBM_GFX_CNTL__QUEUEID)};
}

ComputeQueue* ComputeDie::selected_queue() {
  const QueueSlot slot = selected_slot();
  if (slot.me != 1 || slot.pipe >= asic_.generation.compute_pipes || slot.queue >= asic_.generation.queues_per_pipe) {
    asic_.report.violation("no-queue-selected", "a queue's register is used while GRBM_GFX_CNTL selects {}.{}.{}",
                           slot.me, slot.pipe, slot.queue);
    return nullptr;
  }
  return &queues_.try_emplace(slot, asic_, *this, slot).first->second;
}

void ComputeDie::define_queue_registers() {
  for (unsigned index = 0; index < ComputeQueue::register_count; ++index) {
    Cell& cell = unit_.cell(regCP_MQD_BASE_ADDR, index);
    cell.before_read = [this, &cell, index] {
      ComputeQueue* queue = selected_queue();
      cell.value = queue == nullptr ? 0 : queue->read_register(index);
    };
    cell.after_write = [this, &cell, index](std::uint32_t) {
      if (ComputeQueue* queue = selected_queue()) queue->write_register(index, cell.value);
    };
  }
  for (const Register* reg : {&regCOMPUTE_PGM_LO, &regCOMPUTE_PGM_HI}) {
    Cell& cell = unit_.cell(*reg);
    cell.before_read = [this, &cell, reg] {
      ComputeQueue* queue = selected_queue();
      cell.value = queue == nullptr ? 0 : queue->state(*reg);
    };
  }
  Cell& reset = unit_.cell(regSPI_COMPUTE_QUEUE_RESET);
  reset.after_write = [this, &reset](std::uint32_t) {
    if (std::exchange(reset.value, 0) % 2 == 0) return;
    if (ComputeQueue* queue = selected_queue()) queue->reset_waves(Force::wave_reset);
  };
  unit_.cell(regSQ_CMD).after_write = [this](std::uint32_t) {
    if (unit_.get(SQ_CMD__CMD) != soc::gfx11::SQ_IND_CMD_CMD_KILL) return;
    for (auto& [slot, queue] : queues_) queue.reset_waves(Force::wave_reset);
  };
}

void ComputeDie::define_bank(const Register& reg, std::span<std::uint32_t> copies, const Field& selector) {
  Cell& cell = unit_.cell(reg);
  cell.before_read = [this, &cell, copies, &selector] { cell.value = copies[unit_.get(selector)]; };
  cell.after_write = [this, &cell, copies, &selector](std::uint32_t) { copies[unit_.get(selector)] = cell.value; };
}

void ComputeDie::define_status() {
  for (const Field* field : {&GRBM_STATUS__GUI_ACTIVE, &CP_STAT__CP_BUSY}) {
    unit_.status(*field->owner).before_read = [this, field] { unit_.set(*field, has_queue(&Queue::is_busy) ? 1 : 0); };
  }
  unit_.cell(regRLC_CAPTURE_GPU_CLOCK_COUNT).after_write = [this](std::uint32_t) {
    unit_.value(regRLC_GPU_CLOCK_COUNT_LSB) = low32(asic_.timestamp());
    unit_.value(regRLC_GPU_CLOCK_COUNT_MSB) = high32(asic_.timestamp());
  };
}

void ComputeDie::define_rlc() {
  // These read as zero until the block has power.
  unit_.set(RLC_CNTL__RLC_ENABLE_F32, 1);
  if (asic_.generation.is_rdna) {
    unit_.status(regRLC_RLCS_BOOTLOAD_STATUS, unit_.bits(RLC_RLCS_BOOTLOAD_STATUS__BOOTLOAD_COMPLETE).make(1));
  }
  unit_.cell(regRLC_SAFE_MODE).after_write = [this](std::uint32_t) {
    if (unit_.get(RLC_SAFE_MODE__CMD) == 0) return;
    if (!asic_.psp->has_loaded(psp::GFX_FW_TYPE_RLC_G) || unit_.get(RLC_CNTL__RLC_ENABLE_F32) == 0) {
      asic_.report.violation("firmware-missing", "safe mode is asked of an RLC that does not run");
      return;
    }
    timer_.after(2us, 20us, [this] {
      is_in_safe_mode_ = unit_.get(RLC_SAFE_MODE__MESSAGE) != 0;
      unit_.set(RLC_SAFE_MODE__CMD, 0);
    });
  };
  unit_.cell(regRLC_CGCG_CGLS_CTRL).after_write = [this](std::uint32_t) {
    asic_.report.used("clock gating", Fidelity::unmodelled);
    if (!is_in_safe_mode_) asic_.report.warning("safe-mode", "amdgpu changes clock gating only in the RLC's safe mode");
  };
}

void ComputeDie::on_processor_control(std::uint32_t previous) {
  const bool is_rdna = asic_.generation.is_rdna;
  const unsigned first_reset =
      unit_.bits(is_rdna ? CP_MEC_RS64_CNTL__MEC_PIPE0_RESET : CP_MEC_CNTL__MEC_ME1_PIPE0_RESET).shift;
  const Force force = asic_.generation.deep_reset == DeepReset::pipe_reset ? Force::deep : Force::dequeue;
  for (unsigned pipe = 0; pipe < asic_.generation.compute_pipes; ++pipe) {
    if (extract_bits(processor_control_.value, first_reset + pipe, 1) != 0) {
      for (auto& [slot, queue] : queues_) {
        if (slot.pipe == pipe) queue.reset(force);
      }
    } else if (extract_bits(previous, first_reset + pipe, 1) != 0) {
      started_at_[pipe] = join32(start_high_[pipe], start_low_[pipe]) << 2;
    }
  }
  if (!is_rdna && is_pipe_running({})) asic_.psp->lock();
  for (auto& [slot, queue] : queues_) {
    if (is_pipe_running(slot)) queue.wake();
  }
}

void ComputeDie::on_soft_reset(std::uint32_t previous) {
  const std::uint32_t asserted = unit_.value(regGRBM_SOFT_RESET) & ~previous;
  if (unit_.bits(GRBM_SOFT_RESET__SOFT_RESET_CP).get(asserted) +
          unit_.bits(GRBM_SOFT_RESET__SOFT_RESET_CPC).get(asserted) !=
      0) {
    if (asic_.generation.deep_reset != DeepReset::soft_reset) {
      asic_.report.violation("soft-reset", "this generation's command processor does not come back from a soft reset");
      is_wedged_ = true;
    }
    for (auto& [slot, queue] : queues_) queue.reset(Force::deep);
    unit_.set(asic_.generation.is_rdna ? CP_MEC_RS64_CNTL__MEC_HALT : CP_MEC_CNTL__MEC_ME1_HALT, 1);
    invalidate_code();
  }
  if (!asic_.generation.is_rdna) return;
  for (const auto& engine : asic_.copy_engines) {
    const unsigned bit = unit_.bits(GRBM_SOFT_RESET__SOFT_RESET_SDMA0).shift + engine->number();
    if (extract_bits(asserted, bit, 1) != 0) engine->reset();
  }
}

std::string_view ComputeDie::why_stopped(QueueSlot slot) {
  const auto is_set = [&](const Field& first, unsigned step = 0) {
    return extract_bits(processor_control_.value, unit_.bits(first).shift + step, 1) != 0;
  };
  if (is_wedged_ || unit_.get(GRBM_SOFT_RESET__SOFT_RESET_CP) + unit_.get(GRBM_SOFT_RESET__SOFT_RESET_CPC) != 0) {
    return "is in soft reset";
  }
  if (!asic_.generation.is_rdna) {
    if (is_set(CP_MEC_CNTL__MEC_ME1_HALT)) return "is halted";
    return is_set(CP_MEC_CNTL__MEC_ME1_PIPE0_RESET, slot.pipe) ? "is in reset" : "";
  }
  if (is_set(CP_MEC_RS64_CNTL__MEC_HALT)) return "is halted";
  if (is_set(CP_MEC_RS64_CNTL__MEC_PIPE0_RESET, slot.pipe)) return "is in reset";
  if (!is_set(CP_MEC_RS64_CNTL__MEC_PIPE0_ACTIVE, slot.pipe)) return "is not active";
  if (started_at_[slot.pipe] != asic_.board.catalog.mec_start()) return "was not reset to its firmware's start address";
  return "";
}

bool ComputeDie::is_pipe_running(QueueSlot slot) { return why_stopped(slot).empty(); }

bool ComputeDie::can_run(QueueSlot slot) {
  using namespace hw::amd::psp;
  const auto has = [&](std::uint32_t type) {
    if (asic_.psp->has_loaded(type)) return true;
    asic_.report.violation("firmware-missing", "compute pipe {} is given work without {}", slot.pipe,
                           firmware_type_name(type));
    return false;
  };
  if (asic_.generation.is_rdna ? !has(GFX_FW_TYPE_RS64_MEC_P0_STACK + slot.pipe)
                               : !has(GFX_FW_TYPE_CP_MEC) || !has(GFX_FW_TYPE_CP_MEC_ME1) || !has(GFX_FW_TYPE_RLC_G)) {
    return false;
  }
  const std::string_view why = why_stopped(slot);
  if (!why.empty()) asic_.report.violation("mec-not-running", "compute pipe {} has work, but {}", slot.pipe, why);
  return why.empty();
}

bool ComputeDie::ring(const Doorbell& doorbell) {
  bool is_claimed = false;
  for (auto& [slot, queue] : queues_) is_claimed |= queue.ring(doorbell);
  if (is_claimed && number_ == 0 &&
      (doorbell.index < unit_.get(CP_MEC_DOORBELL_RANGE_LOWER__DOORBELL_RANGE_LOWER) ||
       doorbell.index > unit_.get(CP_MEC_DOORBELL_RANGE_UPPER__DOORBELL_RANGE_UPPER))) {
    asic_.report.violation("doorbell-not-routed", "doorbell {:#x} lies outside CP_MEC_DOORBELL_RANGE", doorbell.index);
  }
  return is_claimed;
}

bool ComputeDie::has_queue(bool (Queue::*test)() const) const {
  return std::ranges::any_of(queues_, [&](const auto& entry) { return (entry.second.*test)(); });
}

ComputeQueue* ComputeDie::find_queue(FunctionRef<bool(const ComputeQueue&)> test) {
  const auto found = std::ranges::find_if(queues_, [&](const auto& entry) { return test(entry.second); });
  return found == queues_.end() ? nullptr : &found->second;
}

bool ComputeDie::has_end_of_pipe_interrupt(QueueSlot slot) {
  // KFD sets it through CPC_INT_CNTL, and amdgpu through the pipe's own register.
  const std::uint32_t enables = unit_.value(regCP_ME1_PIPE0_INT_CNTL, slot.pipe) | unit_.value(regCPC_INT_CNTL);
  return unit_.bits(CP_ME1_PIPE0_INT_CNTL__TIME_STAMP_INT_ENABLE).get(enables) != 0;
}

bool ComputeDie::has_shader_memory(unsigned vmid) {
  return unit_.bits(SH_MEM_CONFIG__ALIGNMENT_MODE).get(memory_configs_.at(vmid)) ==
         soc::gfx11::SH_MEM_ALIGNMENT_MODE_UNALIGNED;
}

void ComputeDie::check_code(std::uint64_t address, unsigned vmid) {
  const auto extent =
      Port(hub_, {"a kernel", Client::sqc_instruction, vmid, Client::Blame::user}).extent(address, Access::execute);
  if (!extent) throw Halt();
  const std::uint64_t skipped = address - extent->address;
  const ByteView code(extent->host + skipped, std::min(cached_code_size, extent->size - skipped));
  const auto [entry, is_new] = cached_code_.try_emplace(address, code.begin(), code.end());
  if (!is_new && std::memcmp(entry->second.data(), code.data(), std::min(code.size(), entry->second.size())) != 0) {
    asic_.report.violation("stale-instruction-cache", "other code has run at {:#x} since the last invalidation",
                           address);
  }
}

std::uint32_t ComputeDie::own_address(std::uint32_t address) const {
  // XCC_REG_RANGE_0 and XCC_REG_RANGE_1 of gfx_v9_4_3.c.
  const bool is_own = (address >= 0x2000 && address < 0x3400) || (address >= 0xa000 && address < 0x10000);
  return is_own ? address + (unit_.instance().bases[0] & ~0xffffU) : address;
}

std::uint32_t ComputeDie::read_register(std::uint32_t address) { return asic_.registers.read(own_address(address)); }

void ComputeDie::write_register(std::uint32_t address, std::uint32_t value) {
  asic_.nbio->write_register(own_address(address), value);
}

} // namespace baregpu::mock::amd
