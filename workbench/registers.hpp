#pragma once

#include "workbench/probe.hpp"

/// Registers and their values as people name them.
namespace baregpu::workbench {

/// By its byte offset, or by its name in any case, with or without its unit and AMD's "reg" or "mm". Of several
/// instances the first is taken. An offset need have no name. Anything else is ErrorKind::usage.
NamedRegister resolve_register(const runtime::RegisterMap& map, std::string_view text);
/// Like that, for a whole name. Null if this chip has no such register.
const NamedRegister* find_register(const runtime::RegisterMap& map, std::string_view name);

/// Those at this offset, or whose name or a field's name matches the pattern.
std::vector<const NamedRegister*> search_registers(const runtime::RegisterMap& map, std::string_view pattern);

/// Which bits a write sets, and to what.
struct Assignment {
  std::uint32_t mask = 0;
  std::uint32_t value = 0;
};

/// One number, or any number of FIELD=VALUE, where a value is a number or the vendor's name for one.
Assignment parse_assignment(const NamedRegister& named, std::span<const std::string> words);
/// "ME.PIPE.QUEUE" or "ME.PIPE.QUEUE.VMID".
Bank parse_bank(std::string_view text);

} // namespace baregpu::workbench
