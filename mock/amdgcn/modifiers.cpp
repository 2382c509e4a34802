#include "mock/amdgcn/modifiers.hpp"

#include "base/bits.hpp"
#include "mock/amdgcn/floats.hpp"

#include <cfenv>

namespace baregpu::amdgcn {
namespace {

bool is_float(Type type) { return type == Type::f16 || type == Type::f32 || type == Type::f64; }

u32 mode_field(const Builder& builder, unsigned first, Type type) {
  return extract_bits(builder.mode(), first + (type == Type::f32 ? 0 : 2), 2);
}

bool flushes(const Builder& builder, Type type, bool result) {
  return is_float(type) && !bit(mode_field(builder, mode::denormals, type), result ? 1 : 0);
}

Slot flush(Builder& builder, Slot value, Type type) {
  return builder.compute(type == Type::f16 ? "flush_f16" : (type == Type::f32 ? "flush_f32" : "flush_f64"), {value});
}

void set_host_rounding(Wave& /*wave*/, const Step& step) {
  std::fesetround(std::array{FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}.at(step.option));
}

} // namespace

std::string operation_name(std::string_view mnemonic) {
  std::string name(mnemonic);
  // RDNA4's "num" differs from the older minimum and maximum only for signalling NaNs.
  for (const std::string_view part : {"_dual", "_num"})
    if (const auto at = name.find(part); at != std::string::npos) name.erase(at, part.size());
  if (name.starts_with("v_s_")) name.erase(0, 2);
  name[0] = 'v';
  return name;
}

Slot modify_sign(Builder& builder, Slot value, Type type, bool abs, bool neg) {
  if (!abs && !neg) return value;
  const bool pair = type == Type::f16_pair || type == Type::bf16_pair;
  const u32 sign = is_16_bit(type) ? 0x8000 : (pair ? 0x80008000 : 0x80000000);
  const Slot clear = builder.constant(abs ? sign : 0);
  const Slot flip = builder.constant(neg ? sign : 0);
  if (words_in(type) == 1) return builder.compute("modify_sign", {value, clear, flip});
  // Temporaries are handed out in order, so these two form a pair.
  const Slot low = builder.compute("v_mov_b32", {value});
  builder.compute("modify_sign", {value.row(1), clear, flip});
  return low;
}

Slot prepare_source(Builder& builder, Slot value, Type type) {
  if (flushes(builder, type, false)) value = flush(builder, value, type);
  switch (type) {
  case Type::u16: return builder.field(value, 0, 16, false);
  case Type::i16: return builder.field(value, 0, 16, true);
  case Type::f16: return builder.compute("widen_f16", {value});
  case Type::bf16: return builder.compute("v_lshlrev_b32", {builder.constant(16), value});
  default: return value;
  }
}

bool result_needs_finishing(const Builder& builder, const Instruction& instruction, Type type) {
  return is_16_bit(type) ||
         (is_float(type) && (instruction.omod != 0 || instruction.clamp || flushes(builder, type, true)));
}

Slot finish_result(Builder& builder, const Instruction& instruction, Slot value, Type type) {
  if (type == Type::bf16) return builder.compute("narrow_bf16", {value});
  if (!is_float(type)) return value;
  const bool wide = type == Type::f64;
  // Before RDNA4, hardware ignores the output modifier in IEEE mode and where results keep denormals.
  if (instruction.omod != 0 &&
      (builder.isa() == Isa::rdna4 || (!bit(builder.mode(), mode::ieee) && flushes(builder, type, true)))) {
    const int exponent = instruction.omod == 3 ? -1 : instruction.omod;
    value = builder.compute(wide ? "v_ldexp_f64" : "v_ldexp_f32", {value, builder.constant(exponent)});
  }
  if (instruction.clamp) value = builder.compute(wide ? "clamp_f64" : "clamp_f32", {value});
  if (type == Type::f16) {
    const u32 rounding = mode_field(builder, mode::rounding, type);
    const bool saturate = bit(builder.mode(), mode::f16_overflow);
    if (rounding == 0 && !saturate)
      value = builder.compute("narrow_f16", {value});
    else
      value = builder.compute("narrow", {value, builder.constant(static_cast<u32>(SmallFloat::f16)),
                                         builder.constant(rounding), builder.constant(saturate ? 1 : 0)});
  }
  return flushes(builder, type, true) ? flush(builder, value, type) : value;
}

void emit_rounded(Builder& builder, const Step& step, Type type) {
  const bool follows_mode = is_float(type) && !contains(builder.block().origins.back().name, "rndne");
  const u8 rounding = follows_mode ? mode_field(builder, mode::rounding, type) : 0;
  if (rounding != 0) builder.emit({.run = set_host_rounding, .option = rounding});
  builder.emit_lanes(step);
  if (rounding != 0) builder.emit({.run = set_host_rounding});
}

} // namespace baregpu::amdgcn
