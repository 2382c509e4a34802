#pragma once

#include "base/bytes.hpp"

#include <elf.h>

namespace baregpu::fuzz {

/// Writes small ELF64 files, so that seeds and kernels need no compiler.
class ElfWriter {
public:
  explicit ElfWriter(const Elf64_Ehdr& header);

  /// Each gives the new entry's index.
  std::uint16_t add_section(std::string_view name, Elf64_Shdr header, ByteView contents);
  std::uint32_t add_symbol(std::string_view name, Elf64_Sym symbol);
  void add_relocations(std::uint16_t section, const std::vector<Elf64_Rela>& relocations);

  Bytes finish();

private:
  std::uint32_t add_name(std::string_view name);
  void place(Elf64_Shdr& section, ByteView contents);

  Elf64_Ehdr header_;
  Bytes file_;
  std::string names_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
};

} // namespace baregpu::fuzz
