#pragma once

#include "hw/bits.hpp"

namespace baregpu::hw {

/// Where a member lies, from the start of the outermost structure. Access past the end of the bytes, or of an array,
/// is ErrorKind::bad_input.
struct Member {
  struct Dimension {
    std::uint32_t count = 0; ///< 0 for a flexible array.
    std::uint32_t stride = 0;
  };

  std::uint64_t offset = 0;
  std::uint32_t size = 0;    ///< Of one element.
  Dimension dimensions[3]{}; ///< The arrays that it is or lies in, outermost first.
  Bits bits{};               ///< For a C bitfield.

  constexpr std::uint32_t count() const { return dimensions[0].count; }
  constexpr std::uint32_t stride() const { return dimensions[0].stride; }
  /// The bytes from its first element to the end of its last.
  constexpr std::uint64_t extent() const {
    std::uint64_t result = size;
    for (const Dimension& dimension : dimensions) {
      if (dimension.count != 0) result += std::uint64_t{dimension.count - 1} * dimension.stride;
    }
    return result;
  }

  /// The member in one element of the outermost array: `list::entries::id[3]` is C's `list.entries[3].id`.
  constexpr Member operator[](std::uint32_t index) const {
    if (stride() == 0 || (count() != 0 && index >= count())) fail_index(index);
    return {offset + (std::uint64_t{index} * stride()), size, {dimensions[1], dimensions[2]}, bits};
  }
  /// The member of a structure that starts at `base`.
  constexpr Member at(std::uint64_t base) const {
    Member moved = *this;
    moved.offset += base;
    return moved;
  }

  /// An integer of up to 8 bytes, without sign extension. A value that does not fit is ErrorKind::usage.
  std::uint64_t read(std::span<const std::byte> structure) const;
  void write(std::span<std::byte> structure, std::uint64_t value) const;
  /// For members of up to 4 bytes.
  std::uint32_t read32(std::span<const std::byte> structure) const;

  std::span<const std::byte> view(std::span<const std::byte> structure) const;
  std::span<std::byte> writable_view(std::span<std::byte> structure) const;

private:
  Bits value_bits() const;
  [[noreturn]] void fail_index(std::uint32_t index) const;
};

} // namespace baregpu::hw
