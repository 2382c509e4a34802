#pragma once

#include "mock/amdgcn/wave.hpp"

#include <bit>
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

  /// Which bytes have been written.
  struct Written {
    std::vector<u8> bytes;
    u64 hash = 0;
  };
  /// What has been written after a log, by the hash of the log and of what had been written before.
  using Verdicts = std::map<u64, std::shared_ptr<const Written>>;

  /// `clean` outlasts the dispatch, and takes the logs that hold nothing to report.
  SharedChecker(Workgroup& group, u32 size, Verdicts& clean);

  void start_workgroup() { written_ = nothing_written_; }

  /// The lanes' addresses are those of `pattern` plus `offset`, and must be inside LDS. `changed` holds the lanes of a
  /// write that stored something new: the others cannot race.
  [[gnu::always_inline]] void log(SharedPattern& pattern, const Step& step, u32 offset, u8 bytes, Kind kind,
                                  u32 changed = 0) {
    if (count_ == log_.size()) make_room();
    if (pattern.logged_in != generation_) keep(pattern);
    // Field by field: a temporary would be read back in wider pieces than it was written in, which stalls.
    Entry& entry = log_[count_++];
    entry.origin = *step.origin;
    entry.offset = offset;
    entry.changed = changed;
    entry.pattern = pattern.log_index;
    entry.bytes = bytes;
    entry.kind = kind;
    hash_ = (std::rotl(hash_, 23) * 0x9e3779b97f4a7c15) + (pattern.hash ^ (u64{offset} << 32 | bytes << 8 | kind));
  }

  /// At a barrier, or the end of the workgroup.
  void judge();

private:
  static constexpr std::size_t capacity = 1 << 14;

  struct Entry {
    Origin origin;
    u32 offset;
    u32 changed;
    u16 pattern;
    u8 bytes;
    Kind kind;
  };

  void make_room();
  void keep(SharedPattern& pattern);
  void find_races(unsigned granule);
  std::shared_ptr<const Written> find_unwritten_reads();
  void analyse(u64 key);

  Workgroup& group_;
  u32 size_;
  std::vector<Entry> log_; ///< Only the first `count_` are in use.
  std::vector<SharedPattern> patterns_;
  std::size_t count_ = 0;
  u64 generation_ = 1;
  u64 hash_ = 0;
  bool suspect_ = false; ///< The verdict on this log may not hold for another dispatch.
  std::shared_ptr<const Written> nothing_written_;
  std::shared_ptr<const Written> written_;
  Verdicts& clean_;
  Verdicts suspects_;
};

} // namespace baregpu::amdgcn
