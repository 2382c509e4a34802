#pragma once

#include "mock/amdgcn/lanes.hpp"

#include <map>

namespace baregpu::amdgcn {

/// Finds races between waves in LDS, and reads of LDS that the workgroup never wrote.
///
/// Accesses are only logged as they happen, and are judged at the next barrier. Workgroups and loop iterations nearly
/// always repeat a pattern, so a log whose hash has been judged before is skipped.
class SharedChecker {
public:
  enum Kind : u8 {
    read,
    write,
    atomic,
    exchange, ///< A swap or compare-and-swap: the waves may be taking a lock, so no race is reported around it.
  };

  struct Entry {
    Row addresses;
    u32 lanes;
    u32 changed; ///< The lanes of a write that stored something new. The others cannot race.
    u8 bytes;
    Kind kind;
    u16 first_thread;
    Origin origin;
  };

  SharedChecker(Workgroup& group, u32 size);

  void start_workgroup() { written_ = nothing_written_; }

  /// `addresses` must be inside LDS for `lanes`.
  [[gnu::always_inline]] void log(const Wave& wave, const Step& step, const Row& addresses, u32 lanes, u8 bytes,
                                  Kind kind, u32 changed = 0) {
    if (count_ == capacity) judge();
    Entry& entry = log_[count_++];
    BAREGPU_EACH_LANE
    for (unsigned lane = 0; lane < row_lanes; ++lane) {
      entry.addresses.lane[lane] = addresses.lane[lane];
      hash_.lane[lane] = ((hash_.lane[lane] ^ (hash_.lane[lane] >> 15)) * 0x2c1b3c6d) + addresses.lane[lane];
    }
    entry.lanes = lanes;
    entry.changed = changed;
    entry.bytes = bytes;
    entry.kind = kind;
    entry.first_thread = (wave.index * wave.size) + (step.half * row_lanes);
    entry.origin = *step.origin;
    shape_hash_ = (std::rotl(shape_hash_, 23) * 0x9e3779b97f4a7c15) +
                  (u64{lanes} << 32 | entry.first_thread << 16 | bytes << 8 | kind);
  }

  /// At a barrier, or the end of the workgroup.
  void judge();

private:
  static constexpr std::size_t capacity = 4096;

  /// Which bytes have been written.
  struct Written {
    std::vector<u8> bytes;
    u64 hash = 0;
  };

  void find_races(unsigned granule);
  std::shared_ptr<const Written> find_unwritten_reads();

  Workgroup& group_;
  u32 size_;
  std::unique_ptr<Entry[]> log_;
  std::size_t count_ = 0;
  Row hash_{};
  u64 shape_hash_ = 0;
  std::shared_ptr<const Written> nothing_written_;
  std::shared_ptr<const Written> written_;
  std::map<u64, std::shared_ptr<const Written>> judged_;
};

} // namespace baregpu::amdgcn
