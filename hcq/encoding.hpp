#pragma once

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace baregpu::hcq {

/// A constant, or a slot's value plus a constant.
struct Value {
  static constexpr std::uint32_t no_slot = UINT32_MAX;

  std::uint64_t constant = 0;
  std::uint32_t slot = no_slot;

  bool is_constant() const { return slot == no_slot; }
  std::uint64_t resolve(std::span<const std::uint64_t> slots) const {
    return constant + (is_constant() ? 0 : slots[slot]);
  }
  friend Value operator+(Value value, std::uint64_t offset) { return {value.constant + offset, value.slot}; }
};

/// The slot that holds the device address of a submission's data.
inline constexpr std::uint32_t data_slot = 0;
/// Slots that a backend fills at each submission, for values that may change after encoding, such as the address
/// of scratch memory.
inline constexpr std::uint32_t first_backend_slot = 1;
inline constexpr std::uint32_t backend_slot_count = 4;

/// Which bits of a Value go where in a 32-bit word: `width` bits of value * `scale`, from bit `from` to bit `to`.
struct Placement {
  std::uint8_t from = 0;
  std::uint8_t width = 32;
  std::uint8_t to = 0;
  std::uint32_t scale = 1;
};

inline constexpr Placement high_word{.from = 32};

/// A kernel or a copy that is timed for the profile.
struct Activity {
  std::string name;
  std::uint64_t bytes = 0;
};

/// What a queue makes of a command list: the words for its ring, a block of data that they point into (kernel
/// arguments, launch descriptors), and a table of the places that depend on slots.
///
/// A launch is some fifty calls of these, most with constant placements, so they are forced inline.
class Encoding {
public:
  /// The data is placed at a multiple of this.
  static constexpr std::uint32_t data_alignment = 256;

  [[gnu::always_inline]] void word(std::uint32_t value) { *words_.grow(1) = value; }
  /// Appends `other_bits` with the value placed in it.
  [[gnu::always_inline]] void word(Value value, Placement placement = {}, std::uint32_t other_bits = 0) {
    word(other_bits);
    words_.place(words_.size - 1, value, placement);
  }
  /// Appends several constants.
  [[gnu::always_inline]] void append(std::initializer_list<std::uint32_t> values) { words_.append(values); }
  /// Appends the low word and then the high word.
  [[gnu::always_inline]] void address(Value value) {
    word(value);
    word(value, high_word);
  }

  /// Adds zeroed data and returns its offset.
  std::uint32_t add_data(std::uint32_t size, std::uint32_t alignment);
  /// Adds a copy of some words, and returns its offset.
  std::uint32_t add_data(ByteView words, std::uint32_t alignment);
  /// Like word() and append(), but at the end of the data.
  [[gnu::always_inline]] void data_word(Value value, Placement placement) {
    *data_.grow(1) = 0;
    data_.place(data_.size - 1, value, placement);
  }
  [[gnu::always_inline]] void append_data(std::initializer_list<std::uint32_t> values) { data_.append(values); }
  /// The device address of the data at `offset`.
  static Value data_address(std::uint32_t offset) { return {offset, data_slot}; }
  /// Stores the low `size` bytes (1, 2, 4 or 8) of a value, at a multiple of that size.
  [[gnu::always_inline]] void set_data(std::uint32_t offset, Value value, unsigned size) {
    if (!value.is_constant() || size < 4 || offset % 4 != 0 || std::size_t{offset} + size > data().size())
      return place_data(offset, value, size);
    data_.storage[offset / 4] = static_cast<std::uint32_t>(value.constant);
    if (size == 8) data_.storage[(offset / 4) + 1] = static_cast<std::uint32_t>(value.constant >> 32);
  }
  /// Places a value in the 32-bit word at `offset`, keeping its other bits.
  [[gnu::always_inline]] void set_data_bits(std::uint32_t offset, Value value, Placement placement) {
    BAREGPU_ASSERT(offset % 4 == 0 && offset / 4 < data_.size);
    data_.place(offset / 4, value, placement);
  }

  std::span<std::uint32_t> words() { return {words_.storage.data(), words_.size}; }
  std::span<const std::uint32_t> words() const { return {words_.storage.data(), words_.size}; }
  MutableBytes data() { return std::as_writable_bytes(std::span(data_.storage.data(), data_.size)); }
  ByteView data() const { return std::as_bytes(std::span(data_.storage.data(), data_.size)); }

  /// Rewrites every place that depends on a slot.
  void patch(std::span<const std::uint64_t> slots);
  /// Keeps the storage.
  void clear();

  /// Empty unless the profile is on.
  std::vector<Activity> activities;

private:
  struct Patch {
    std::uint64_t constant;
    std::uint32_t slot, index, mask, scale, from, to;

    [[gnu::always_inline]] void apply(std::uint32_t* words, std::uint64_t slot_value) const {
      const auto bits = static_cast<std::uint32_t>((((slot_value + constant) * scale) >> from) << to);
      words[index] = (words[index] & ~mask) | (bits & mask);
    }
  };

  /// Words, of which `size` are in use, and the places among them that depend on slots.
  struct Area {
    std::vector<std::uint32_t> storage;
    std::size_t size = 0;
    std::vector<Patch> patches;

    [[gnu::always_inline]] std::uint32_t* grow(std::size_t count) {
      size += count;
      if (size > storage.size()) [[unlikely]]
        enlarge();
      return storage.data() + size - count;
    }
    /// Word by word, so that the list never exists in memory: wide loads from it would stall on its narrow stores.
    [[gnu::always_inline]] void append(std::initializer_list<std::uint32_t> values) {
      std::uint32_t* out = grow(values.size());
#pragma GCC unroll 16
      for (std::size_t index = 0; index < values.size(); ++index) out[index] = values.begin()[index];
    }
    [[gnu::always_inline]] void place(std::size_t index, Value value, Placement placement) {
      const auto mask = static_cast<std::uint32_t>(((std::uint64_t{1} << placement.width) - 1) << placement.to);
      const Patch patch{value.constant, value.slot,  static_cast<std::uint32_t>(index), mask, placement.scale,
                        placement.from, placement.to};
      if (value.is_constant()) return patch.apply(storage.data(), 0);
      patches.emplace_back() = patch;
    }
    void enlarge();
  };

  void place_data(std::uint32_t offset, Value value, unsigned size);

  Area words_;
  Area data_;
};

} // namespace baregpu::hcq
