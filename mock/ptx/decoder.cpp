// The walk over a function's instructions, their modifiers, and the steps made from them.
#include "mock/ptx/decoder.hpp"

#include "base/text.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

constexpr u32 max_parameter_bytes = 32_KiB;
constexpr std::size_t max_steps = 4 << 20;

/// Thrown while decoding an instruction that the engine lacks.
struct Unsupported {
  std::string why;
};

const Opcodes& general_opcodes() {
  static const Opcodes opcodes = [] {
    Opcodes all;
    for (const auto add : {add_integer_opcodes, add_bit_opcodes, add_video_opcodes, add_comparison_opcodes,
                           add_conversion_opcodes, add_memory_opcodes, add_atomic_opcodes, add_async_opcodes,
                           add_collective_opcodes, add_matrix_opcodes, add_control_opcodes}) {
      add(all);
    }
    return all;
  }();
  return opcodes;
}

/// Opcodes such as `add` mean one thing for integers and another for floats.
Decode find_opcode(std::string_view name, bool is_float) {
  static const Opcodes floats = [] {
    Opcodes all;
    add_float_opcodes(all);
    return all;
  }();
  const Opcodes& opcodes = is_float && floats.contains(name) ? floats : general_opcodes();
  const auto found = opcodes.find(name);
  return found == opcodes.end() ? nullptr : found->second;
}

void run_unsupported(Warp& warp, const Step& step) {
  stop(warp, step, std::countr_zero(warp.active), FaultCause::unsupported, warp.machine->program.texts[step.target]);
}

void run_note(Warp& warp, const Step& step) { warp.machine->texts_used[step.target] = true; }

/// Whether the first operand, if it is made of registers, is only written.
bool writes_first_operand(std::string_view opcode) {
  return opcode != "bar" && opcode != "barrier" && opcode != "brx" && opcode != "call" && opcode != "nanosleep" &&
         opcode != "stackrestore";
}

} // namespace

Decoder::Decoder(Linker& linker, const Function& function)
    : linker_(linker), program_(linker.program), function_(function) {}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<unsigned> Decoder::take_one(std::initializer_list<std::string_view> choices) {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    const auto* const choice = std::ranges::find(choices, *modifier);
    if (choice == choices.end()) continue;
    modifiers_.erase(modifier);
    return choice - choices.begin();
  }
  return std::nullopt;
}

unsigned Decoder::require_one(std::initializer_list<std::string_view> choices) {
  const std::optional<unsigned> choice = take_one(choices);
  if (!choice) unsupported();
  return *choice;
}

std::optional<std::string_view> Decoder::take_prefixed(std::string_view prefix) {
  const auto found = std::ranges::find_if(modifiers_, [&](std::string_view each) { return each.starts_with(prefix); });
  if (found == modifiers_.end()) return std::nullopt;
  const std::string_view rest = found->substr(prefix.size());
  modifiers_.erase(found);
  return rest;
}

std::optional<Type> Decoder::peek_type() const {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = find_type(modifier)) return type;
  }
  return std::nullopt;
}

Type Decoder::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = find_type(modifier)) {
      take(modifier);
      return *type;
    }
  }
  unsupported();
}

Space Decoder::take_space() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Space> space = find_space(modifier); space && space != Space::reg) {
      take(modifier);
      return *space;
    }
  }
  return Space::generic;
}

std::optional<Rounding> Decoder::take_rounding() {
  const std::optional<unsigned> choice = take_one({"rn", "rz", "rm", "rp", "rna"});
  return choice ? std::optional(static_cast<Rounding>(*choice)) : std::nullopt;
}

void Decoder::unsupported(std::string_view why) const { throw Unsupported{std::string(why)}; }

void Decoder::malformed(std::string_view why) const {
  fail_at(instruction_->line, "{:.80}: {}", instruction_->name, why);
}

const std::vector<u32>* Decoder::keep(std::vector<u32> list) { return &program_.lists.emplace_back(std::move(list)); }

