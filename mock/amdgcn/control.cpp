#include "base/bits.hpp"
#include "mock/amdgcn/builder.hpp"
#include "mock/amdgcn/workgroup.hpp"

#include <fmt/core.h>

#include <algorithm>

/// Branches, waits, barriers, messages and the hardware registers.
namespace baregpu::amdgcn {
namespace {

/// These change timing, caches or debugging, none of which is modelled.
bool has_no_effect(std::string_view name) {
  static constexpr auto names =
      std::to_array<std::string_view>({"s_delay_alu",     "s_clause",         "s_nop",
                                       "s_wait_alu",      "s_waitcnt_depctr", "s_set_inst_prefetch_distance",
                                       "s_setprio",       "s_wakeup",         "s_version",
                                       "s_icache_inv",    "s_incperflevel",   "s_decperflevel",
                                       "s_ttracedata",    "s_ttracedata_imm", "s_wait_event",
                                       "s_sendmsg",       "s_waitcnt_vscnt",  "s_waitcnt_expcnt",
                                       "s_wait_storecnt", "s_wait_samplecnt", "s_wait_bvhcnt",
                                       "s_wait_expcnt"});
  return std::ranges::find(names, name) != names.end() || name.starts_with("s_cbranch_cdbg");
}

bool lower_wait(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  const auto field = [&](unsigned shift, unsigned width) { return extract_bits(instruction.immediate, shift, width); };
  const auto wait = [&](Counter counter, u64 count, u64 no_wait = 63) {
    if (count < no_wait) builder.record({.kind = Effect::wait, .counter = counter, .count = static_cast<u16>(count)});
  };
  const auto wait_lgkm = [&](u64 count, u64 no_wait) {
    wait(Counter::shared, count, no_wait);
    wait(Counter::scalar, count, no_wait);
  };
  if (name == "s_wait_idle" || (name == "s_waitcnt" && builder.isa() == Isa::rdna4)) {
    wait(Counter::vector, 0);
    wait_lgkm(0, 63);
  } else if (name == "s_waitcnt") {
    const bool cdna = is_cdna(builder.isa());
    wait(Counter::vector, cdna ? field(0, 4) | field(14, 2) << 4 : field(10, 6));
    wait_lgkm(cdna ? field(8, 4) : field(4, 6), cdna ? 15 : 63);
  } else if (name == "s_waitcnt_vmcnt" || name == "s_wait_loadcnt") {
    wait(Counter::vector, field(0, 6));
  } else if (name == "s_waitcnt_lgkmcnt") {
    wait_lgkm(field(0, 6), 63);
  } else if (name == "s_wait_kmcnt") {
    wait(Counter::scalar, field(0, 5));
  } else if (name.starts_with("s_wait_") && name.ends_with("dscnt")) {
    wait(Counter::shared, field(0, 6));
    if (contains(name, "loadcnt")) wait(Counter::vector, field(8, 6));
  } else {
    return false;
  }
  return true;
}

void jump(Wave& wave, const Step& step) { wave.pc = wave.pair(step.in[0]) & ~u64{3}; }

/// Taken if the register named by `exec` is zero, or with `option` if it is not.
void branch_on_register(Wave& wave, const Step& step) {
  if ((wave.mask(step.exec) != 0) == (step.option != 0)) wave.pc = step.immediate;
}

bool lower_branch(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  const u64 target = builder.next_pc() + (i64{4} * instruction.immediate);
  const auto link = [&] {
    const Slot out = builder.sgprs(instruction.dst, 2, Effect::write);
    // RDNA4 does not extend the sign of the 48-bit program counter.
    const u64 mask = low_mask(builder.isa() == Isa::rdna4 ? 48 : 64);
    builder.assign_scalar(out, "s_mov_b64", {builder.literal(builder.next_pc() & mask)});
  };
  const auto branch_on = [&](u16 condition) {
    if (condition == operand::vcc) builder.sgprs(condition, builder.target().halves(), Effect::read);
    const bool if_set = name.ends_with("nz") || name.ends_with("1");
    builder.emit(
        {.run = branch_on_register, .exec = condition, .option = if_set, .immediate = static_cast<i64>(target)});
  };
  if (name == "s_getpc_b64") {
    link();
    return true;
  }
  if (name == "s_branch" || name == "s_call_b64") {
    builder.emit({.run = jump, .in = {builder.literal(target)}});
  } else if (name == "s_setpc_b64" || name == "s_swappc_b64") {
    builder.emit({.run = jump, .in = {builder.scalar_source(instruction.src[0], Type::u64)}});
  } else if (name.starts_with("s_cbranch_scc")) {
    branch_on(sgpr::scc);
  } else if (name.starts_with("s_cbranch_vcc")) {
    branch_on(operand::vcc);
  } else if (name.starts_with("s_cbranch_exec")) {
    branch_on(operand::exec);
  } else {
    return false;
  }
  if (name == "s_call_b64" || name == "s_swappc_b64") link();
  builder.end_block();
  return true;
}

void end_program(Wave& wave, const Step& /*step*/) { wave.group->end_wave(wave); }
void yield(Wave& wave, const Step& /*step*/) { wave.state = WaveState::yielded; }
void wait_at_barrier(Wave& wave, const Step& /*step*/) { wave.state = WaveState::at_barrier; }
void signal_barrier(Wave& wave, const Step& step) {
  *wave.at(step.flag) = wave.group->signal_barrier(wave, *step.origin) ? 1 : 0;
}

bool lower_synchronisation(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  const Slot sink{sgpr::sink, Bank::scalars};
  if (name.starts_with("s_barrier_signal")) {
    // Only the workgroup's own barrier, number -1, is open to kernels on these chips.
    if (builder.constant_value(instruction.src[0], Type::b32) != ~u64{0}) unsupported();
    builder.emit({.run = signal_barrier, .flag = name.ends_with("isfirst") ? Slot{sgpr::scc, Bank::scalars} : sink});
    return true;
  }
  if (name == "s_barrier") builder.emit({.run = signal_barrier, .flag = sink});
  if (name == "s_barrier" || name == "s_barrier_wait")
    builder.emit({.run = wait_at_barrier});
  else if (name.starts_with("s_endpgm"))
    builder.emit({.run = end_program});
  else if (name.starts_with("s_sleep"))
    builder.emit({.run = yield});
  else
    return false;
  builder.end_block();
  return true;
}

/// Replaces `option` bits of the mode from bit `immediate` on.
void set_mode(Wave& wave, const Step& step) {
  const u64 mask = low_mask(step.option) << step.immediate;
  wave.mode = (wave.mode & ~mask) | ((u64{*wave.at(step.in[0])} << step.immediate) & mask);
}

/// CDNA adds the index in M0 to the vector registers that M0's bits 12 to 15 choose.
void set_indexing(Wave& wave, const Step& step) {
  u32& m0 = wave.sgprs[operand::m0];
  m0 = (m0 & ~0xf0ffU) | (*wave.at(step.in[0]) & 0xff) | (*wave.at(step.in[1]) & 15) << 12;
  wave.mode = low32(wave.mode) | u64{m0 & 0xff} << mode::index | extract_bits(m0, 12, 4) << mode::index_operands;
}

enum HardwareRegister : u8 { mode_register = 1, memory_bases = 15, cycles_low = 29, cycles_high = 30 };

void read_clock(Wave& wave, const Step& step) {
  const u64 now = wave.group->counters.instructions;
  wave.at(step.out)[0] = low32(now);
  if (step.option == 2) wave.at(step.out)[1] = high32(now);
}

void get_register(Wave& wave, const Step& step) {
  u32 value = 0;
  switch (step.immediate & 63) {
  case mode_register: value = low32(wave.mode); break;
  case memory_bases: value = wave.group->dispatch().sh_mem_bases; break;
  case cycles_low: value = low32(wave.group->counters.instructions); break;
  case cycles_high: value = high32(wave.group->counters.instructions); break;
  default: break;
  }
  *wave.at(step.out) = extract_bits(value, extract_bits(step.immediate, 6, 5), extract_bits(step.immediate, 11, 5) + 1);
}

bool lower_mode_change(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  const auto set = [&](Slot value, unsigned shift, unsigned width) {
    builder.emit({.run = set_mode, .in = {value}, .option = static_cast<u8>(width), .immediate = shift});
  };
  const auto immediate = [&] { return builder.literal(instruction.immediate); };
  const auto source = [&] { return builder.scalar_source(instruction.src[0], Type::b32); };
  const auto from_mode = [&](unsigned shift) { return builder.literal(builder.mode() >> shift); };
  if (name == "s_round_mode") {
    set(immediate(), mode::rounding, 4);
  } else if (name == "s_denorm_mode") {
    set(immediate(), mode::denormals, 4);
  } else if (name.starts_with("s_setreg")) {
    const Slot value = builder.scalar_source(contains(name, "imm32") ? operand::literal : instruction.dst, Type::b32);
    const unsigned shift = extract_bits(instruction.immediate, 6, 5);
    const unsigned width = extract_bits(instruction.immediate, 11, 5) + 1;
    if ((instruction.immediate & 63) == mode_register) set(value, shift, std::min(width, 32 - shift));
  } else if (name == "s_set_gpr_idx_on") {
    builder.emit({.run = set_indexing, .in = {source(), builder.literal(instruction.src[1])}});
  } else if (name == "s_set_gpr_idx_idx") {
    builder.emit({.run = set_indexing, .in = {source(), from_mode(mode::index_operands)}});
  } else if (name == "s_set_gpr_idx_mode") {
    builder.emit({.run = set_indexing, .in = {from_mode(mode::index), immediate()}});
  } else if (name == "s_set_gpr_idx_off") {
    set(builder.literal(0), mode::index, 12);
  } else {
    return false;
  }
  builder.end_block();
  return true;
}

/// Of what a wave can ask the shader processor, only the time is modelled. The rest reads as zero.
void lower_query(Builder& builder, const Instruction& instruction) {
  constexpr i32 get_realtime = 131;
  const u8 words = instruction.name.ends_with("b32") ? 1 : 2;
  const Slot out = builder.sgprs(instruction.dst, words, {});
  if (instruction.format == Format::smem || instruction.immediate == get_realtime)
    builder.emit({.run = read_clock, .out = out, .option = words});
  else
    builder.assign_scalar(out, words == 1 ? "s_mov_b32" : "s_mov_b64", {builder.literal(0)});
  builder.record({.kind = Effect::issue, .counter = Counter::scalar, .first = instruction.dst, .count = words});
}

} // namespace

bool lower_control(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  if (has_no_effect(name)) return true;
  if (name == "s_code_end") stop(FaultKind::illegal_instruction, "the wave ran past the end of its code");
  if (name == "s_trap" || name == "s_sethalt" || name == "s_sendmsghalt" || name == "s_setkill") {
    if (instruction.immediate == 0 && name.starts_with("s_set")) return true;
    stop(FaultKind::trap, fmt::format("the kernel trapped with code {}", instruction.immediate));
  }
  if (name == "s_getreg_b32") {
    const Slot out = builder.sgprs(instruction.dst, 1, Effect::write);
    builder.emit({.run = get_register, .out = out, .immediate = instruction.immediate});
    return true;
  }
  if (name.starts_with("s_sendmsg_rtn") || name == "s_memtime" || name == "s_memrealtime") {
    lower_query(builder, instruction);
    return true;
  }
  return lower_wait(builder, instruction) || lower_branch(builder, instruction) ||
         lower_synchronisation(builder, instruction) || lower_mode_change(builder, instruction);
}

} // namespace baregpu::amdgcn
