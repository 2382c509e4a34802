#include "base/text.hpp"
#include "mock/amdgcn/floats.hpp"
#include "mock/amdgcn/modifiers.hpp"

#include <algorithm>

/// Conversions to and from the 8-bit and 4-bit formats, with or without a scale, and their dot products.
namespace baregpu::amdgcn {
namespace {

class Conversion {
public:
  Conversion(Builder& builder, const Instruction& instruction) : builder_(builder), instruction_(instruction) {
    const auto words = split(instruction.name, '_');
    const auto has = [&](std::string_view word) { return std::ranges::find(words, word) != words.end(); };
    if (contains(instruction.name, "pk32") || contains(instruction.name, "pk16") || (has("sr") && has("pk")))
      unsupported();
    to_ = small_float_named(words[words.size() - 2], builder.isa());
    from_ = small_float_named(words.back(), builder.isa());
    count_ = has("pk") ? 2 : 1;
    scaled_ = has("scalef32");
    stochastic_ = has("sr");
  }

  void lower() {
    if (from_ && bits_in(*from_) <= 8)
      widen();
    else
      narrow();
  }

private:
  Slot format(SmallFloat format) { return builder_.constant(static_cast<u32>(format)); }

  Slot float_source(unsigned index) {
    const Slot value = builder_.source(instruction_.src[index], Type::f32);
    return modify_sign(builder_, value, Type::f32, bit(instruction_.abs, index), bit(instruction_.neg, index));
  }

  /// Only the exponent of a scale counts.
  Slot scaled(Slot value, unsigned index, bool divide) {
    if (!scaled_) return value;
    const Slot exponent = builder_.field(builder_.source(instruction_.src[index], Type::f32), 23, 8, false);
    const Slot shift =
        builder_.compute(divide ? "v_subrev_nc_u32" : "v_sub_nc_u32", {exponent, builder_.constant(127)});
    return builder_.compute("v_ldexp_f32", {value, shift});
  }

  /// Which piece of the source register is converted.
  unsigned source_piece(unsigned piece_bits) const {
    const unsigned opsel = instruction_.opsel;
    if (instruction_.sdwa)
      return instruction_.sdwa->select[0] == Sdwa::dword ? 0 : instruction_.sdwa->select[0] % (32 / piece_bits);
    if (piece_bits == 16) return opsel & 1;
    return builder_.isa() == Isa::rdna4 ? (opsel & 1) << 1 | ((opsel >> 1) & 1) : opsel & 3;
  }

  void widen() {
    const unsigned bits = bits_in(*from_);
    u16 code = instruction_.src[0];
    unsigned piece = source_piece(bits * count_);
    // A pair of bytes is a 16-bit operand, whose short encoding on RDNA names half of a register.
    if (builder_.isa() == Isa::rdna4 && instruction_.format == Format::vop1 && count_ == 2 && code >= operand::vgpr) {
      piece = bit(code, 7) ? 1 : 0;
      code &= ~128;
    }
    Slot packed = builder_.source(code, Type::b16);
    if (instruction_.dpp) packed = apply_dpp(builder_, *instruction_.dpp, packed, 1);
    std::array<Slot, 2> values;
    for (unsigned index = 0; index < count_; ++index) {
      const Slot element = builder_.field(packed, ((piece * count_) + index) * bits, bits, false);
      values[index] = scaled(builder_.compute("widen", {element, format(*from_)}), 1, false);
      if (to_) values[index] = builder_.compute(to_ == SmallFloat::f16 ? "narrow_f16" : "narrow_bf16", {values[index]});
    }
    const Slot out = builder_.vgprs(instruction_.dst, to_ ? 1 : count_, Effect::write);
    if (to_ && count_ == 2) return builder_.assign(out, "v_pack_b32_f16", {values[0], values[1]});
    if (to_) return builder_.insert(out, values[0], bit(instruction_.opsel, 3) ? 16 : 0, 16);
    for (unsigned index = 0; index < count_; ++index) builder_.assign(out.row(index), "v_mov_b32", {values[index]});
  }