Step& Decoder::emit(Handler run, Reg out, std::initializer_list<Reg> in) {
  if (program_.steps.size() == max_steps) malformed("the kernel is too long");
  Step& step = program_.steps.emplace_back(Step{.run = run, .out = out, .instruction = instruction_});
  std::ranges::copy(in, step.in.begin());
  return step;
}

Step& Decoder::emit_access(Handler run, const Address& address) {
  Step& step = emit(run, 0, {address.low, address.high});
  step.space = address.space;
  step.immediate = address.offset;
  return step;
}

Reg Decoder::compute(Handler run, Type type, std::initializer_list<Reg> in) {
  return emit(run, temporary(type), in).out;
}

Step& Decoder::apply(Handler run, Type result, std::initializer_list<Type> sources) {
  expect_operands(1 + sources.size());
  std::array<Reg, 4> in{};
  unsigned wide = result.words() == 2 ? 1 << 4 : 0;
  for (unsigned index = 0; index < sources.size(); ++index) {
    const Type type = sources.begin()[index];
    in[index] = source(index + 1, type);
    if (type.words() == 2) wide |= 1 << index;
  }
  Step& step = emit(run, destination(0, result));
  step.in = in;
  step.wide = wide;
  return step;
}

void Decoder::apply(Scalar scalar, const Mode& mode, Type result, std::initializer_list<Type> sources) {
  if (result.is_pred() || result.words() > 2) unsupported();
  Step& step = apply(run_scalar, result, sources);
  step.scalar = scalar;
  step.mode = mode;
}

Reg Decoder::extended(Reg reg, Type type) {
  if (type.bits >= 32) return reg;
  if (!type.is_signed()) {
    return compute(lanes([](u32 a, u32 mask) { return a & mask; }), type::b32, {reg, constant(low_mask(type.bits))});
  }
  const auto extend_sign = [](u32 a, u32 sign) { return ((a & (sign + sign - 1)) ^ sign) - sign; };
  return compute(lanes(extend_sign), type::b32, {reg, constant(1U << (type.bits - 1))});
}

void Decoder::note_approximate() { emit(run_note).target = linker_.add_text(std::string(instruction_->name)); }

void Decoder::find_targets() {
  is_target_.resize(function_.instructions.size() + 1);
  for (const Instruction& instruction : function_.instructions) {
    instruction_ = &instruction;
    if (opcode() == "bra") is_target_[find_label(operand(0).text)] = true;
    if (opcode() != "brx") continue;
    for (const std::string_view label : find_branch_table(operand(1).text)) is_target_[find_label(label)] = true;
  }
}

void Decoder::note_uses(const Operand& operand, u32 index, u32 run_start, bool is_written) {
  for (const Operand& element : operand.elements) note_uses(element, index, run_start, is_written);
  const std::optional<Name> name = find(operand.text);
  if (!name || name->declaration->space != Space::reg || name->declaration->vector != 1) return;
  const auto [entry, is_new] = registers_.try_emplace(*name);
  Register& known = entry->second;
  if (is_new) known = {.first_use = index, .is_short_lived = is_written && operand.kind != Operand::address};
  if (known.first_use < run_start) known.is_short_lived = false;
  known.last_use = index;
}

// Compilers give each value its own register. Sharing places keeps a warp's registers in the host's cache.
void Decoder::find_lifetimes() {
  u32 run_start = 0; // Nothing branches into the instructions from here on.
  for (u32 index = 0; index < function_.instructions.size(); ++index) {
    instruction_ = &function_.instructions[index];
    if (is_target_[index]) run_start = index;
    if (instruction_->guard) note_uses(*instruction_->guard, index, run_start, false);
    const bool writes = !instruction_->guard && writes_first_operand(opcode());
    for (std::size_t position = operand_count(); position-- > 0;) {
      note_uses(operand(position), index, run_start, writes && position == 0);
    }
  }
}

void Decoder::decode_operation() {
  const std::optional<Type> type = peek_type();
  const Decode decode = find_opcode(opcode(), type && type->is_float());
  if (decode == nullptr) unsupported();
  decode(*this);
  if (!modifiers_.empty()) unsupported(fmt::format("the engine does not have .{:.40} here", modifiers_.front()));
  for (const auto& [reg, written] : to_extend_) {
    if (written.is_signed())
      emit(lanes([](s32 low) { return low >> 31; }), reg + row, {reg});
    else
      emit(move_handler(1), reg + row, {fixed::zero});
  }
}

