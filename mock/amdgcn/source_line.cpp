#include "mock/amdgcn/source_line.hpp"

#include "base/elf.hpp"
#include "base/fail.hpp"

#include <algorithm>
#include <array>
#include <utility>

/// The line-number programs of DWARF 2 to 5, section 6.2. libdw cannot relocate AMDGPU objects.
namespace baregpu::amdgcn {
namespace {

enum Standard : std::uint8_t { extended, copy, advance_pc, advance_line, set_file, const_add_pc = 8, fixed_advance_pc };
enum Extended : std::uint8_t { end_sequence = 1, set_address };
enum Form : std::uint8_t { form_string = 0x08, form_udata = 0x0f, form_data16 = 0x1e, form_line_strp = 0x1f };
constexpr std::uint64_t content_path = 1;
constexpr std::uint32_t relocation_abs64 = 3;

class Cursor {
public:
  Cursor(const ByteReader& bytes, std::uint64_t position) : position(position), bytes_(bytes) {}

  template <typename T> T take() { return bytes_.at<T>(std::exchange(position, position + sizeof(T))); }

  std::uint64_t number(bool is_signed = false) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = take<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return is_signed && byte >= 0x40 ? value | ~std::uint64_t{0x7f} << shift : value;
    }
    fail(ErrorKind::bad_input, "a number is too long");
  }

  std::string_view text() {
    const std::string_view result = bytes_.c_string(position);
    position += result.size() + 1;
    return result;
  }

  std::uint64_t position;

private:
  const ByteReader& bytes_;
};

/// The names in one of DWARF 5's tables of folders or files.
std::vector<std::string_view> read_names(Cursor& in, const ByteReader& strings) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> fields(in.take<std::uint8_t>());
  for (auto& [content, form] : fields) {
    content = in.number();
    form = in.number();
  }
  std::vector<std::string_view> names;
  for (std::uint64_t count = in.number(); count > 0 && !fields.empty(); --count) {
    names.emplace_back();
    for (const auto& [content, form] : fields) {
      std::string_view text;
      if (form == form_string)
        text = in.text();
      else if (form == form_line_strp)
        text = strings.c_string(in.take<std::uint32_t>());
      else if (form == form_udata)
        in.number();
      else if (form == form_data16)
        in.take<std::array<std::byte, 16>>();
      else
        fail(ErrorKind::bad_input, "an unknown form");
      if (content == content_path) names.back() = text;
    }
  }
  return names;
}

std::vector<std::string_view> read_files(Cursor& in, unsigned version, const ByteReader& strings) {
  if (version >= 5) {
    read_names(in, strings);
    return read_names(in, strings);
  }
  while (!in.text().empty()) {
  }
  std::vector<std::string_view> files(1);
  for (std::string_view name = in.text(); !name.empty(); name = in.text()) {
    files.push_back(name);
    for (unsigned skipped = 0; skipped < 3; ++skipped) in.number();
  }
  return files;
}

struct LineRow {
  std::uint64_t address = 0;
  std::uint64_t file = 1;
  std::uint64_t line = 1;
};

/// Runs the program of one unit, which `in` stands in, after its length.
std::optional<std::string> search_unit(Cursor in, std::uint64_t end, const ByteReader& strings, std::uint64_t wanted) {
  const auto version = in.take<std::uint16_t>();
  if (version >= 5) in.take<std::uint16_t>();
  const auto header_size = in.take<std::uint32_t>();
  const std::uint64_t program = in.position + header_size;
  const auto step = in.take<std::uint8_t>();
  in.position += version >= 4 ? 2 : 1;
  const auto line_base = in.take<std::int8_t>();
  const auto line_range = std::max<std::uint8_t>(in.take<std::uint8_t>(), 1);
  std::vector<std::uint8_t> operand_counts(in.take<std::uint8_t>());
  for (std::size_t opcode = 1; opcode < operand_counts.size(); ++opcode)
    operand_counts[opcode] = in.take<std::uint8_t>();
  const auto files = read_files(in, version, strings);

  LineRow row;
  std::optional<LineRow> previous;
  for (in.position = program; in.position < end;) {
    const auto opcode = in.take<std::uint8_t>();
    bool ends = false;
    const bool special = opcode >= operand_counts.size();
    if (special || opcode == const_add_pc) {
      const std::uint64_t adjusted = (special ? opcode : 255) - operand_counts.size();
      row.address += step * (adjusted / line_range);
      if (special) row.line += line_base + (adjusted % line_range);
    } else if (opcode == extended) {
      const std::uint64_t size = std::min(in.number(), end);
      const std::uint64_t next = in.position + size;
      const auto kind = in.take<std::uint8_t>();
      if (kind == set_address) row.address = in.take<std::uint64_t>();
      ends = kind == end_sequence;
      in.position = next;
    } else if (opcode == advance_pc || opcode == fixed_advance_pc) {
      row.address += opcode == advance_pc ? step * in.number() : in.take<std::uint16_t>();
    } else if (opcode == advance_line) {
      row.line += in.number(true);
    } else if (opcode == set_file) {
      row.file = in.number();
    } else {
      for (unsigned count = operand_counts[opcode]; count > 0; --count) in.number();
    }
    if (!special && opcode != copy && !ends) continue;
    if (previous && previous->address <= wanted && wanted < row.address && previous->file < files.size())
      return fmt::format("{}:{}", files[previous->file], previous->line);
    // Line 0 is code that the compiler cannot place; the line before is the best guess.
    if (row.line != 0) previous = row;
    if (ends) {
      row = {};
      previous.reset();
    }
  }
  return {};
}

/// In an unlinked object all sections start at 0, so each is given addresses of its own.
std::uint64_t address_of(const ElfFile& file, const ElfSymbol& symbol) {
  return file.section(symbol.section).address != 0 ? symbol.value
                                                   : symbol.value + (std::uint64_t{symbol.section} << 32);
}

std::optional<std::string> search(const ElfFile& file, std::string_view kernel, std::int64_t offset) {
  const ElfSection* section = file.find_section(".debug_line");
  const auto symbols = file.symbols();
  const auto entry = std::ranges::find(symbols, kernel, &ElfSymbol::name);
  if (section == nullptr || entry == symbols.end()) return {};

  Bytes table = copy_bytes(section->bytes);
  for (const ElfRelocation& relocation : file.relocations()) {
    if (&file.section(relocation.section) != section) continue;
    const std::uint64_t value = address_of(file, relocation.symbol) + relocation.addend;
    if (relocation.type == relocation_abs64)
      store(table, relocation.offset, value);
    else
      store(table, relocation.offset, static_cast<std::uint32_t>(value));
  }
  const ElfSection* names = file.find_section(".debug_line_str");
  const ByteReader strings(names == nullptr ? ByteView() : names->bytes, "the file names");
  const ByteReader lines(table, "the line table");
  for (std::uint64_t unit = 0; unit < lines.size(); unit += 4 + std::uint64_t{lines.u32(unit)})
    if (auto found =
            search_unit({lines, unit + 4}, unit + 4 + lines.u32(unit), strings, address_of(file, *entry) + offset))
      return found;
  return {};
}

} // namespace

std::optional<std::string> source_line(ByteView code_object, std::string_view kernel, std::int64_t offset) {
  try {
    return search(ElfFile(code_object), kernel, offset);
  } catch (const Error&) {
    // The report that this was for is worth more than a complaint about the debug information.
    return {};
  }
}

} // namespace baregpu::amdgcn
