#pragma once

#include "mock/ptx/lanes.hpp"

#include <initializer_list>

namespace baregpu::mock::ptx {

class Linker;

/// A memory operand: the 64-bit sum of `offset` and the registers that hold a base's halves.
struct Address {
  Space space = Space::generic;
  Reg low = fixed::zero;
  Reg high = fixed::zero;
  u64 offset = 0;
};

/// Turns one function's instructions into steps. The public part is what the code for each opcode works with: it
/// takes the modifiers that it understands, and any that are left make the instruction unsupported.
class Decoder {
public:
  Decoder(Linker& linker, const Function& function);
  Routine decode();

  std::string_view opcode() const { return instruction_->opcode(); }
  bool take(std::string_view modifier);
  /// The position in `choices` of the one that is there.
  std::optional<unsigned> take_one(std::initializer_list<std::string_view> choices);
  unsigned require_one(std::initializer_list<std::string_view> choices);
  /// What follows `prefix` in the first modifier that starts with it.
  std::optional<std::string_view> take_prefixed(std::string_view prefix);
  std::optional<Type> peek_type() const;
  Type take_type();
  Space take_space();
  std::optional<Rounding> take_rounding();

  [[noreturn]] void unsupported(std::string_view why = "the engine does not have this instruction") const;
  [[noreturn]] void malformed(std::string_view why) const;

  u32 used_bytes() const { return instruction_->used_bytes; }
  std::size_t operand_count() const { return instruction_->operands.size(); }
  void expect_operands(std::size_t count) const;
  const Operand& operand(std::size_t index) const;
  /// The members of a list or pair; anything else stands for itself.
  static std::span<const Operand> elements(const Operand& operand);
  u64 literal(std::size_t index) const;
  /// Of a register operand.
  std::optional<Type> register_type(const Operand& operand);

  Reg source(const Operand& operand, Type type);
  Reg source(std::size_t index, Type type) { return source(operand(index), type); }
  /// A wider register is filled by extension once the instruction is done.
  Reg destination(const Operand& operand, Type type);
  Reg destination(std::size_t index, Type type) { return destination(operand(index), type); }
  /// The `count` members of a vector operand.
  std::vector<Reg> members(const Operand& operand, Type type, std::size_t count, bool is_written);
  Address address(const Operand& operand, Space space);

  /// A number for the base of an address, and whether an earlier step has seen it with the values that it has now.
  std::pair<u32, bool> address_site(const Address& address);

  Reg constant(u64 value, unsigned words = 1);
  Reg preset(Preset::Kind kind, u64 value);
  /// Lasts for this instruction.
  Reg temporary(Type type);
  const std::vector<u32>* keep(std::vector<u32> list);

  /// The reference lasts until the next step is made.
  Step& emit(Handler run, Reg out = 0, std::initializer_list<Reg> in = {});
  Step& emit_access(Handler run, const Address& address);
  /// Into a temporary.
  Reg compute(Handler run, Type type, std::initializer_list<Reg> in);
  /// For instructions whose operands are a result and then sources, of these types.
  Step& apply(Handler run, Type result, std::initializer_list<Type> sources);
  void apply(Scalar scalar, const Mode& mode, Type result, std::initializer_list<Type> sources);
  /// A value of up to 32 bits, extended to 32.
  Reg extended(Reg reg, Type type);
  void note_approximate();

  void branch();
  void branch_by_table();
  void call();
  void leave();

private:
  struct Name {
    const Declaration* declaration = nullptr;
    u32 index = 0; ///< In a range of registers, or of the member of a vector.
    auto operator<=>(const Name&) const = default;
  };
  struct Register {
    std::optional<Reg> reg;
    u32 first_use = 0;
    u32 last_use = 0;
    bool is_short_lived = false; ///< It holds nothing outside its uses, so others can share its place.
  };
  struct Fixup {
    u32 step;
    std::vector<u32>* table;
  };

  std::optional<Name> find(std::string_view text) const;
  std::optional<Name> find_register(const Operand& operand) const;
  u32 find_label(std::string_view text) const;
  const std::vector<std::string_view>& find_branch_table(std::string_view text) const;
  Reg place(const Name& name);
  Reg allocate(Type type);
  void release(Reg reg, Type type);
  bool is_kernel_parameter(const Declaration& variable) const;
  u32 frame_offset(const Declaration& variable);
  Reg symbol_address(const Operand& operand, const std::optional<Name>& name);
  std::optional<Reg> special_register(std::string_view text);
  Slot slot(const Declaration& parameter);
  std::vector<Slot> slots(const Operand& list, const std::vector<const Declaration*>* formals, bool are_results);

  void call_runtime(std::string_view name, const Call& call);

  void find_targets();
  void note_uses(const Operand& operand, u32 index, u32 run_start, bool is_written);
  void find_lifetimes();
  void decode_instruction();
  void decode_operation();
  void resolve_branches(const std::vector<u32>& first_steps);

  Linker& linker_;
  Program& program_;
  const Function& function_;
  Routine routine_;
  const Instruction* instruction_ = nullptr;
  std::vector<std::string_view> modifiers_;
  std::vector<bool> is_target_;
  std::map<Name, Register> registers_;
  std::map<const Declaration*, u32> offsets_; ///< In the frame, or among the kernel's parameters.
  std::array<std::vector<Reg>, 5> free_;      ///< By words; predicates are at 0.
  std::vector<std::pair<Reg, Type>> temporaries_;
  std::vector<std::pair<Reg, Type>> to_extend_;
  std::vector<Fixup> fixups_;
  std::map<std::pair<Reg, Space>, u32> sites_;
  std::vector<Reg> written_; ///< By this instruction.
};

/// What the functions of a program share while they are decoded.
class Linker {
public:
  explicit Linker(const Syntax& syntax) : syntax(syntax) {}

  Reg new_rows(unsigned count, u32 line);
  Reg preset(const Preset& wanted, u32 line);
  /// Its address. The function will be decoded.
  u64 use_function(u32 index);
  /// Also every function whose address a variable starts with.
  void use_function_tables();
  u32 add_text(const std::string& text);
  Program link(const Function& kernel);

  const Syntax& syntax;
  Program program;

private:
  void lay_out_shared_memory();

  std::map<std::tuple<Preset::Kind, u64, const Declaration*, unsigned>, Reg> presets_;
  std::map<std::string, u32> texts_;
  std::vector<u32> waiting_;
  bool uses_function_tables_ = false;
};

using Decode = void (*)(Decoder&);
using Opcodes = std::map<std::string_view, Decode>;

void add_integer_opcodes(Opcodes& opcodes);
void add_bit_opcodes(Opcodes& opcodes);
void add_video_opcodes(Opcodes& opcodes);
void add_float_opcodes(Opcodes& opcodes);
void add_comparison_opcodes(Opcodes& opcodes);
void add_conversion_opcodes(Opcodes& opcodes);
void add_memory_opcodes(Opcodes& opcodes);
void add_atomic_opcodes(Opcodes& opcodes);
void add_async_opcodes(Opcodes& opcodes);
void add_collective_opcodes(Opcodes& opcodes);
void add_matrix_opcodes(Opcodes& opcodes);
void add_control_opcodes(Opcodes& opcodes);

} // namespace baregpu::mock::ptx