  Slot wide_element(unsigned index) {
    if (!from_) {
      const Slot value = float_source(index);
      return index == 0 && instruction_.dpp ? apply_dpp(builder_, *instruction_.dpp, value, 1) : value;
    }
    const unsigned half = count_ == 2 ? index : instruction_.opsel & 1;
    const Slot pair = builder_.source(instruction_.src[0], from_ == SmallFloat::f16 ? Type::f16_pair : Type::bf16_pair);
    return builder_.compute("widen", {builder_.field(pair, 16 * half, 16, false), format(*from_)});
  }

  /// Adds random bits below the last one that is kept; the sum is then truncated.
  Slot dithered(Slot value) {
    const unsigned kept =
        to_ == SmallFloat::f16 ? 10 : (to_ == SmallFloat::bf16 ? 7 : (contains(instruction_.name, "fp8") ? 3 : 2));
    const Slot random = builder_.field(builder_.source(instruction_.src[1], Type::b32), 9 + kept, 23 - kept, false);
    return builder_.compute("dither", {value, random});
  }

  void narrow() {
    const unsigned bits = bits_in(*to_);
    const unsigned scale_index = from_ && !stochastic_ ? 1 : 2;
    const Slot rounding =
        builder_.constant(static_cast<u32>(stochastic_ ? Rounding::toward_zero : Rounding::nearest_even));
    const Slot saturate = builder_.constant(bit(builder_.mode(), mode::f16_overflow) ? 1 : 0);
    Slot packed;
    for (unsigned index = 0; index < count_; ++index) {
      Slot value = scaled(wide_element(index), scale_index, true);
      if (stochastic_) value = dithered(value);
      const Slot element = builder_.compute("narrow", {value, format(*to_), rounding, saturate});
      packed = index == 0 ? element : builder_.compute("v_lshl_or_b32", {element, builder_.constant(bits), packed});
    }
    const unsigned width = bits * count_;
    const unsigned piece = instruction_.opsel >> (width == 16 ? 3 : 2);
    builder_.insert(builder_.vgprs(instruction_.dst, 1, Effect::read_half), packed, piece * width, width);
  }

  Builder& builder_;
  const Instruction& instruction_;
  std::optional<SmallFloat> to_; ///< Nothing is f32.
  std::optional<SmallFloat> from_;
  unsigned count_ = 1;
  bool scaled_ = false;
  bool stochastic_ = false;
};

void lower_dot(Builder& builder, const Instruction& instruction) {
  const auto words = split(instruction.name, '_');
  std::array packed{builder.source(instruction.src[0], Type::b32), builder.source(instruction.src[1], Type::b32)};
  if (instruction.dpp) packed[0] = apply_dpp(builder, *instruction.dpp, packed[0], 1);
  Slot sum = builder.source(instruction.src[2], Type::f32);
  sum = modify_sign(builder, sum, Type::f32, bit(instruction.abs, 2), bit(instruction.neg, 2));
  for (unsigned shift = 0; shift < 32; shift += 8) {
    const auto element = [&](unsigned side) {
      const Slot format = builder.constant(static_cast<u32>(*small_float_named(words[3 + side], builder.isa())));
      return builder.compute("widen", {builder.field(packed[side], shift, 8, false), format});
    };
    sum = builder.compute("v_fma_f32", {element(0), element(1), sum});
  }
  builder.assign(builder.vgprs(instruction.dst, 1, Effect::write), "v_mov_b32", {sum});
}

} // namespace

bool lower_small_float(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  if (name.starts_with("v_dot4_f32")) {
    lower_dot(builder, instruction);
    return true;
  }
  if (!name.starts_with("v_cvt_")) return false;
  if (!contains(name, "_fp8") && !contains(name, "_bf8") && !contains(name, "_scalef32") && !contains(name, "_sr_"))
    return false;
  Conversion(builder, instruction).lower();
  return true;
}

} // namespace baregpu::amdgcn
