#include "mock/amdgcn/builder.hpp"
#include "mock/amdgcn/operations.hpp"

#include <algorithm>

namespace baregpu::amdgcn {
namespace {

constexpr Slot scc{sgpr::scc, Bank::scalars};
constexpr Slot exec{operand::exec, Bank::scalars};

std::string without(std::string_view name, std::string_view part) {
  return std::string(name).erase(name.find(part), part.size());
}

/// EXEC becomes a function of the source and itself. The destination gets the old EXEC, or else the new one.
void lower_exec_update(Builder& builder, const Instruction& instruction, bool saves) {
  const Operation& function = operation(without(instruction.name, saves ? "_saveexec" : "_wrexec"));
  const auto type = static_cast<Type>(function.signature[0]);
  const std::string_view move = type == Type::b32 ? "s_mov_b32" : "s_mov_b64";
  const Slot result = builder.scalar_temporary();
  const Slot source = builder.scalar_source(instruction.src[0], type);
  builder.emit({.run = function.run, .out = result, .in = {source, exec}, .flag = scc});
  builder.assign_scalar(builder.sgprs(instruction.dst, words_in(type), Effect::write), move, {saves ? exec : result});
  builder.assign_scalar(exec, move, {result});
}

/// M0 is added to the source (bit 0 of the immediate) or the destination (bit 1), or holds an offset for each (-1).
void move_scalar_relative(Wave& wave, const Step& step) {
  const u32 m0 = wave.sgprs[operand::m0];
  const bool split = step.immediate < 0;
  const u64 from = split ? m0 & 0x3ff : (bit(step.immediate, 0) ? m0 : 0);
  const u64 to = split ? (m0 >> 16) & 0x3ff : (bit(step.immediate, 1) ? m0 : 0);
  const auto inside = [&](Slot slot, u64 shift) { return shift == 0 || slot.offset + shift + step.option <= 128; };
  // As on hardware, a source out of range reads the first register and a destination out of range is dropped.
  const u32* source = inside(step.in[0], from) ? wave.at(step.in[0]) + from : wave.sgprs.data();
  const std::array value{source[0], source[1]};
  if (inside(step.out, to)) std::copy_n(value.begin(), step.option, wave.at(step.out) + to);
}

void lower_scalar_relative(Builder& builder, const Instruction& instruction) {
  const Type type = instruction.name.ends_with("b64") ? Type::u64 : Type::b32;
  const bool fixed_source = contains(instruction.name, "movreld");
  const unsigned words = words_in(type);
  builder.emit({.run = move_scalar_relative,
                .out = builder.sgprs(instruction.dst, words, Effect::write),
                .in = {fixed_source ? builder.scalar_source(instruction.src[0], type)
                                    : builder.sgprs(instruction.src[0], words, Effect::read)},
                .option = static_cast<u8>(words),
                .immediate = contains(instruction.name, "sd_2") ? -1 : (fixed_source ? 2 : 1)});
}

void lower_compare_with_immediate(Builder& builder, const Instruction& instruction) {
  const u32 value = instruction.name.ends_with("u32") ? instruction.immediate & 0xffff : instruction.immediate;
  builder.emit({.run = operation(without(instruction.name, "k")).run,
                .in = {builder.scalar_source(instruction.dst, Type::b32), builder.literal(value)},
                .flag = scc});
}

} // namespace

void lower_scalar(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  if (contains(name, "_f32") || contains(name, "_f16")) return lower_vector(builder, instruction);
  if (contains(name, "_saveexec")) return lower_exec_update(builder, instruction, true);
  if (contains(name, "_wrexec")) return lower_exec_update(builder, instruction, false);
  if (name.starts_with("s_movrel")) return lower_scalar_relative(builder, instruction);
  if (name.starts_with("s_cmpk")) return lower_compare_with_immediate(builder, instruction);

  const Operation& function = operation(name);
  const std::string_view signature = function.signature;
  const auto result = static_cast<Type>(signature[0]);
  Step step{.run = function.run, .flag = scc};
  unsigned slot = 0;
  unsigned field = 0;
  for (const char letter : signature.substr(signature.find(':') + 1)) {
    Slot& source = step.in[slot++];
    if (letter == 'S')
      source = scc;
    else if (letter == 'D')
      source = builder.scalar_source(instruction.dst, result);
    else if (instruction.format == Format::sopk)
      source = builder.literal(instruction.immediate);
    else
      source = builder.scalar_source(instruction.src[field++], static_cast<Type>(letter));
  }
  if (signature[0] != 'c') step.out = builder.sgprs(instruction.dst, words_in(result), Effect::write);
  builder.emit(step);
}

} // namespace baregpu::amdgcn
