#include "base/elf.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>
#include <elf.h>

namespace baregpu {

bool ElfFile::has_magic(ByteView bytes) { return as_text(bytes).starts_with(ELFMAG); }

ElfFile::ElfFile(ByteView bytes) : file_(bytes, "the ELF file") {
  if (!has_magic(bytes)) fail(ErrorKind::bad_input, "not an ELF file");
  if (file_.u8(EI_DATA) != ELFDATA2LSB) fail(ErrorKind::bad_input, "the ELF file is not little-endian");
  const std::uint8_t file_class = file_.u8(EI_CLASS);
  is_64_bit_ = file_class == ELFCLASS64;
  if (is_64_bit_) {
    read_headers<Elf64_Ehdr, Elf64_Shdr>();
  } else if (file_class == ELFCLASS32) {
    read_headers<Elf32_Ehdr, Elf32_Shdr>();
  } else {
    fail(ErrorKind::bad_input, "the ELF file has the unknown class {}", file_class);
  }
}

template <typename Header, typename SectionHeader> void ElfFile::read_headers() {
  const auto header = file_.at<Header>(0);
  type_ = header.e_type;
  machine_ = header.e_machine;
  flags_ = header.e_flags;
  if (header.e_shnum == 0) return;
  if (header.e_shentsize != sizeof(SectionHeader)) {
    fail(ErrorKind::bad_input, "the ELF file has section headers of {} bytes", header.e_shentsize);
  }
  const ByteReader table = file_.part(header.e_shoff, header.e_shnum * sizeof(SectionHeader), "its section table");
  const auto names_header = table.at<SectionHeader>(header.e_shstrndx * sizeof(SectionHeader));
  const ByteReader names = file_.part(names_header.sh_offset, names_header.sh_size, "its table of section names");
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const auto entry = table.at<SectionHeader>(i * sizeof(SectionHeader));
    const std::string_view name = names.c_string(entry.sh_name);
    const bool stored = entry.sh_type != SHT_NOBITS && entry.sh_type != SHT_NULL;
    const ByteView contents =
        stored ? file_.part(entry.sh_offset, entry.sh_size, fmt::format("section {:.64}", name)).bytes() : ByteView{};
    sections_.push_back({name, entry.sh_type, entry.sh_flags, entry.sh_addr, entry.sh_offset, entry.sh_size,
                         entry.sh_link, entry.sh_info, entry.sh_addralign, contents});
  }
}

std::uint8_t ElfFile::os_abi() const { return file_.u8(EI_OSABI); }
std::uint8_t ElfFile::abi_version() const { return file_.u8(EI_ABIVERSION); }

const ElfSection& ElfFile::section(std::uint64_t index) const {
  if (index >= sections_.size()) fail(ErrorKind::bad_input, "the ELF file has no section {}", index);
  return sections_[index];
}

const ElfSection* ElfFile::find_section(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &ElfSection::name);
  return found == sections_.end() ? nullptr : &*found;
}

ElfSymbol ElfFile::symbol(const ElfSection& table, std::uint64_t index) const {
  if (!is_64_bit_) fail(ErrorKind::bad_input, "a 64-bit ELF file is needed, but this one is 32-bit");
  const auto entry = ByteReader(table.bytes, "symbol table").at<Elf64_Sym>(index * sizeof(Elf64_Sym));
  return {.name = ByteReader(section(table.link).bytes, "string table").c_string(entry.st_name),
          .value = entry.st_value,
          .size = entry.st_size,
          .section = entry.st_shndx,
          .type = static_cast<std::uint8_t>(ELF64_ST_TYPE(entry.st_info)),
          .binding = static_cast<std::uint8_t>(ELF64_ST_BIND(entry.st_info)),
          .other = entry.st_other};
}

std::vector<ElfSymbol> ElfFile::symbols() const {
  auto table = std::ranges::find(sections_, std::uint32_t{SHT_SYMTAB}, &ElfSection::type);
  if (table == sections_.end()) table = std::ranges::find(sections_, std::uint32_t{SHT_DYNSYM}, &ElfSection::type);
  if (table == sections_.end()) return {};
  std::vector<ElfSymbol> result(table->size / sizeof(Elf64_Sym));
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = symbol(*table, i);
  return result;
}

