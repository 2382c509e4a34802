#pragma once

#include "hcq/backend.hpp"
#include "hcq/progress.hpp"

#include <deque>

namespace baregpu::hcq {

/// 32 bits that both the host and the queues read and write.
struct Cell {
  bus::Window window;
  std::uint64_t address = 0;
};

class CellPool : Pinned {
public:
  CellPool(Backend& backend, const Progress& progress) : backend_(backend), progress_(progress) {}

  Cell take(std::uint32_t value);
  /// It is reused only after the work submitted so far.
  void give_back(const Cell& cell) { used_.emplace_back(cell, progress_.submitted); }
  /// Makes the host's writes to cells visible to the queues.
  void flush() { backend_.flush_host_access(); }
  /// For a cell that holds what nobody wrote.
  [[noreturn]] void fail_damaged(const Cell& cell, std::uint32_t contents);

private:
  Backend& backend_;
  const Progress& progress_;
  std::vector<std::unique_ptr<Allocation>> pages_;
  std::vector<Cell> fresh_;
  std::deque<std::pair<Cell, Stamp>> used_;
};

/// A rising 64-bit value that queues can raise and wait for, though they compare only 32 bits.
///
/// Each run of 2^30 values, an epoch, has a cell of its own, which holds 0 until the value enters that epoch. So no
/// comparison ever wraps. A queue that waits in an epoch that the value jumps out of is let go by the next read().
class Counter : Pinned {
public:
  /// What a queue stores, or compares with.
  struct Target {
    std::uint64_t address;
    std::uint32_t value;
  };

  static constexpr unsigned epoch_bits = 30;

  Counter(CellPool& pool, std::uint64_t initial_value);

  /// The value at the last read.
  std::uint64_t known() const { return known_; }
  std::uint64_t read();
  void raise(std::uint64_t value);

  /// `value` is at least known().
  Target for_signal(std::uint64_t value);
  Target for_wait(std::uint64_t value);

  bool spans_epochs() const { return epochs_.size() > 1; }
  /// Lets every waiting queue go on. The counter cannot be read afterwards.
  void release_waiters();
  /// Not a destructor, because a counter may outlive its device.
  void give_back_cells();

private:
  struct Epoch {
    std::uint64_t number;
    Cell cell;
  };

  const Cell& cell_for(std::uint64_t value);
  void advance(std::uint64_t value);

  CellPool& pool_;
  std::uint64_t known_;
  /// In rising order, starting with that of `known_`.
  std::vector<Epoch> epochs_;
};

} // namespace baregpu::hcq
