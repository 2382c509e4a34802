#include "hw/member.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace baregpu::hw {
namespace {

// 64 bits that do not start on a byte touch nine.
__extension__ using Wide = unsigned __int128;

template <typename Byte> std::span<Byte> bytes_holding(Bits bits, std::span<Byte> bytes) {
  BAREGPU_ASSERT(bits.width <= 64);
  return slice(bytes, bits.shift / 8, ((bits.shift % 8) + bits.width + 7) / 8);
}

Wide load_wide(ByteView bytes) {
  Wide value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

} // namespace

std::uint64_t Bits::read(ByteView bytes) const {
  return static_cast<std::uint64_t>(load_wide(bytes_holding(*this, bytes)) >> (shift % 8)) & max();
}

void Bits::write(MutableBytes bytes, std::uint64_t value) const {
  if (value > max()) fail_fit(value, 0);
  // Most fields lie within one word, and each launch writes several.
  if (const std::size_t at = 4 * word(); (shift % 32) + width <= 32 && at + 4 <= bytes.size()) {
    const auto mask = static_cast<std::uint32_t>(max() << (shift % 32));
    return store(bytes, at,
                 (load<std::uint32_t>(bytes, at) & ~mask) | static_cast<std::uint32_t>(value << (shift % 32)));
  }
  const MutableBytes target = bytes_holding(*this, bytes);
  const Wide merged = (load_wide(target) & ~(Wide{max()} << (shift % 8))) | (Wide{value} << (shift % 8));
  std::memcpy(target.data(), &merged, target.size());
}

void Bits::fail_fit(std::uint64_t value, unsigned word_width) const {
  const unsigned high = shift + width - 1;
  if (value > max()) fail(ErrorKind::usage, "{:#x} does not fit in bits {}:{}", value, high, shift);
  fail(ErrorKind::usage, "bits {}:{} lie outside a word of {} bits", high, shift, word_width);
}

Bits Member::value_bits() const {
  if (bits.width != 0) return bits;
  BAREGPU_ASSERT(size <= 8);
  return {0, static_cast<std::uint16_t>(8 * size)};
}

std::uint64_t Member::read(ByteView structure) const { return value_bits().read(slice(structure, offset, size)); }

std::uint32_t Member::read32(ByteView structure) const {
  BAREGPU_ASSERT(value_bits().width <= 32);
  return static_cast<std::uint32_t>(read(structure));
}

void Member::write(MutableBytes structure, std::uint64_t value) const {
  value_bits().write(slice(structure, offset, size), value);
}

ByteView Member::view(ByteView structure) const { return slice(structure, offset, extent()); }
MutableBytes Member::writable_view(MutableBytes structure) const { return slice(structure, offset, extent()); }

void Member::fail_index(std::uint32_t index) const {
  fail(ErrorKind::bad_input, "index {} is outside an array of {} elements", index, count());
}

} // namespace baregpu::hw
