#pragma once

#include "mock/amdgcn/block.hpp"

#include <initializer_list>

namespace baregpu::amdgcn {

/// How an operand is read or written. The letters spell the signatures of operations.
enum class Type : char {
  b32 = 'u',
  f32 = 'f',
  u64 = 'q',
  i64 = 'Q',
  f64 = 'd',
  u16 = 'w', ///< Zero-extended to 32 bits for the operation.
  i16 = 'W', ///< Sign-extended.
  f16 = 'h', ///< Converted to f32.
  b16 = 'x', ///< The bits of an f16.
  f16_pair = 'p',
  bf16_pair = 'P',
  bf16 = 'b', ///< Converted to f32.
  mask = 'm', ///< One bit a lane.
};

constexpr unsigned words_in(Type type) { return type == Type::u64 || type == Type::i64 || type == Type::f64 ? 2 : 1; }
constexpr bool is_16_bit(Type type) {
  return type == Type::u16 || type == Type::i16 || type == Type::f16 || type == Type::b16 || type == Type::bf16;
}

/// Appends the steps of one instruction to a block.
class Builder {
public:
  Builder(Block& block, const Instruction& instruction);

  const Target& target() const { return block_.target; }
  Isa isa() const { return block_.target.isa; }
  u64 mode() const { return block_.mode; }
  /// The address of the next instruction.
  u64 next_pc() const { return block_.end; }
  Block& block() { return block_; }

  Slot temporary(unsigned rows = 1);
  /// Two scalar registers.
  Slot scalar_temporary(Bank bank = Bank::scalars);
  Slot constant(u32 value);
  Slot literal(u64 value);
  /// A constant with a value for each lane of the wave.
  Slot table(FunctionRef<u32(unsigned)> value_of_lane);
  /// Keeps `value` for as long as the block.
  template <typename T> const T* keep(T value) {
    auto kept = std::make_shared<const T>(std::move(value));
    block_.tables.push_back(kept);
    return kept.get();
  }

  /// Vector registers; stops if the wave does not have them. Records `use`, if there is one.
  Slot vgprs(u16 first, unsigned count, std::optional<Effect::Kind> use);
  /// Scalar registers, likewise. NULL is a sink.
  Slot sgprs(u16 first, unsigned count, std::optional<Effect::Kind> use);
  /// A scalar register or constant.
  Slot scalar_source(u16 code, Type type);
  /// Any operand as rows, without modifiers.
  Slot source(u16 code, Type type);
  Slot mask_source(u16 code);
  Slot mask_destination(u16 code);
  /// The value of an inline constant or the literal.
  std::optional<u64> constant_value(u16 code, Type type) const;

  /// A step for the wave as a whole.
  void emit(Step step);
  /// A step for each half of the wave.
  void emit_lanes(Step step);
  /// Applies the named vector operation in all lanes, into a new temporary.
  Slot compute(std::string_view name, std::initializer_list<Slot> sources);
  /// Applies it in the enabled lanes, into `out`.
  void assign(Slot out, std::string_view name, std::initializer_list<Slot> sources);
  /// The same for a scalar operation. SCC is left alone.
  void assign_scalar(Slot out, std::string_view name, std::initializer_list<Slot> sources);
  /// Bits of each lane, extended to 32.
  Slot field(Slot value, unsigned shift, unsigned width, bool is_signed);
  /// Replaces bits of `out` with the low bits of `value`, in the enabled lanes.
  void insert(Slot out, Slot value, unsigned shift, unsigned width);

  /// The pattern for an LDS access through `address`, which may be operand::none for a computed address.
  PatternUse pattern_for(u16 address);

  void record(Effect effect);
  /// Nothing may follow in the block: the instruction branches, waits or changes the mode.
  void end_block() { ends_block_ = true; }
  bool ends_block() const { return ends_block_; }

  /// The mask of the lanes that results go to. DPP narrows it.
  u16 enabled = operand::exec;
  /// Reads of the first register are served from the second, which is a copy taken earlier.
  std::optional<std::pair<Slot, Slot>> saved;

private:
  Block& block_;
  const Instruction& instruction_;
  const Origin* origin_;
  unsigned rows_used_ = 0;
  unsigned scalars_used_ = 0;
  bool ends_block_ = false;
};

/// Copies a scalar (in[0]) to all lanes of a row.
Handler broadcast_step();

/// Stops with "not emulated".
[[noreturn]] void unsupported();

/// The families of instructions. Those that return a bool decline what is not theirs.
void lower(Builder& builder, const Instruction& instruction);
bool lower_control(Builder& builder, const Instruction& instruction);
void lower_scalar(Builder& builder, const Instruction& instruction);
void lower_vector(Builder& builder, const Instruction& instruction);
void lower_packed(Builder& builder, const Instruction& instruction);
bool lower_cross_lane(Builder& builder, const Instruction& instruction);
bool lower_small_float(Builder& builder, const Instruction& instruction);
void lower_matrix(Builder& builder, const Instruction& instruction);
void lower_memory(Builder& builder, const Instruction& instruction);

/// `rows` as DPP rearranges them. Narrows the builder's enabled lanes.
Slot apply_dpp(Builder& builder, const Dpp& dpp, Slot rows, unsigned count);

} // namespace baregpu::amdgcn
