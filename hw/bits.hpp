#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace baregpu::hw {

/// A run of up to 64 bits. A value that does not fit is ErrorKind::usage, never cut short.
struct Bits {
  std::uint16_t shift = 0;
  std::uint16_t width = 0;

  /// NVIDIA's `high:low`.
  static constexpr Bits range(unsigned high, unsigned low) {
    return {static_cast<std::uint16_t>(low), static_cast<std::uint16_t>(high - low + 1)};
  }

  constexpr std::uint64_t max() const { return width >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << width) - 1; }

  // For a field within one register or table entry.
  constexpr std::uint64_t mask() const { return make64(max()); }
  template <typename Word> constexpr Word get(Word word) const { return static_cast<Word>((word & mask()) >> shift); }
  constexpr std::uint64_t make64(std::uint64_t value) const { return placed(value, 64); }
  constexpr std::uint32_t make(std::uint64_t value) const { return static_cast<std::uint32_t>(placed(value, 32)); }
  /// `word` with this field replaced.
  template <typename Word> constexpr Word set(Word word, std::uint64_t value) const {
    return static_cast<Word>((word & ~mask()) | placed(value, 8 * sizeof(Word)));
  }

  // For a field anywhere in a packet or descriptor. Past the end is ErrorKind::bad_input.
  constexpr unsigned word() const { return shift / 32; }
  constexpr Bits within_word() const { return {static_cast<std::uint16_t>(shift % 32), width}; }
  std::uint64_t read(std::span<const std::byte> bytes) const;
  void write(std::span<std::byte> bytes, std::uint64_t value) const;
  std::uint64_t read(std::span<const std::uint32_t> words) const { return read(std::as_bytes(words)); }
  void write(std::span<std::uint32_t> words, std::uint64_t value) const { write(std::as_writable_bytes(words), value); }

  constexpr bool operator==(const Bits&) const = default;

private:
  constexpr std::uint64_t placed(std::uint64_t value, unsigned word_width) const {
    if (value > max() || unsigned{shift} + width > word_width) fail_fit(value, word_width);
    return value << shift;
  }
  [[noreturn]] void fail_fit(std::uint64_t value, unsigned word_width) const;
};

} // namespace baregpu::hw
