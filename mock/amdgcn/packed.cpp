#include "base/bits.hpp"
#include "mock/amdgcn/modifiers.hpp"
#include "mock/amdgcn/operations.hpp"

/// VOP3P apart from matrices: an operation on each half of its operands, dot products, and mixed precision.
namespace baregpu::amdgcn {
namespace {

Slot source_of(Builder& builder, const Instruction& instruction, unsigned index, Type type) {
  const Slot value = builder.source(instruction.src[index], type);
  return index == 0 && instruction.dpp ? apply_dpp(builder, *instruction.dpp, value, 1) : value;
}

Slot run_into_temporary(Builder& builder, const Instruction& instruction, const Operation& function, Step step,
                        Type type) {
  step.run = instruction.clamp && function.saturating != nullptr ? function.saturating : function.run;
  step.out = builder.temporary();
  step.exec = sgpr::ones;
  emit_rounded(builder, step, type);
  return finish_result(builder, instruction, step.out, type);
}

void lower_halves(Builder& builder, const Instruction& instruction, const Operation& function) {
  const std::string_view sources = function.signature.substr(2);
  std::array<Step, 2> steps;
  for (unsigned index = 0; index < sources.size(); ++index) {
    const auto type = static_cast<Type>(sources[index]);
    const Slot pair = source_of(builder, instruction, index, type);
    for (unsigned half = 0; half < 2; ++half) {
      const bool high = bit(half == 0 ? instruction.opsel : instruction.opsel_hi, index);
      const bool negate = bit(half == 0 ? instruction.neg : instruction.abs, index);
      const Slot bits = high ? builder.compute("v_lshrrev_b32", {builder.constant(16), pair}) : pair;
      steps[half].in[index] = prepare_source(builder, modify_sign(builder, bits, type, false, negate), type);
    }
  }
  const auto result = static_cast<Type>(function.signature[0]);
  const Slot low = run_into_temporary(builder, instruction, function, steps[0], result);
  const Slot high = run_into_temporary(builder, instruction, function, steps[1], result);
  builder.assign(builder.vgprs(instruction.dst, 1, Effect::write), "v_pack_b32_f16", {low, high});
}

void lower_accumulating_halves(Builder& builder, Instruction instruction) {
  const bool inline_constant =
      instruction.src[0] != operand::literal && builder.constant_value(instruction.src[0], Type::f16);
  instruction.src[2] = instruction.dst;
  instruction.abs = instruction.neg;
  // RDNA repeats an inline constant in both halves here.
  instruction.opsel_hi = inline_constant && !is_cdna(builder.isa()) ? 6 : 7;
  lower_halves(builder, instruction, operation("v_fma_f16"));
}

/// One dword of a 64-bit operand of CDNA's packed f32 instructions. A constant is 32 bits wide.
Slot dword_of(Builder& builder, u16 code, bool high) {
  if (const auto value = builder.constant_value(code, Type::f32))
    return builder.constant(high ? high32(*value) : *value);
  return builder.source(code < operand::zero || code >= operand::vgpr ? code + (high ? 1 : 0) : code, Type::f32);
}

void lower_dwords(Builder& builder, const Instruction& instruction, const Operation& function) {
  const bool moves = instruction.name == "v_pk_mov_b32";
  const Slot out = builder.vgprs(instruction.dst, 2, Effect::write);
  std::array<Step, 2> steps;
  bool high_reads_low = false;
  for (unsigned half = 0; half < 2; ++half) {
    for (unsigned slot = 0; slot + 2 < function.signature.size(); ++slot) {
      const unsigned index = moves ? half : slot;
      const bool high = bit(half == 0 || moves ? instruction.opsel : instruction.opsel_hi, index);
      const bool negate = bit(half == 0 ? instruction.neg : instruction.abs, index);
      Slot value = modify_sign(builder, dword_of(builder, instruction.src[index], high), Type::f32, false, negate);
      if (!moves) value = prepare_source(builder, value, Type::f32);
      high_reads_low = high_reads_low || (half == 1 && value == out);
      steps[half].in[slot] = value;
    }
  }
  const Type type = moves ? Type::b32 : Type::f32;
  if (high_reads_low || result_needs_finishing(builder, instruction, type)) {
    const Slot low = run_into_temporary(builder, instruction, function, steps[0], type);
    builder.assign(out.row(1), "v_mov_b32", {run_into_temporary(builder, instruction, function, steps[1], type)});
    builder.assign(out, "v_mov_b32", {low});
    return;
  }
  for (unsigned half = 0; half < 2; ++half) {
    steps[half].run = function.run;
    steps[half].out = out.row(half);
    emit_rounded(builder, steps[half], type);
  }
}

void lower_mix(Builder& builder, const Instruction& instruction) {
  Step step;
  for (unsigned index = 0; index < 3; ++index) {
    const Type type = bit(instruction.opsel_hi, index) ? Type::f16 : Type::f32;
    Slot value = source_of(builder, instruction, index, type);
    if (type == Type::f16 && bit(instruction.opsel, index)) value = builder.field(value, 16, 16, false);
    value = modify_sign(builder, value, type, bit(instruction.abs, index), bit(instruction.neg, index));
    step.in[index] = prepare_source(builder, value, type);
  }
  const Type type = instruction.name.ends_with("f32") ? Type::f32 : Type::f16;
  const Slot result = run_into_temporary(builder, instruction, operation("v_fma_f32"), step, type);
  if (type == Type::f32) return builder.assign(builder.vgprs(instruction.dst, 1, Effect::write), "v_mov_b32", {result});
  const unsigned shift = contains(instruction.name, "mixhi") ? 16 : 0;
  builder.insert(builder.vgprs(instruction.dst, 1, Effect::read_half), result, shift, 16);
}

void lower_float_dot(Builder& builder, const Instruction& instruction) {
  const Operation& function = operation(instruction.name);
  Step step;
  for (unsigned index = 0; index < 2; ++index) {
    const Slot pair = source_of(builder, instruction, index, static_cast<Type>(function.signature[2]));
    const u32 selectors = (bit(instruction.opsel, index) ? 0x0302 : 0x0100) |
                          (bit(instruction.opsel_hi, index) ? 0x03020000 : 0x01000000);
    const u32 signs = (bit(instruction.neg, index) ? 0x8000 : 0) | (bit(instruction.abs, index) ? 0x80000000 : 0);
    const Slot chosen = builder.compute("v_perm_b32", {pair, pair, builder.constant(selectors)});
    step.in[index] = builder.compute("v_xor_b32", {chosen, builder.constant(signs)});
  }
  const Slot sum = builder.source(instruction.src[2], Type::f32);
  step.in[2] = modify_sign(builder, sum, Type::f32, bit(instruction.abs, 2), bit(instruction.neg, 2));
  const Slot result = run_into_temporary(builder, instruction, function, step, Type::f32);
  builder.assign(builder.vgprs(instruction.dst, 1, Effect::write), "v_mov_b32", {result});
}

void lower_integer_dot(Builder& builder, const Instruction& instruction) {
  const std::string_view function = instruction.name.substr(2, std::string_view("dot4_i32").size());
  // In the "iu" forms, the bits that would negate say which sources are signed.
  const u32 signs = contains(instruction.name, "_iu") ? instruction.neg & 3 : (function.ends_with("i32") ? 3 : 0);
  const Slot a = source_of(builder, instruction, 0, Type::b32);
  const Slot b = source_of(builder, instruction, 1, Type::b32);
  const Slot sum = source_of(builder, instruction, 2, Type::b32);
  const Slot control = builder.constant(signs | (instruction.clamp ? 4 : 0));
  builder.assign(builder.vgprs(instruction.dst, 1, Effect::write), function, {a, b, sum, control});
}

} // namespace

void lower_packed(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  if (name == "v_pk_fmac_f16") return lower_accumulating_halves(builder, instruction);
  if (contains(name, "_mix")) return lower_mix(builder, instruction);
  if (name.starts_with("v_dot2_f32")) return lower_float_dot(builder, instruction);
  if (name.starts_with("v_dot")) return lower_integer_dot(builder, instruction);
  if (name.starts_with("v_accvgpr")) {
    const Slot value = builder.source(instruction.src[0], Type::b32);
    return builder.assign(builder.vgprs(instruction.dst, 1, Effect::write), "v_mov_b32", {value});
  }
  const Operation& function = operation(operation_name(name.substr(3)));
  if (name.ends_with("32"))
    lower_dwords(builder, instruction, function);
  else
    lower_halves(builder, instruction, function);
}

} // namespace baregpu::amdgcn
