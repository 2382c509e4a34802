#pragma once

#include "mock/core/card.hpp"
#include "mock/core/sparse_memory.hpp"

namespace baregpu::mock::amd {

struct Range {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  bool overlaps(std::uint64_t offset, std::uint64_t size) const { return offset < end && start < offset + size; }
};

/// The card's memory, and the host data path (HDP) in front of it, which holds the CPU's writes until it is flushed.
/// Every range must lie inside the memory.
class Vram : Pinned {
public:
  Vram(Card& card, std::uint64_t size);

  std::uint64_t size() const { return memory_.size(); }
  /// As after a reset: nothing is stored or held.
  void clear();
  /// From now on, memory that has not been written holds noise, not zeros. It costs host memory wherever it is read.
  void start_dirty(std::uint64_t seed) { noise_ = Random(seed).bytes(4096); }

  // Through HDP.

  /// Sees the writes that are held.
  void host_read(std::uint64_t offset, MutableBytes out);
  void host_write(std::uint64_t offset, ByteView data);
  void flush();
  /// The driver has told the chip to act: whatever is held now should have been flushed first.
  void note_doorbell();

  // From inside the chip.

  const std::byte* view(std::uint64_t offset) const { return &memory_.bytes()[offset]; }
  std::byte* writable(std::uint64_t offset, std::uint64_t size);
  /// These two leave pages of zeros without host memory.
  void store(std::uint64_t offset, ByteView data);
  void copy(std::uint64_t to, std::uint64_t from, std::uint64_t size);

  /// Whether HDP holds other bytes for a range than the memory does.
  bool is_stale(std::uint64_t offset, std::uint64_t size) const;
  /// Reports it if `who` is about to use such bytes.
  void check_flushed(std::uint64_t offset, std::uint64_t size, std::string_view who);
  /// The part of `range` around `offset` that lies wholly inside or outside held writes.
  Range split_at_held(Range range, std::uint64_t offset) const;

private:
  struct Held {
    Bytes bytes;
    std::uint64_t doorbells = 0; ///< How many had rung when it was written.
  };
  using HeldWrites = std::map<std::uint64_t, Held>;

  /// Gives a range its noise, if it has none yet.
  void soil(std::uint64_t offset, std::uint64_t size);
  /// Whether a card's HDP would have emptied itself since the last write.
  bool is_idle() const;
  HeldWrites::const_iterator first_held(std::uint64_t offset) const;
  const Held* find_stale(std::uint64_t offset, std::uint64_t size) const;

  Card& card_;
  SparseMemory memory_;
  /// For each chunk, whether it may hold anything but zeros.
  std::vector<bool> touched_;
  Bytes noise_;
  HeldWrites held_;
  std::uint64_t held_size_ = 0;
  std::uint64_t doorbells_ = 0;
  std::uint64_t last_idle_doorbell_ = 0;
  Duration last_write_{};
};

} // namespace baregpu::mock::amd
