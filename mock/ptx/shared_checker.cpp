#include "mock/ptx/shared_checker.hpp"

#include "mock/ptx/machine.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

constexpr u64 max_kept_bytes = 64_MiB;
constexpr std::size_t max_log_size = 1 << 18;

u32 lanes_of(const SharedAccess& access) {
  return access.pattern != nullptr ? access.pattern->lanes : 1U << access.lane;
}

u32 address_of(const SharedAccess& access, unsigned lane) {
  return access.address + (access.pattern != nullptr ? access.pattern->offsets.lanes[lane] : 0);
}

std::string_view verb(const SharedAccess& access) { return access.use == Use::read ? "reads" : "writes"; }

void report_race(Block& block, const SharedAccess& access, unsigned lane, const SharedAccess& earlier, u32 address) {
  const Warp& warp = block.warps[access.warp];
  if (warp.machine->has_reported(*access.step, "shared-memory-race")) return;
  unsigned earlier_lane = 0;
  for (const unsigned each : LanesOf{lanes_of(earlier)}) {
    if (address - address_of(earlier, each) < earlier.size) earlier_lane = each;
  }
  const auto [x, y, z] = thread_id(block.warps[earlier.warp], earlier_lane);
  report(warp, *access.step, lane, "shared-memory-race",
         fmt::format("{} shared address {:#x}, which thread ({}, {}, {}) {} at PTX line {}{} with no barrier between",
                     verb(access), address, x, y, z, verb(earlier), earlier.step->instruction->line,
                     source_of(*warp.machine, *earlier.step)));
}

} // namespace

SharedChecker::SharedChecker(u32 size)
    : nothing_written_(std::make_shared<WrittenBytes>(WrittenBytes{std::vector<u8>(size)})) {}

void SharedChecker::start(SharedLog& log) const { log.written = nothing_written_; }

std::shared_ptr<const WrittenBytes> SharedChecker::find_unwritten_reads(Block& block) const {
  SharedLog& log = block.log;
  std::shared_ptr<WrittenBytes> changed;
  const u8* marks = log.written->marks.data();
  for (const SharedAccess& access : log.accesses()) {
    for (const unsigned lane : LanesOf{lanes_of(access)}) {
      const u32 address = address_of(access, lane);
      const auto count = std::count(marks + address, marks + address + access.size, 0);
      if (count == 0) continue;
      // A structure's padding may come along with what was written.
      if (count == access.size && access.use != Use::write && access.changes) {
        report(block.warps[access.warp], *access.step, lane, "uninitialized-read",
               fmt::format("reads shared address {:#x}, which its block has never written", address));
      }
      if (access.use == Use::read) continue;
      if (!changed) marks = (changed = std::make_shared<WrittenBytes>(*log.written))->marks.data();
      for (u32 byte = address; byte < address + access.size; ++byte) {
        if (std::exchange(changed->marks[byte], 1) == 0) changed->hash += mix(mix(1, byte), byte);
      }
    }
  }
  return changed ? changed : log.written;
}

void SharedChecker::find_races(Block& block) {
  const std::span<const SharedAccess> accesses = block.log.accesses();
  const auto is_read = [](const SharedAccess& access) { return access.use == Use::read; };
  if (block.warps.size() == 1 || std::ranges::all_of(accesses, is_read)) return;
  const unsigned shift = std::countr_zero(std::ranges::min(accesses, {}, &SharedAccess::size).size);
  cells_.resize(std::max(cells_.size(), (nothing_written_->marks.size() >> shift) + 1));
  ++round_;
  for (u32 number = 1; number <= accesses.size(); ++number) {
    const SharedAccess& access = accesses[number - 1];
    const auto is_foreign = [&](u32 other) { return other != 0 && accesses[other - 1].warp != access.warp; };
    for (const unsigned lane : LanesOf{lanes_of(access)}) {
      const u32 first = address_of(access, lane) >> shift;
      for (u32 index = first; index < first + (access.size >> shift); ++index) {
        Cell& cell = cells_[index];
        if (cell.round != round_) cell = {round_};
        const auto forbid = [&](u32 other) {
          if (is_foreign(other)) report_race(block, access, lane, accesses[other - 1], index << shift);
        };
        if (access.use != Use::write || access.changes) forbid(cell.write);
        if (access.use != Use::atomic) forbid(cell.atomic);
        if (is_read(access)) {
          cell.reads[is_foreign(cell.reads[0]) ? 1 : 0] = number;
          continue;
        }
        std::ranges::for_each(cell.reads, forbid);
        (access.use == Use::write ? cell.write : cell.atomic) = number;
      }
    }
  }
}

void SharedChecker::make_room(Block& block) {
  SharedLog& log = block.log;
  if (log.capacity < max_log_size) {
    log.capacity = std::max(256U, 2 * log.capacity);
    log.storage.resize(log.capacity);
    return;
  }
  const bool has_own_ordering = log.has_own_ordering;
  check(block);
  log.has_own_ordering = has_own_ordering;
}

void SharedChecker::check(Block& block) {
  SharedLog& log = block.log;
  const bool has_own_ordering = std::exchange(log.has_own_ordering, false);
  if (log.count == 0) return;
  u64 hash = log.written->hash + u64{has_own_ordering};
  for (std::size_t warp = 0; warp < block.warps.size(); ++warp) hash = mix(hash, std::exchange(log.hashes[warp], 0));
  if (kept_bytes_ > max_kept_bytes) {
    checked_.clear();
    kept_bytes_ = 0;
  }
  std::shared_ptr<const WrittenBytes>& outcome = checked_[hash];
  if (!outcome) {
    if (!has_own_ordering) find_races(block);
    outcome = find_unwritten_reads(block);
    kept_bytes_ += 64 + (outcome == log.written ? 0 : outcome->marks.size());
  }
  if (log.written != outcome) log.written = outcome;
  log.count = 0;
}

} // namespace baregpu::mock::ptx
