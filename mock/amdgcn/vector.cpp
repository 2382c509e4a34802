#include "base/bits.hpp"
#include "base/text.hpp"
#include "mock/amdgcn/modifiers.hpp"
#include "mock/amdgcn/operations.hpp"

#include <algorithm>

/// Connects the operands of VOP1, VOP2, VOPC, VOP3 and VOPD to their operations. RDNA4's scalar floating point comes
/// here too, and keeps the result of one lane.
namespace baregpu::amdgcn {
namespace {

struct Field {
  unsigned shift = 0;
  unsigned width = 32;
};

Field selected(u8 select) {
  if (select == Sdwa::dword) return {};
  return select < 4 ? Field{8U * select, 8} : Field{16U * (select - 4), 16};
}

/// A condition as one of the listed comparisons.
struct Condition {
  std::string_view name;
  std::string_view base;
  bool swap;
  bool invert;
};

Condition condition_named(std::string_view name, bool is_float) {
  static constexpr auto integers = std::to_array<Condition>({
      {"le", "lt", true, true},
      {"ge", "lt", false, true},
      {"ne", "eq", false, true},
  });
  static constexpr auto others = std::to_array<Condition>({
      {"gt", "lt", true, false},
      {"ge", "le", true, false},
      {"o", "u", false, true},
      {"nge", "le", true, true},
      {"nlg", "lg", false, true},
      {"ngt", "lt", true, true},
      {"nle", "le", false, true},
      {"neq", "eq", false, true},
      {"nlt", "lt", false, true},
      {"f", "never", false, false},
      {"t", "never", false, true},
      {"tru", "never", false, true},
  });
  if (const auto* found = std::ranges::find(integers, name, &Condition::name); !is_float && found != integers.end())
    return *found;
  const auto* found = std::ranges::find(others, name, &Condition::name);
  return found == others.end() ? Condition{name, name, false, false} : *found;
}

bool is_transcendental(const Operation& function) {
  static constexpr auto names =
      std::to_array<std::string_view>({"v_rcp", "v_rsq", "v_sqrt", "v_exp", "v_log", "v_sin", "v_cos"});
  return std::ranges::any_of(names, [&](std::string_view name) { return function.names.starts_with(name); });
}

class VectorLowering {
public:
  VectorLowering(Builder& builder, const Instruction& instruction) : builder_(builder), instruction_(instruction) {}

  void compare() {
    const auto words = split(instruction_.name, '_');
    const std::string_view type_name = words[3];
    const bool half = type_name.ends_with("16");
    const Condition condition = condition_named(words[2], type_name[0] == 'f');
    const bool classifies = condition.base == "class";
    const std::string suffix = half && !classifies ? std::string{type_name[0]} + "32" : std::string(type_name);
    const Operation& typed = operation((condition.base == "never" ? "lt" : std::string(condition.base)) + "_" + suffix);

    Step step{.run = condition.base == "never" ? operation("never").run : typed.run,
              .immediate = condition.invert ? -1 : 0};
    for (unsigned index = 0; index < 2; ++index) {
      auto type = static_cast<Type>(typed.signature[2 + index]);
      if (half && !classifies) type = type_name[0] == 'f' ? Type::f16 : (type_name[0] == 'i' ? Type::i16 : Type::u16);
      if (type_name == "u64") type = Type::u64;
      const Slot bits = source_bits(index, type);
      step.in[condition.swap ? 1 - index : index] = classifies ? bits : prepare_source(builder_, bits, type);
    }
    finish_compare(step, words[1] == "cmpx");
  }

  void compute() {
    const Operation& function = operation(operation_name(instruction_.name));
    if (is_transcendental(function)) ++builder_.block().transcendental_instructions;
    const std::string_view signature = function.signature;
    const auto result = static_cast<Type>(signature[0]);
    Step step{.run = instruction_.clamp && function.saturating != nullptr ? function.saturating : function.run};
    const std::string_view sources = signature.substr(signature.find(':') + 1);
    has_truth_table_ = sources.ends_with('T');
    for (unsigned slot = 0; slot < sources.size(); ++slot) step.in[slot] = source_for(sources[slot], result);
    if (signature[1] == 'c') step.flag = builder_.mask_destination(instruction_.mask_dst);

    const bool direct = instruction_.dst >= operand::vgpr && !result_needs_finishing(builder_, instruction_, result) &&
                        (!instruction_.sdwa || instruction_.sdwa->dst_select == Sdwa::dword);
    step.out = direct ? destination(result, Effect::write) : builder_.temporary(words_in(result));
    step.exec = direct || signature[1] == 'c' ? builder_.enabled : sgpr::ones;
    emit_rounded(builder_, step, result);
    if (!direct) write(finish_result(builder_, instruction_, step.out, result), result);
  }

private:
  struct Register {
    u16 code;
    bool high_half;
  };

  /// Finds the register that an operand names, and which half of it a 16-bit operand is. The destination is index 3.
  Register locate(u16 code, unsigned index, Type type) const {
    Register result{code, is_16_bit(type) && bit(instruction_.opsel, index)};
    if (code < operand::vgpr) return result;
    const bool short_form = instruction_.format != Format::vop3;
    if (is_16_bit(type) && short_form && !is_cdna(builder_.isa()))
      result = {static_cast<u16>(code & ~128), bit(code, 7)};
    if (bit(builder_.mode(), mode::index_operands + index))
      result.code += extract_bits(builder_.mode(), mode::index, 8);
    return result;
  }

