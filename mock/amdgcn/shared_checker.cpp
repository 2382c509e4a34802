#include "mock/amdgcn/shared_checker.hpp"

#include "base/bytes.hpp"
#include "mock/amdgcn/workgroup.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baregpu::amdgcn {
namespace {

/// Bounds the memory that kernels with ever new patterns take.
constexpr std::size_t most_remembered = 256;

u64 hash_of(ByteView bytes) { return std::hash<std::string_view>{}(as_text(bytes)); }

template <typename Action> void for_each_lane(u32 lanes, Action action) {
  for (; lanes != 0; lanes &= lanes - 1) action(std::countr_zero(lanes));
}

/// The waves that have touched some bytes since the last barrier, by the kind of access.
struct Cell {
  std::array<u32, 3> waves{};
  std::array<u16, 3> last_entry{};
};

/// The kind of earlier access that this one races with.
std::optional<SharedChecker::Kind> conflict(const Cell& cell, SharedChecker::Kind kind, u32 wave) {
  using enum SharedChecker::Kind;
  const auto others = [&](SharedChecker::Kind earlier) { return (cell.waves[earlier] & ~wave) != 0; };

  // Waves that all store the same value may each read it back.
  if (others(write) && (kind != read || (cell.waves[write] & wave) == 0)) return write;
  if (kind != read && others(read)) return read;
  if (kind != atomic && others(atomic)) return atomic;
  return {};
}

} // namespace

SharedChecker::SharedChecker(Workgroup& group, u32 size, Verdicts& clean)
    : group_(group), size_(size),
      nothing_written_(std::make_shared<Written>(std::vector<u8>(size), u64{size} * group.dispatch().wave_size)),
      clean_(clean) {}

void SharedChecker::make_room() {
  if (log_.size() == capacity)
    judge();
  else
    log_.resize(std::max<std::size_t>(2 * log_.size(), 256));
}

void SharedChecker::keep(SharedPattern& pattern) {
  pattern.logged_in = generation_;
  pattern.log_index = patterns_.size();
  patterns_.push_back(pattern);
}

void SharedChecker::judge() {
  if (count_ == 0) return;
  const u64 key = hash_ ^ written_->hash;
  if (const auto found = clean_.find(key); found != clean_.end())
    written_ = found->second;
  else if (const auto known = suspects_.find(key); known != suspects_.end())
    written_ = known->second;
  else
    analyse(key);
  patterns_.clear();
  count_ = hash_ = 0;
  ++generation_;
}

void SharedChecker::analyse(u64 key) {
  u32 alignment = 16;
  bool synchronises = false;
  for (const SharedPattern& pattern : patterns_)
    for_each_lane(pattern.lanes, [&](unsigned lane) { alignment |= pattern.parts.lane[lane]; });
  for (const Entry& entry : std::span(log_.data(), count_)) {
    alignment |= entry.bytes | entry.offset;
    synchronises = synchronises || entry.kind == exchange;
  }
  suspect_ = false;
  if (!synchronises) find_races(std::countr_zero(alignment));
  written_ = find_unwritten_reads();
  Verdicts& verdicts = suspect_ ? suspects_ : clean_;
  if (verdicts.size() == most_remembered) verdicts.clear();
  verdicts.emplace(key, written_);
}

void SharedChecker::find_races(unsigned granule) {
  static constexpr std::array<std::string_view, 3> nouns{"read", "write", "atomic update"};
  const auto entries = std::span(log_.data(), count_);
  if (std::ranges::all_of(entries, [](const Entry& entry) { return entry.kind == read; })) return;
  std::vector<Cell> cells(size_ >> granule);
  for (const Entry& entry : entries) {
    const SharedPattern& pattern = patterns_[entry.pattern];
    const u32 wave = 1U << (pattern.first_thread / group_.dispatch().wave_size);
    bool reported = false;
    for_each_lane(pattern.lanes, [&](unsigned lane) {
      const u32 address = pattern.parts.lane[lane] + entry.offset;
      const bool silent = entry.kind == write && !bit(entry.changed, lane);
      for (Cell& cell : std::span(cells).subspan(address >> granule, entry.bytes >> granule)) {
        const auto earlier = conflict(cell, entry.kind, wave);
        suspect_ = suspect_ || earlier || (silent && cell.waves[write] == 0);
        if (earlier && !silent && !reported) {
          const Origin& other = log_[cell.last_entry[*earlier]].origin;
          group_.report(
              "shared-memory-race", entry.origin, pattern.first_thread + lane,
              fmt::format(
                  "no barrier orders this {} of shared memory at offset {} with another wave's {} ({} at entry{:+#x})",
                  nouns[entry.kind], address, nouns[*earlier], other.name,
                  static_cast<i64>(other.pc - group_.dispatch().program)));
          reported = true;
        }
        if (silent && cell.waves[write] == 0) continue;
        cell.waves[entry.kind] |= wave;
        cell.last_entry[entry.kind] = &entry - entries.data();
      }
    });
  }
}

std::shared_ptr<const SharedChecker::Written> SharedChecker::find_unwritten_reads() {
  auto written = std::make_shared<Written>(*written_);
  for (const Entry& entry : std::span(log_.data(), count_)) {
    const SharedPattern& pattern = patterns_[entry.pattern];
    bool reported = false;
    for_each_lane(pattern.lanes, [&](unsigned lane) {
      const u32 address = pattern.parts.lane[lane] + entry.offset;
      const auto bytes = std::span(written->bytes).subspan(address, entry.bytes);
      // Compilers widen loads over padding, so one written byte is enough.
      if ((entry.kind == read || entry.kind == atomic) && !reported && std::ranges::find(bytes, 1) == bytes.end()) {
        group_.report("uninitialized-read", entry.origin, pattern.first_thread + lane,
                      fmt::format("reads shared memory at offset {}, which the workgroup has not written", address));
        reported = suspect_ = true;
      }
      if (entry.kind != read) std::ranges::fill(bytes, 1);
    });
  }
  written->hash = hash_of(std::as_bytes(std::span(written->bytes))) ^ nothing_written_->hash;
  return written;
}

} // namespace baregpu::amdgcn
