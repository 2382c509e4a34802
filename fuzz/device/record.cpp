#include "fuzz/device/record.hpp"

#include "base/bits.hpp"

#include <algorithm>
#include <array>

namespace baregpu::fuzz {
namespace {

constexpr std::size_t edit_count = static_cast<std::size_t>(Edit::noise_to_end) + 1;
constexpr std::uint16_t skips_zeros = 0x8000;

std::size_t offset_to_edit(std::uint16_t word, ByteView bytes) {
  const std::size_t count = std::max<std::size_t>(bytes.size() / 4, 1);
  const std::size_t index = word & ~skips_zeros;
  std::vector<std::size_t> used;
  if ((word & skips_zeros) != 0) {
    for (std::size_t offset = 0; offset + 4 <= bytes.size(); offset += 4) {
      if (load<std::uint32_t>(bytes, offset) != 0) used.push_back(offset);
    }
  }
  return used.empty() ? index % count * 4 : used[index % used.size()];
}

std::uint32_t edited(Edit edit, std::uint32_t word, std::uint32_t value) {
  switch (edit) {
  case Edit::replace:
  case Edit::noise_to_end: return value;
  case Edit::flip_bit: return word ^ (1U << (value % 32));
  case Edit::add: return word + (value % 32) - 16;
  case Edit::set_byte: {
    const unsigned shift = (value >> 8) % 4 * 8;
    return (word & ~(0xffU << shift)) | ((value & 0xff) << shift);
  }
  case Edit::toggle: return word ^ value;
  case Edit::shift: return std::rotl(word, static_cast<int>(value % 32));
  case Edit::ones: return UINT32_MAX;
  case Edit::zero: return 0;
  case Edit::poison: return 0xbadf1100;
  }
  return word;
}

} // namespace

std::vector<Record> records_of(ByteView input) {
  std::vector<Record> records;
  for (std::size_t offset = 1; offset + sizeof(Record) <= input.size(); offset += sizeof(Record)) {
    records.push_back(load<Record>(input, offset));
  }
  return records;
}

Bytes make_input(std::size_t chip, std::span<const Record> records) {
  Bytes input{static_cast<std::byte>(chip)};
  append(input, std::as_bytes(records));
  return input;
}

std::uint32_t small_number(std::uint16_t code) {
  constexpr std::array<unsigned, 16> widths{2, 3, 3, 4, 4, 5, 5, 5, 6, 6, 6, 7, 7, 8, 10, 12};
  return low32(code & low_mask(widths[code >> 12]));
}

std::uint32_t rare_number(std::uint16_t code) {
  constexpr std::array<unsigned, 16> widths{0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 8, 12};
  return low32(code & low_mask(widths[code >> 12]));
}

bool apply_edit(const Record& edit, MutableBytes bytes) {
  if (bytes.empty()) return false;
  const auto kind = static_cast<Edit>((edit.how & 0xf) % edit_count);
  const MutableBytes rest = bytes.subspan(offset_to_edit(edit.word, bytes));
  if (kind == Edit::noise_to_end) {
    std::ranges::copy(Random(edit.value).bytes(rest.size()), rest.begin());
    return true;
  }
  const std::size_t size = std::min<std::size_t>(rest.size(), 4);
  std::uint32_t before = 0;
  std::memcpy(&before, rest.data(), size);
  const std::uint32_t after = edited(kind, before, edit.value);
  std::memcpy(rest.data(), &after, size);
  return std::memcmp(&before, &after, size) != 0;
}

void mutate_records(Bytes& input, Random& random, std::span<const std::uint8_t> kinds, std::size_t usual_count) {
  const std::size_t chip = input.empty() || random.below(64) == 0 ? random.below(256) : load<std::uint8_t>(input);
  std::vector<Record> records = records_of(input);
  const auto any_place = [&](std::size_t count) { return records.begin() + static_cast<long>(random.below(count)); };
  while (random.below(2 * usual_count) + 1 < records.size()) records.erase(any_place(records.size()));

  auto fresh = load<Record>(random.bytes(sizeof(Record)));
  fresh.kind = kinds[random.below(kinds.size())];
  if (random.below(2) == 0) fresh.value = low32(fresh.value & low_mask(random.below(33)));
  if (records.empty() || random.below(3) != 0) {
    records.insert(any_place(records.size() + 1), fresh);
  } else {
    const std::size_t offset = random.between(1, sizeof(Record) - 1);
    writable_object_bytes(*any_place(records.size()))[offset] = object_bytes(fresh)[offset];
  }
  input = make_input(chip, records);
}

} // namespace baregpu::fuzz
