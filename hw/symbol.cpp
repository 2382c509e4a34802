#include "hw/symbol.hpp"

#include <fmt/core.h>

namespace baregpu::hw {
namespace {

/// What follows "PREFIX_" in a name.
std::optional<std::string_view> rest_of(std::string_view name, std::string_view prefix) {
  if (prefix.empty() || name.size() <= prefix.size() || !name.starts_with(prefix) || name[prefix.size()] != '_') {
    return std::nullopt;
  }
  return name.substr(prefix.size() + 1);
}

/// Of the items whose names this name continues, that with the longest.
template <typename Item, typename Name> Item* owner_of(std::vector<Item>& items, std::string_view name, Name key) {
  Item* owner = nullptr;
  for (Item& item : items) {
    if (rest_of(name, key(item)) && (owner == nullptr || key(item).size() > key(*owner).size())) owner = &item;
  }
  return owner;
}

bool says_more_than_its_number(std::string_view value) {
  return value.size() > 1 && value != "INIT" && value != "TRUE" && value != "FALSE";
}

} // namespace

std::string_view name_of(std::span<const Symbol> table, std::uint64_t value) {
  for (const Symbol& symbol : table) {
    if (symbol.bits.width == 0 && symbol.value == value) return symbol.name;
  }
  return {};
}

std::vector<WordLayout> group_by_word(std::span<const Symbol> table) {
  std::vector<WordLayout> words;
  WordLayout* latest = nullptr;
  for (const Symbol& symbol : table) {
    if (symbol.bits.width != 0) {
      latest = owner_of(words, symbol.name, [](const WordLayout& word) { return word.symbol.name; });
      if (latest != nullptr) latest->fields.push_back({*rest_of(symbol.name, latest->symbol.name), symbol.bits});
      continue;
    }
    const auto rest = latest == nullptr ? std::nullopt : rest_of(symbol.name, latest->symbol.name);
    FieldLayout* field =
        rest ? owner_of(latest->fields, *rest, [](const FieldLayout& each) { return each.name; }) : nullptr;
    if (field == nullptr) {
      latest = &words.emplace_back(WordLayout{symbol});
    } else if (const std::string_view value = *rest_of(*rest, field->name); says_more_than_its_number(value)) {
      field->values.push_back({value, symbol.value});
    }
  }
  return words;
}

std::vector<FieldValue> decode_fields(std::span<const FieldLayout> fields, std::uint64_t word) {
  std::vector<FieldValue> values;
  for (const FieldLayout& field : fields) {
    const std::uint64_t value = field.bits.get(word);
    values.push_back({std::string(field.name), value, std::string(name_of(field.values, value))});
  }
  return values;
}

std::string to_string(const FieldValue& field) {
  if (!field.meaning.empty()) return fmt::format("{}={}", field.name, field.meaning);
  return field.value < 10 ? fmt::format("{}={}", field.name, field.value)
                          : fmt::format("{}={:#x}", field.name, field.value);
}

} // namespace baregpu::hw
