#pragma once

#include "base/bytes.hpp"

#include <optional>
#include <string_view>

namespace baregpu {

struct ElfSection {
  std::string_view name;
  std::uint32_t type = 0; ///< SHT_* of <elf.h>
  std::uint64_t flags = 0;
  std::uint64_t address = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t link = 0;
  std::uint32_t info = 0;
  std::uint64_t alignment = 0;
  ByteView bytes; ///< Empty for SHT_NOBITS.
};

struct ElfSymbol {
  std::string_view name;
  std::uint64_t value = 0;
  std::uint64_t size = 0;
  std::uint16_t section = 0;
  std::uint8_t type = 0; ///< STT_*
  std::uint8_t binding = 0;
  std::uint8_t other = 0;
};

struct ElfRelocation {
  std::uint32_t section = 0; ///< The section that it applies to; 0 for a dynamic relocation.
  std::uint64_t offset = 0;
  std::uint32_t type = 0;
  ElfSymbol symbol;
  std::int64_t addend = 0; ///< 0 in an SHT_REL section.
};

struct ElfNote {
  std::string_view owner;
  std::uint32_t type = 0;
  ByteView description;
};

/// A checked view of a little-endian ELF32 or ELF64 file, whose bytes must outlive it. Damage is ErrorKind::bad_input.
class ElfFile {
public:
  explicit ElfFile(ByteView bytes);
  static bool has_magic(ByteView bytes);

  bool is_64_bit() const { return is_64_bit_; }
  std::uint8_t os_abi() const;
  std::uint8_t abi_version() const;
  std::uint16_t type() const { return type_; }
  std::uint16_t machine() const { return machine_; }
  std::uint32_t flags() const { return flags_; }

  const std::vector<ElfSection>& sections() const { return sections_; }
  const ElfSection& section(std::uint64_t index) const;
  const ElfSection* find_section(std::string_view name) const;

  /// The symbol table, or the dynamic one in a stripped file. ELF64 only, as are relocations.
  std::vector<ElfSymbol> symbols() const;
  std::vector<ElfRelocation> relocations() const;
  std::vector<ElfNote> notes() const;

private:
  template <typename Header, typename SectionHeader> void read_headers();
  ElfSymbol symbol(const ElfSection& table, std::uint64_t index) const;

  ByteReader file_;
  bool is_64_bit_ = false;
  std::uint16_t type_ = 0;
  std::uint16_t machine_ = 0;
  std::uint32_t flags_ = 0;
  std::vector<ElfSection> sections_;
};

/// A file's allocated sections laid out as one block of memory: where the linker put them, or one after another
/// if it is unlinked. Relocations are left to the caller, who knows the machine.
class ElfImage {
public:
  ElfImage(const ElfFile& file, std::uint64_t size_limit);

  MutableBytes bytes() { return bytes_; }
  ByteView bytes() const { return bytes_; }

  /// Where a symbol lies in the image; ErrorKind::bad_input if it is undefined or outside.
  std::uint64_t offset_of(const ElfSymbol& symbol) const;
  /// Where a relocation applies; nothing if that section is not loaded, as with debug information.
  std::optional<std::uint64_t> offset_of(const ElfRelocation& relocation) const;

private:
  bool linked_;
  std::vector<std::optional<std::uint64_t>> section_offsets_;
  Bytes bytes_;
};

} // namespace baregpu
