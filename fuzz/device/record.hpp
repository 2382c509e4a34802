#pragma once

#include "base/random.hpp"

namespace baregpu::fuzz {

/// The input of a device target is one byte that picks the chip, and then a list of these. What the members mean
/// depends on `kind`. All bytes are a valid record, and the findings that are kept as tests depend on this layout.
struct Record {
  std::uint8_t kind = 0;
  std::uint8_t how = 0;
  std::uint16_t where = 0;
  std::uint16_t when = 0;
  std::uint16_t word = 0;
  std::uint32_t value = 0;
};
static_assert(sizeof(Record) == 12);

/// The whole records that follow the first byte.
std::vector<Record> records_of(ByteView input);
Bytes make_input(std::size_t chip, std::span<const Record> records);

/// A record of a kind from an enumeration, for seeds.
template <typename Kind> Record record(Kind kind, Record rest = {}) {
  rest.kind = static_cast<std::uint8_t>(kind);
  return rest;
}

/// A number below 4096 that is small for most codes, so that random bytes mostly name something that exists.
std::uint32_t small_number(std::uint16_t code);
/// The same, but 0 for half the codes.
std::uint32_t rare_number(std::uint16_t code);
/// The code for which both give `number`.
constexpr std::uint16_t exactly(std::uint32_t number) { return static_cast<std::uint16_t>(0xf000 | number); }

/// The low half of Record::how, as a way to damage a word. A record of zeros changes nothing.
enum class Edit : std::uint8_t { toggle, flip_bit, add, set_byte, replace, shift, ones, zero, poison, noise_to_end };

/// Damages one word of `bytes`, which may be shorter than a word. Record::word says which; with its top bit set, it
/// counts only words that are not zero, since most of a reply is padding. True if anything changed.
bool apply_edit(const Record& edit, MutableBytes bytes);

/// Adds, drops or changes a record, or changes the chip. New records get a kind from `kinds`, and random members.
/// The longer an input is, the more likely it is to lose one.
void mutate_records(Bytes& input, Random& random, std::span<const std::uint8_t> kinds, std::size_t usual_count);

} // namespace baregpu::fuzz