void Decoder::decode_instruction() {
  modifiers_ = split(instruction_->name, '.');
  modifiers_.erase(modifiers_.begin());
  to_extend_.clear();

  // A guard becomes a branch around the instruction.
  const bool is_guarded = instruction_->guard && opcode() != "bra";
  const std::size_t guard_step = program_.steps.size();
  if (is_guarded) {
    Reg condition = 0;
    try {
      condition = source({.text = instruction_->guard->text}, type::pred);
    } catch (const Unsupported&) {
      malformed("the guard is not a declared predicate");
    }
    Step& skip = emit(nullptr, 0, {condition});
    skip.flow = Flow::branch;
    skip.immediate = instruction_->guard->is_negated ? 0 : all_lanes;
  }
  if (is_guarded) sites_.clear();
  const std::size_t first_step = program_.steps.size();
  const std::size_t fixups = fixups_.size();
  try {
    decode_operation();
  } catch (const Unsupported& unsupported) {
    program_.steps.resize(first_step);
    fixups_.resize(fixups);
    emit(run_unsupported).target = linker_.add_text(unsupported.why);
  }
  if (is_guarded) {
    emit(nullptr).flow = Flow::join;
    program_.steps[guard_step].target = program_.steps.size();
  }
  for (const Reg reg : std::exchange(written_, {})) {
    sites_.erase(sites_.lower_bound({reg, Space::generic}), sites_.lower_bound({reg + 1, Space::generic}));
  }
  const auto may_change_lanes = [](const Step& step) { return step.flow != Flow::next; };
  if (std::any_of(program_.steps.begin() + first_step, program_.steps.end(), may_change_lanes)) sites_.clear();
  for (const auto& [reg, type] : std::exchange(temporaries_, {})) release(reg, type);
}

void Decoder::resolve_branches(const std::vector<u32>& first_steps) {
  for (const Fixup& fixup : fixups_) {
    if (fixup.table == nullptr) {
      program_.steps[fixup.step].target = first_steps[program_.steps[fixup.step].target];
      continue;
    }
    for (u32& target : *fixup.table) target = first_steps[target];
  }
}

Routine Decoder::decode() {
  routine_.entry = program_.steps.size();
  for (const Declaration* parameter : function_.parameters) {
    if (!function_.is_kernel) {
      routine_.parameters.push_back(slot(*parameter));
      continue;
    }
    const u64 offset = align_up(program_.parameter_bytes, parameter->alignment);
    if (offset + parameter->size > max_parameter_bytes) fail_at(parameter->line, "the parameters are too large");
    offsets_[parameter] = offset;
    program_.parameter_bytes = offset + parameter->size;
  }
  for (const Declaration* result : function_.results) routine_.results.push_back(slot(*result));
  find_targets();
  find_lifetimes();
  std::multimap<u32, Name> deaths;
  for (const auto& [name, known] : registers_) {
    if (known.is_short_lived) deaths.emplace(known.last_use, name);
  }

  static const Instruction end_of_function{.name = "ret"};
  std::vector<u32> first_steps;
  for (u32 index = 0; index < is_target_.size(); ++index) {
    instruction_ = index < function_.instructions.size() ? &function_.instructions[index] : &end_of_function;
    if (is_target_[index]) {
      emit(nullptr).flow = Flow::join;
      sites_.clear();
    }
    first_steps.push_back(program_.steps.size());
    decode_instruction();
    for (; !deaths.empty() && deaths.begin()->first == index; deaths.erase(deaths.begin())) {
      const Name& name = deaths.begin()->second;
      if (const std::optional<Reg> reg = registers_[name].reg) release(*reg, name.declaration->type);
    }
  }
  resolve_branches(first_steps);
  rank_steps(program_.steps, routine_.entry);
  return std::move(routine_);
}

} // namespace baregpu::mock::ptx
