#pragma once

#include "mock/ptx/pattern.hpp"

#include <memory>
#include <span>

namespace baregpu::mock::ptx {

struct Block;

enum class Use : u8 { read, write, atomic };

/// An access to shared memory by one lane, or by those of a pattern.
struct SharedAccess {
  const Step* step = nullptr;
  const Pattern* pattern = nullptr;
  u32 address = 0;
  u8 size = 0;
  u8 warp = 0;
  u8 lane = 0; ///< Without a pattern.
  Use use = Use::read;
  /// False for a write that stored what was already there, as when many threads raise one flag, and for an exchange,
  /// which does not depend on what was there.
  bool changes = true;
};

/// Which bytes of its shared memory a block has written.
struct WrittenBytes {
  std::vector<u8> marks;
  u64 hash = 0;
};

/// What a block has done in shared memory since its last barrier.
struct SharedLog {
  /// Only the first `count` are in use. A load may not call out to grow a vector, or it has registers to save.
  std::vector<SharedAccess> storage;
  u32 count = 0;
  u32 capacity = 0;
  std::array<u64, warp_size> hashes{}; ///< Of each warp's accesses.
  /// Threads have used locks, fences or flags, which may order them in ways that the checker cannot follow.
  bool has_own_ordering = false;
  std::shared_ptr<const WrittenBytes> written;

  std::span<SharedAccess> accesses() { return {storage.data(), count}; }
  bool is_full() const { return count == capacity; }
  void add(const SharedAccess& access) {
    storage[count++] = access;
    const u64 shape = access.pattern != nullptr ? access.pattern->hash : access.lane;
    hashes[access.warp] = mix(hashes[access.warp], shape + (u64{access.step->rank} << 32) + access.address);
  }
};

/// Finds races between warps in shared memory, and reads of what a block never wrote there. Blocks and loops repeat
/// the same accesses between barriers, so a log that has been checked once is known by its hash and skipped.
class SharedChecker {
public:
  explicit SharedChecker(u32 size);

  void start(SharedLog& log) const;
  /// Checks and empties the block's log.
  void check(Block& block);
  /// For a full log. One that has grown too long is checked early, which may miss a race.
  void make_room(Block& block);

private:
  /// Accesses are named by their position in the log plus one.
  struct Cell {
    u32 round = 0;
    u32 write = 0;
    u32 atomic = 0;
    std::array<u32, 2> reads{}; ///< By different warps.
  };

  std::shared_ptr<const WrittenBytes> find_unwritten_reads(Block& block) const;
  void find_races(Block& block);

  std::shared_ptr<const WrittenBytes> nothing_written_;
  std::unordered_map<u64, std::shared_ptr<const WrittenBytes>> checked_; ///< What is written after each log.
  u64 kept_bytes_ = 0;
  std::vector<Cell> cells_;
  u32 round_ = 0;
};

} // namespace baregpu::mock::ptx
