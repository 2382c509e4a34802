#include "mock/ptx/decoder.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

constexpr u32 max_rows = 1 << 18;

} // namespace

Reg Linker::new_rows(unsigned count, u32 line) {
  if (program.register_words / row > max_rows) fail_at(line, "the kernel needs over {} registers", max_rows);
  return std::exchange(program.register_words, program.register_words + (count * row));
}

Reg Linker::preset(const Preset& wanted, u32 line) {
  const auto [entry, is_new] = presets_.try_emplace({wanted.kind, wanted.value, wanted.declaration, wanted.words});
  if (is_new) {
    entry->second = new_rows(wanted.words, line);
    program.presets.emplace_back(wanted).reg = entry->second;
  }
  return entry->second;
}

u64 Linker::use_function(u32 index) {
  const u64 address = function_window + index;
  const Function& function = syntax.functions[index];
  if (function.has_body && !function.is_kernel && program.routines.try_emplace(address).second) {
    waiting_.push_back(index);
  }
  return address;
}

void Linker::use_function_tables() {
  if (std::exchange(uses_function_tables_, true)) return;
  for (const Declaration& variable : syntax.declarations) {
    for (const InitialValue& value : variable.initial) {
      const auto function = syntax.function_indices.find(value.symbol);
      if (function != syntax.function_indices.end()) use_function(function->second);
    }
  }
}

u32 Linker::add_text(const std::string& text) {
  const auto [entry, is_new] = texts_.try_emplace(text, program.texts.size());
  if (is_new) program.texts.push_back(text);
  return entry->second;
}

void Linker::lay_out_shared_memory() {
  std::vector<const Declaration*> variables;
  for (const Preset& preset : program.presets) {
    if (preset.kind != Preset::variable || preset.declaration->space != Space::shared) continue;
    if (program.shared_offsets.try_emplace(preset.declaration).second) variables.push_back(preset.declaration);
  }
  // The most aligned go first, which leaves no more padding than the assembler's layout has.
  std::ranges::stable_sort(variables, std::greater{}, &Declaration::alignment);
  u64 size = 0;
  u32 dynamic_alignment = 1;
  for (const Declaration* variable : variables) {
    if (variable->size == 0) {
      dynamic_alignment = std::max(dynamic_alignment, variable->alignment);
      continue;
    }
    size = align_up(size, variable->alignment);
    program.shared_offsets[variable] = size;
    size += variable->size;
    if (size > window_size) fail_at(variable->line, "{:.80} does not fit in shared memory", variable->name);
  }
  program.static_shared_bytes = size;
  program.dynamic_shared_offset = align_up(size, dynamic_alignment);
  for (const Declaration* variable : variables) {
    if (variable->size == 0) program.shared_offsets[variable] = program.dynamic_shared_offset;
  }
}

Program Linker::link(const Function& kernel) {
  program.frame_size = Decoder(*this, kernel).decode().frame_size;
  while (!waiting_.empty()) {
    const u32 index = waiting_.back();
    waiting_.pop_back();
    program.routines[function_window + index] = Decoder(*this, syntax.functions[index]).decode();
  }
  lay_out_shared_memory();
  return std::move(program);
}

Program decode_kernel(const Syntax& syntax, const Function& kernel) { return Linker(syntax).link(kernel); }

} // namespace baregpu::mock::ptx
