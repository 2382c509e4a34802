#pragma once

#include "base/bytes.hpp"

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
class Encoding {
public:
  /// The data is placed at a multiple of this.
  static constexpr std::uint32_t data_alignment = 256;

  void word(std::uint32_t value) { words_.push_back(value); }
  /// Appends `other_bits` with the value placed in it.
  void word(Value value, Placement placement = {}, std::uint32_t other_bits = 0);
  /// Appends the low word and then the high word.
  void address(Value value) {
    word(value);
    word(value, high_word);
  }

  /// Adds zeroed data and returns its offset.
  std::uint32_t add_data(std::uint32_t size, std::uint32_t alignment);
  /// The device address of the data at `offset`.
  static Value data_address(std::uint32_t offset) { return {offset, data_slot}; }
  /// Stores the low `size` bytes (1, 2, 4 or 8) of a value, at a multiple of that size.
  void set_data(std::uint32_t offset, Value value, unsigned size);
  /// Places a value in the 32-bit word at `offset`, keeping its other bits.
  void set_data_bits(std::uint32_t offset, Value value, Placement placement);

  std::span<std::uint32_t> words() { return words_; }
  std::span<const std::uint32_t> words() const { return words_; }
  MutableBytes data() { return std::as_writable_bytes(std::span(data_)); }
  ByteView data() const { return std::as_bytes(std::span(data_)); }

  /// Rewrites every place that depends on a slot.
  void patch(std::span<const std::uint64_t> slots);
  /// Keeps the storage.
  void clear();

  /// Empty unless the profile is on.
  std::vector<Activity> activities;

private:
  struct Patch {
    Value value;
    Placement placement;
    std::uint32_t index;
  };

  static void place(std::vector<std::uint32_t>& area, std::vector<Patch>& patches, const Patch& patch);

  std::vector<std::uint32_t> words_;
  std::vector<std::uint32_t> data_;
  std::vector<Patch> word_patches_;
  std::vector<Patch> data_patches_;
};

} // namespace baregpu::hcq
