#include "fuzz/elf_writer.hpp"

#include "base/bits.hpp"

namespace baregpu::fuzz {
namespace {

constexpr std::uint16_t names_section = 1;
constexpr std::uint16_t symbols_section = 2;

} // namespace

ElfWriter::ElfWriter(const Elf64_Ehdr& header)
    : header_(header), file_(sizeof header), names_(1, '\0'), sections_(1), symbols_(1) {
  add_section(".strtab", {.sh_type = SHT_STRTAB}, {});
  add_section(".symtab", {.sh_type = SHT_SYMTAB, .sh_link = names_section}, {});
}

std::uint32_t ElfWriter::add_name(std::string_view name) {
  const std::uint32_t offset = low32(names_.size());
  names_ += name;
  names_ += '\0';
  return offset;
}

void ElfWriter::place(Elf64_Shdr& section, ByteView contents) {
  section.sh_offset = file_.size();
  if (section.sh_type != SHT_NOBITS) section.sh_size = contents.size();
  append(file_, contents);
  file_.resize(align_up(file_.size(), 8));
}

std::uint16_t ElfWriter::add_section(std::string_view name, Elf64_Shdr header, ByteView contents) {
  header.sh_name = add_name(name);
  place(header, contents);
  sections_.push_back(header);
  return static_cast<std::uint16_t>(sections_.size() - 1);
}

std::uint32_t ElfWriter::add_symbol(std::string_view name, Elf64_Sym symbol) {
  symbol.st_name = add_name(name);
  symbols_.push_back(symbol);
  return low32(symbols_.size() - 1);
}

void ElfWriter::add_relocations(std::uint16_t section, const std::vector<Elf64_Rela>& relocations) {
  add_section(".rela", {.sh_type = SHT_RELA, .sh_link = symbols_section, .sh_info = section},
              std::as_bytes(std::span(relocations)));
}

Bytes ElfWriter::finish() {
  place(sections_[symbols_section], std::as_bytes(std::span(symbols_)));
  place(sections_[names_section], text_bytes(names_));
  std::memcpy(header_.e_ident, ELFMAG, SELFMAG);
  header_.e_ident[EI_CLASS] = ELFCLASS64;
  header_.e_ident[EI_DATA] = ELFDATA2LSB;
  header_.e_shoff = file_.size();
  header_.e_shentsize = sizeof(Elf64_Shdr);
  header_.e_shnum = static_cast<std::uint16_t>(sections_.size());
  header_.e_shstrndx = names_section;
  store(file_, 0, header_);
  append(file_, std::as_bytes(std::span(sections_)));
  return std::move(file_);
}

} // namespace baregpu::fuzz
