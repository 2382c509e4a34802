#include "workbench/registers.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "workbench/names.hpp"

#include <algorithm>

namespace baregpu::workbench {
namespace {

constexpr std::size_t most_suggestions = 6;

/// `unit` and `name` are in upper case. "GC" stands for "gc[0]", and an array's name for its first element.
bool is_called(const NamedRegister& named, std::string_view unit, const std::string& name) {
  if (named.name != name && named.name != name + "(0)") return false;
  const std::string own = upper_case(named.unit);
  return unit.empty() || own == unit || own.substr(0, own.find('[')) == unit || own + "[0]" == unit;
}

std::string suggest(const std::vector<const NamedRegister*>& candidates) {
  std::vector<std::string> names;
  for (const NamedRegister* each : candidates) {
    if (names.size() < most_suggestions) names.push_back(each->full_name());
  }
  return join(names, ", ") + (candidates.size() > names.size() ? ", ..." : "");
}

std::uint64_t parse_field_value(const hw::FieldLayout& field, std::string_view text) {
  for (const hw::Symbol& known : field.values) {
    if (known.name == upper_case(text)) return known.value;
  }
  const auto number = parse_unsigned(text);
  if (!number || *number > field.bits.max()) {
    fail(ErrorKind::usage, "{} takes a number from 0 to {:#x}, and not '{}'", field.name, field.bits.max(), text);
  }
  return *number;
}

} // namespace

const NamedRegister* find_register(const runtime::RegisterMap& map, std::string_view name) {
  const std::string text = upper_case(name);
  const std::size_t dot = text.find('.');
  const std::string unit = dot == std::string::npos ? "" : text.substr(0, dot);
  const std::string rest = text.substr(dot + 1);
  for (const std::string_view prefix : {"", "REG", "MM"}) {
    if (!rest.starts_with(prefix)) continue;
    const std::string bare = rest.substr(prefix.size());
    for (const NamedRegister& named : map.all()) {
      if (is_called(named, unit, bare)) return &named;
    }
  }
  return nullptr;
}

NamedRegister resolve_register(const runtime::RegisterMap& map, std::string_view text) {
  if (const auto offset = parse_unsigned(text)) {
    if (*offset % 4 != 0) fail(ErrorKind::usage, "{} is not a register's offset, which counts bytes, in fours", text);
    const NamedRegister* named = map.at(*offset);
    return named != nullptr ? *named : NamedRegister{.name = fmt::format("{:#x}", *offset), .offset = *offset};
  }
  if (const NamedRegister* named = find_register(map, text)) return *named;

  // The end of a name will do if only one register has it, such as "gsp.MAILBOX0".
  const std::size_t dot = text.find('.');
  const std::string_view tail = text.substr(dot + 1);
  std::vector<const NamedRegister*> candidates;
  for (const NamedRegister& named : map.all()) {
    const bool in_unit = dot == std::string_view::npos || upper_case(named.unit) == upper_case(text.substr(0, dot));
    if (in_unit && is_tail_of(tail, named.name)) candidates.push_back(&named);
  }
  if (candidates.size() == 1) return *candidates.front();
  if (!candidates.empty()) fail(ErrorKind::usage, "'{}' could be any of {}", text, suggest(candidates));
  candidates = search_registers(map, tail);
  fail(ErrorKind::usage, "this chip has no register '{}' that baregpu knows{}", text,
       candidates.empty() ? "" : "; like it are " + suggest(candidates));
}

std::vector<const NamedRegister*> search_registers(const runtime::RegisterMap& map, std::string_view pattern) {
  const bool is_offset = pattern.starts_with("0x") && parse_unsigned(pattern);
  // AMD's source puts this before each name.
  if (pattern.starts_with("reg") && pattern.substr(3) == upper_case(pattern.substr(3))) pattern.remove_prefix(3);
  const auto field_matches = [&](const hw::FieldLayout& field) { return matches(pattern, field.name); };
  std::vector<const NamedRegister*> found;
  for (const NamedRegister& named : map.all()) {
    if (is_offset ? named.offset == parse_unsigned(pattern)
                  : matches(pattern, named.full_name()) || std::ranges::any_of(named.fields, field_matches)) {
      found.push_back(&named);
    }
  }
  return found;
}

Assignment parse_assignment(const NamedRegister& named, std::span<const std::string> words) {
  Assignment result;
  for (const std::string_view word : words) {
    const std::size_t mark = word.find('=');
    if (mark == std::string_view::npos) {
      const auto number = parse_unsigned(word);
      if (!number || *number > UINT32_MAX || words.size() > 1) {
        fail(ErrorKind::usage, "give one number of 32 bits, or else FIELD=VALUE for each field, and not '{}'", word);
      }
      return {UINT32_MAX, low32(*number)};
    }
    const auto field = std::ranges::find(named.fields, upper_case(word.substr(0, mark)), &hw::FieldLayout::name);
    if (field == named.fields.end()) {
      std::vector<std::string> names;
      for (const hw::FieldLayout& each : named.fields) names.emplace_back(each.name);
      fail(ErrorKind::usage, "{} has no field '{}'; it has {}", named.full_name(), word.substr(0, mark),
           names.empty() ? "none" : join(names, ", "));
    }
    result.mask |= low32(field->bits.mask());
    result.value = field->bits.set(result.value, parse_field_value(*field, word.substr(mark + 1)));
  }
  return result;
}

Bank parse_bank(std::string_view text) {
  std::vector<std::uint32_t> numbers;
  const std::vector<std::string_view> parts = split(text, '.');
  for (const std::string_view part : parts) {
    if (const auto number = parse_unsigned(part); number && *number <= UINT32_MAX) numbers.push_back(low32(*number));
  }
  if (numbers.size() != parts.size() || parts.size() < 3 || parts.size() > 4) {
    fail(ErrorKind::usage, "'{}' is not a bank: give ME.PIPE.QUEUE or ME.PIPE.QUEUE.VMID, such as 1.0.0", text);
  }
  return {numbers[0], numbers[1], numbers[2], numbers.size() == 4 ? numbers[3] : 0};
}

} // namespace baregpu::workbench
