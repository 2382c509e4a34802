#pragma once

#include <cstdint>

namespace baregpu {

constexpr std::uint64_t operator""_KiB(unsigned long long count) { return count << 10; }
constexpr std::uint64_t operator""_MiB(unsigned long long count) { return count << 20; }
constexpr std::uint64_t operator""_GiB(unsigned long long count) { return count << 30; }

constexpr std::uint32_t low32(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
constexpr std::uint32_t high32(std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); }
constexpr std::uint64_t join32(std::uint32_t high, std::uint32_t low) { return (std::uint64_t{high} << 32) | low; }

/// A mask of the lowest `width` bits, up to all 64.
constexpr std::uint64_t low_mask(unsigned width) {
  return width >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << width) - 1;
}

constexpr std::uint64_t extract_bits(std::uint64_t value, unsigned shift, unsigned width) {
  return (value >> shift) & low_mask(width);
}

constexpr std::uint64_t ceil_div(std::uint64_t value, std::uint64_t divisor) {
  return (value / divisor) + (value % divisor != 0 ? 1 : 0);
}
constexpr std::uint64_t align_down(std::uint64_t value, std::uint64_t alignment) { return value - (value % alignment); }
constexpr std::uint64_t align_up(std::uint64_t value, std::uint64_t alignment) {
  return ceil_div(value, alignment) * alignment;
}

/// Whether [offset, offset + size) lies inside [0, limit). Cannot overflow.
constexpr bool fits_within(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

} // namespace baregpu