  Slot destination(Type type, std::optional<Effect::Kind> use) {
    return builder_.vgprs(locate(instruction_.dst, 3, type).code, words_in(type), use);
  }

  Slot read(Register from, Type type, bool through_dpp) {
    Slot value = builder_.source(from.code, type);
    if (through_dpp) value = apply_dpp(builder_, *instruction_.dpp, value, words_in(type));
    return from.high_half ? builder_.field(value, 16, 16, false) : value;
  }

  Slot source_bits(unsigned index, Type type) {
    Slot value = read(locate(instruction_.src[index], index, type), type, index == 0 && instruction_.dpp);
    if (instruction_.sdwa && index < 2) {
      const Field part = selected(instruction_.sdwa->select[index]);
      value = builder_.field(value, part.shift, part.width, instruction_.sdwa->sign_extend[index]);
    }
    if (has_truth_table_) return value;
    return modify_sign(builder_, value, type, bit(instruction_.abs, index), bit(instruction_.neg, index));
  }

  Slot source_for(char letter, Type result) {
    switch (letter) {
    case 'D': return prepare_source(builder_, read(locate(instruction_.dst, 3, result), result, false), result);
    case 'K': return prepare_source(builder_, builder_.source(operand::literal, result), result);
    case 'L': return builder_.table([](unsigned lane) { return lane; });
    case 'T': return builder_.constant(instruction_.omod << 6 | instruction_.abs << 3 | instruction_.neg);
    case 'V': return builder_.mask_source(operand::vcc);
    case 'm': return builder_.mask_source(instruction_.src[2]);
    default: return prepare_source(builder_, source_bits(next_field_++, static_cast<Type>(letter)), Type{letter});
    }
  }

  void write(Slot value, Type type) {
    if (instruction_.dst < operand::vgpr) {
      if (is_16_bit(type)) value = builder_.field(value, 0, 16, false);
      builder_.assign_scalar(builder_.sgprs(instruction_.dst, 1, Effect::write), "s_mov_b32", {value});
    } else if (instruction_.sdwa) {
      write_sub_dword(is_16_bit(type) ? builder_.field(value, 0, 16, false) : value);
    } else if (!is_16_bit(type)) {
      builder_.assign(destination(type, Effect::write), words_in(type) == 2 ? "v_mov_b64" : "v_mov_b32", {value});
    } else if (locate(instruction_.dst, 3, type).high_half) {
      builder_.insert(destination(type, Effect::read_half), value, 16, 16);
    } else if (is_cdna(builder_.isa()) && (instruction_.has_short_form || contains(instruction_.name, "legacy"))) {
      builder_.assign(destination(type, Effect::write), "v_and_b32", {value, builder_.constant(0xffff)});
    } else {
      builder_.insert(destination(type, Effect::read_half), value, 0, 16);
    }
  }

  void write_sub_dword(Slot value) {
    const Field part = selected(instruction_.sdwa->dst_select);
    const Slot out = destination(Type::b32, Effect::write);
    const u8 unused = instruction_.sdwa->dst_unused;
    if (unused == 2) return builder_.insert(out, value, part.shift, part.width);
    builder_.assign(out, "v_lshlrev_b32",
                    {builder_.constant(part.shift), builder_.field(value, 0, part.width, unused == 1)});
  }

  void finish_compare(Step step, bool writes_exec) {
    if (instruction_.format == Format::sopc) {
      step.exec = sgpr::ones;
      step.flag = builder_.scalar_temporary();
      builder_.emit(step);
      builder_.assign_scalar({sgpr::scc, Bank::scalars}, "s_and_b32", {step.flag, builder_.literal(1)});
      return;
    }
    // RDNA's v_cmpx writes EXEC alone, CDNA's the destination as well.
    const bool exec_only = writes_exec && !is_cdna(builder_.isa());
    step.exec = builder_.enabled;
    step.flag = builder_.mask_destination(exec_only ? operand::exec : instruction_.dst);
    builder_.emit_lanes(step);
    if (writes_exec && !exec_only) builder_.assign_scalar({operand::exec, Bank::scalars}, "s_mov_b64", {step.flag});
  }

  Builder& builder_;
  const Instruction& instruction_;
  unsigned next_field_ = 0;
  bool has_truth_table_ = false;
};

/// Both halves read their sources before either writes.
void lower_dual(Builder& builder, const Instruction& first) {
  if (builder.target().wave_size != 32) stop(FaultKind::illegal_instruction, "dual issue needs a wave of 32");
  Instruction second = first;
  second.name = first.second_name;
  second.dst = first.second_dst;
  second.src = {first.second_src[0], first.second_src[1], operand::vcc};
  std::optional<std::pair<Slot, Slot>> saved;
  if (second.src[0] == first.dst || (second.src[1] == first.dst && second.name != "v_dual_mov_b32")) {
    const Slot overwritten = builder.vgprs(first.dst, 1, {});
    saved = {overwritten, builder.compute("v_mov_b32", {overwritten})};
  }
  VectorLowering(builder, first).compute();
  builder.saved = saved;
  VectorLowering(builder, second).compute();
}

} // namespace

void lower_vector(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  if (name == "v_nop" || name == "v_pipeflush" || name == "v_clrexcp") return;
  if (instruction.format == Format::vopd)
    lower_dual(builder, instruction);
  else if (name == "v_pk_fmac_f16")
    lower_packed(builder, instruction);
  else if (name.substr(1).starts_with("_cmp"))
    VectorLowering(builder, instruction).compare();
  else
    VectorLowering(builder, instruction).compute();
}

} // namespace baregpu::amdgcn
