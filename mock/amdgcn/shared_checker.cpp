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
std::optional<SharedChecker::Kind> conflict(const Cell& cell, SharedChecker::Kind kind, u32 wave, bool changes) {
  using enum SharedChecker::Kind;
  const auto others = [&](SharedChecker::Kind earlier) { return (cell.waves[earlier] & ~wave) != 0; };
  if (kind == write && !changes) return {};
  // Waves that all store the same value may each read it back.
  if (others(write) && (kind != read || (cell.waves[write] & wave) == 0)) return write;
  if (kind != read && others(read)) return read;
  if (kind != atomic && others(atomic)) return atomic;
  return {};
}

} // namespace

SharedChecker::SharedChecker(Workgroup& group, u32 size)
    : group_(group), size_(size), log_(std::make_unique_for_overwrite<Entry[]>(size == 0 ? 0 : capacity)),
      nothing_written_(std::make_shared<Written>(std::vector<u8>(size))) {}

void SharedChecker::judge() {
  if (count_ == 0) return;
  const u64 key = hash_of(object_bytes(hash_)) ^ shape_hash_ ^ written_->hash;
  if (const auto found = judged_.find(key); found != judged_.end()) {
    written_ = found->second;
  } else {
    u32 alignment = 4;
    bool synchronises = false;
    for (const Entry& entry : std::span(log_.get(), count_)) {
      alignment |= entry.bytes;
      for_each_lane(entry.lanes, [&](unsigned lane) { alignment |= entry.addresses.lane[lane]; });
      synchronises = synchronises || entry.kind == exchange;
    }
    if (!synchronises) find_races(std::countr_zero(alignment));
    written_ = find_unwritten_reads();
    if (judged_.size() == most_remembered) judged_.clear();
    judged_.emplace(key, written_);
  }
  count_ = 0;
  hash_ = {};
  shape_hash_ = 0;
}

void SharedChecker::find_races(unsigned granule) {
  static constexpr std::array<std::string_view, 3> nouns{"read", "write", "atomic update"};
  const unsigned wave_size = group_.dispatch().wave_size;
  std::vector<Cell> cells(size_ >> granule);
  for (std::size_t index = 0; index < count_; ++index) {
    const Entry& entry = log_[index];
    const u32 wave = 1U << (entry.first_thread / wave_size);
    bool reported = false;
    for_each_lane(entry.lanes, [&](unsigned lane) {
      const u32 address = entry.addresses.lane[lane];
      const bool changes = bit(entry.changed, lane);
      for (Cell& cell : std::span(cells).subspan(address >> granule, entry.bytes >> granule)) {
        if (const auto earlier = conflict(cell, entry.kind, wave, changes); earlier && !reported) {
          const Origin& other = log_[cell.last_entry[*earlier]].origin;
          group_.report("shared-memory-race", entry.origin, entry.first_thread + lane,
                        fmt::format("a {} of shared memory at offset {} has no barrier between it and another wave's "
                                    "{} ({} at {:#x})",
                                    nouns[entry.kind], address, nouns[*earlier], other.name, other.pc));
          reported = true;
        }
        if (entry.kind == write && !changes && cell.waves[write] == 0) continue;
        cell.waves[entry.kind] |= wave;
        cell.last_entry[entry.kind] = index;
      }
    });
  }
}

std::shared_ptr<const SharedChecker::Written> SharedChecker::find_unwritten_reads() {
  auto written = std::make_shared<Written>(*written_);
  for (const Entry& entry : std::span(log_.get(), count_)) {
    bool reported = false;
    for_each_lane(entry.lanes, [&](unsigned lane) {
      const auto bytes = std::span(written->bytes).subspan(entry.addresses.lane[lane], entry.bytes);
      // Compilers widen loads over padding, so one written byte is enough.
      if ((entry.kind == read || entry.kind == atomic) && !reported && std::ranges::find(bytes, 1) == bytes.end()) {
        group_.report("uninitialized-read", entry.origin, entry.first_thread + lane,
                      fmt::format("reads shared memory at offset {}, which the workgroup has not written",
                                  entry.addresses.lane[lane]));
        reported = true;
      }
      if (entry.kind != read) std::ranges::fill(bytes, 1);
    });
  }
  written->hash = hash_of(std::as_bytes(std::span(written->bytes)));
  return written;
}

} // namespace baregpu::amdgcn
