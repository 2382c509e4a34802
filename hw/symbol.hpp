#pragma once

#include "hw/bits.hpp"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The vendors' names as data, for tools that decode. The tables are in hw/names/.
namespace baregpu::hw {

/// One macro or enumerator: a number, or with a width a field.
struct Symbol {
  std::string_view name;
  std::uint64_t value = 0;
  Bits bits{};
  /// Of an array, from one element to the next. Of a control, the size of its parameters.
  std::uint32_t stride = 0;
  /// Of an array, if the vendor says.
  std::uint32_t count = 0;
};

/// The name of the first number with this value, or else nothing.
std::string_view name_of(std::span<const Symbol> table, std::uint64_t value);

struct FieldLayout {
  std::string_view name;
  Bits bits;
  std::vector<Symbol> values = {};
};

/// A register or a method.
struct WordLayout {
  Symbol symbol;
  std::vector<FieldLayout> fields = {};
};

/// Sorts NVIDIA's WORD, WORD_FIELD and WORD_FIELD_VALUE, and takes the prefixes off the last two.
std::vector<WordLayout> group_by_word(std::span<const Symbol> table);

struct FieldValue {
  std::string name;
  std::uint64_t value = 0;
  std::string meaning = {}; ///< The vendor's name for the value, if there is one.
};

std::vector<FieldValue> decode_fields(std::span<const FieldLayout> fields, std::uint64_t word);
/// "NAME=3", "NAME=0x10" or "NAME=MEANING".
std::string to_string(const FieldValue& field);

} // namespace baregpu::hw