std::vector<ElfRelocation> ElfFile::relocations() const {
  std::vector<ElfRelocation> result;
  for (const ElfSection& table : sections_) {
    if (table.type != SHT_RELA && table.type != SHT_REL) continue;
    const bool has_addend = table.type == SHT_RELA;
    const std::size_t stride = has_addend ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
    for (std::size_t offset = 0; offset + stride <= table.size; offset += stride) {
      const auto entry = load<Elf64_Rel>(table.bytes, offset);
      result.push_back({.section = table.info,
                        .offset = entry.r_offset,
                        .type = static_cast<std::uint32_t>(ELF64_R_TYPE(entry.r_info)),
                        .symbol = symbol(section(table.link), ELF64_R_SYM(entry.r_info)),
                        .addend = has_addend ? load<Elf64_Rela>(table.bytes, offset).r_addend : 0});
    }
    // Sections may overlap, and so claim far more entries than the file has room for.
    if (result.size() > file_.size() / sizeof(Elf64_Rel)) fail(ErrorKind::bad_input, "relocation sections overlap");
  }
  return result;
}

std::vector<ElfNote> ElfFile::notes() const {
  std::vector<ElfNote> result;
  for (const ElfSection& notes : sections_) {
    if (notes.type != SHT_NOTE) continue;
    const ByteReader reader(notes.bytes, "a note section");
    for (std::uint64_t offset = 0; offset + sizeof(Elf64_Nhdr) <= reader.size();) {
      const auto header = reader.at<Elf64_Nhdr>(offset);
      const std::uint64_t owner_offset = offset + sizeof(Elf64_Nhdr);
      const std::uint64_t description_offset = owner_offset + align_up(header.n_namesz, 4);
      const std::string_view owner = as_text(reader.view(owner_offset, header.n_namesz));
      result.push_back(
          {owner.substr(0, owner.find('\0')), header.n_type, reader.view(description_offset, header.n_descsz)});
      offset = description_offset + align_up(header.n_descsz, 4);
    }
    if (result.size() > file_.size() / sizeof(Elf64_Nhdr)) fail(ErrorKind::bad_input, "note sections overlap");
  }
  return result;
}

ElfImage::ElfImage(const ElfFile& file, std::uint64_t size_limit) : linked_(file.type() != ET_REL) {
  for (const ElfSection& section : file.sections()) {
    if ((section.flags & SHF_ALLOC) == 0) {
      section_offsets_.emplace_back();
      continue;
    }
    const std::uint64_t alignment = std::clamp<std::uint64_t>(section.alignment, 1, size_limit + 1);
    const std::uint64_t offset = linked_ ? section.address : align_up(bytes_.size(), alignment);
    if (!fits_within(offset, section.size, size_limit)) {
      fail(ErrorKind::bad_input, "section {} makes the program larger than the limit of {} bytes", section.name,
           size_limit);
    }
    bytes_.resize(std::max<std::uint64_t>(bytes_.size(), offset + section.size));
    std::ranges::copy(section.bytes, bytes().subspan(offset).begin());
    section_offsets_.emplace_back(offset);
  }
}

std::uint64_t ElfImage::offset_of(const ElfSymbol& symbol) const {
  const auto base = symbol.section < section_offsets_.size() ? section_offsets_[symbol.section] : std::nullopt;
  if (!base) fail(ErrorKind::bad_input, "the symbol '{}' is used but not defined", symbol.name);
  const std::uint64_t start = linked_ ? 0 : *base;
  if (!fits_within(start, symbol.value, bytes_.size())) {
    fail(ErrorKind::bad_input, "the symbol '{}' lies outside the program", symbol.name);
  }
  return start + symbol.value;
}

std::optional<std::uint64_t> ElfImage::offset_of(const ElfRelocation& relocation) const {
  if (linked_ && relocation.section == 0) return relocation.offset;
  const auto base = relocation.section < section_offsets_.size() ? section_offsets_[relocation.section] : std::nullopt;
  if (!base) return std::nullopt;
  return (linked_ ? 0 : *base) + relocation.offset;
}

} // namespace baregpu
