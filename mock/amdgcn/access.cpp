#include "mock/amdgcn/access.hpp"

#include "base/bits.hpp"
#include "mock/amdgcn/gather.hpp"
#include "mock/amdgcn/workgroup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>

namespace baregpu::amdgcn {
namespace {

struct Location {
  Space space; ///< Global, scratch or shared.
  u64 address;
};

Space aperture_of(const Wave& wave, u32 high) {
  if (high == wave.sgprs[sgpr::apertures + 1]) return Space::shared;
  return high == wave.sgprs[sgpr::apertures + 5] ? Space::scratch : Space::global;
}

Location locate(const Wave& wave, const Step& step, unsigned lane) {
  const auto space = static_cast<Space>(step.option);
  const u32* parts = wave.at(step.in[0]) + lane;
  const u64 sum = wave.pair(step.in[3]) + step.immediate + parts[0];
  if (space == Space::global_offset) return {Space::global, sum};
  if (space == Space::scratch || space == Space::shared) return {space, low32(sum)};
  // The aperture is chosen before the offset is added.
  const Space target = space == Space::flat ? aperture_of(wave, parts[row_lanes]) : Space::global;
  return {target, target == Space::global ? sum + (u64{parts[row_lanes]} << 32) : low32(sum)};
}

/// Scratch memory interleaves the dwords of a wave's lanes.
u64 scratch_address(const Wave& wave, const Step& step, u64 offset, unsigned lane, Access access) {
  const u64 position = ((offset / 4) * 4 * wave.size) + (4 * ((step.half * row_lanes) + lane)) + (offset % 4);
  const u32 size = wave.group->launch().has_scratch ? wave.group->dispatch().scratch_wave_bytes : 0;
  if (position >= size) {
    throw Stop{FaultKind::memory_violation,
               fmt::format("past the {} bytes of scratch memory that a thread was given,", size / wave.size), lane,
               offset, access};
  }
  return wave.scratch + position;
}

/// Hardware reads zeros outside a workgroup's LDS, and drops writes.
bool is_inside_shared(Wave& wave, const Step& step, u64 address, unsigned bytes, unsigned lane) {
  const u64 size = wave.group->shared().size();
  if (fits_within(address, bytes, size)) return true;
  wave.group->report("out-of-bounds", *step.origin, (wave.index * wave.size) + (step.half * row_lanes) + lane,
                     fmt::format("an access at offset {} is outside the {} bytes of shared memory", address, size));
  return false;
}

[[gnu::noinline]] void note_access(Wave& wave, const Step& step, u64 address, Access access, unsigned lane) {
  const unsigned thread = (wave.index * wave.size) + (step.half * row_lanes) + lane;
  wave.group->memory().note_access(address, access, wave.group->site_of(*step.origin, thread));
}

[[gnu::always_inline]] inline const Extent& find_global(Wave& wave, const Step& step, u64 address, Access access,
                                                        unsigned lane) {
  const Extent& extent = wave.group->memory().find(address, access, step.hint, lane);
  if (wave.group->memory().has_asked()) [[unlikely]]
    note_access(wave, step, address, access, lane);
  return extent;
}

/// Reports an access outside any buffer or to bytes never written, and marks the bytes that it writes.
void check_global(Wave& wave, const Step& step, u64 address, unsigned bytes, unsigned lane, bool reads, bool writes) {
  Workgroup& group = *wave.group;
  const Access access = writes ? Access::write : Access::read;
  const auto complain = [&](u64 where) {
    if (!group.is_first_time("global memory", *step.origin)) return;
    const auto [rule, what] = group.memory().explain(where, access);
    group.report(rule, *step.origin, (wave.index * wave.size) + (step.half * row_lanes) + lane, what);
  };
  for (u64 done = 0; done < bytes;) {
    const Extent& extent = find_global(wave, step, address + done, access, lane);
    const u64 offset = address + done - extent.address;
    const u64 count = std::min(bytes - done, extent.size - offset);
    // Compilers widen loads, so a load only has to start inside a buffer and hold one written byte.
    if (extent.is_flawed && (writes || done == 0)) complain(address + done);
    if (extent.written != nullptr) {
      const std::span marks(extent.written + offset, count);
      if (reads && done == 0 && std::ranges::count(marks, 0) == std::ssize(marks)) complain(address);
      if (writes) std::ranges::fill(marks, 1);
    }
    done += count;
  }
}

/// Fills in a pattern from the lanes' parts of their addresses.
[[gnu::always_inline]] inline void study(SharedPattern& pattern, const Wave& wave, const Step& step, const u32* parts,
                                         u32 active) {
  // Parts may be negative, where the instruction's offset makes up for it.
  i32 lowest = INT32_MAX;
  for (unsigned lane = 0; lane < row_lanes; ++lane) {
    const u32 enabled = -static_cast<u32>((active & lane_bits.lane[lane]) != 0);
    lowest = std::min(lowest, static_cast<i32>((parts[lane] & enabled) | (~enabled >> 1)));
  }
  u32 span = 0;
  std::array<u32, 2> hashes{};
  BAREGPU_EACH_LANE
  for (unsigned lane = 0; lane < row_lanes; ++lane) {
    const u32 part = (parts[lane] - lowest) & -static_cast<u32>((active & lane_bits.lane[lane]) != 0);
    const u32 mixed = (part + (lane << 20)) * 0x9e3779b1;
    pattern.parts.lane[lane] = part;
    span = std::max(span, part);
    hashes[0] += (mixed ^ (mixed >> 15)) * 0x85ebca6b;
    hashes[1] ^= (mixed ^ (mixed >> 13)) * 0xc2b2ae35;
  }
  pattern.lanes = active;
  pattern.lowest = lowest;
  pattern.span = span;
  pattern.first_thread = (wave.index * wave.size) + (step.half * row_lanes);
  pattern.hash =
      (join32(hashes[0], hashes[1]) * 0xbf58476d1ce4e5b9) + (join32(pattern.first_thread, active) * 0x94d049bb133111eb);
  pattern.logged_in = 0;
  pattern.shape = gather::shape_of(pattern.parts);
}

/// Gathers the LDS accesses of a step that goes lane by lane.
struct SharedLanes {
  Row addresses{};
  u32 lanes = 0;
  u32 changed = 0;

  void add(unsigned lane, u64 address, bool changes) {
    addresses.lane[lane] = address;
    lanes |= 1U << lane;
    changed |= u32{changes} << lane;
  }

  void log(Wave& wave, const Step& step, unsigned bytes, SharedChecker::Kind kind) const {
    if (lanes == 0) return;
    SharedPattern pattern;
    study(pattern, wave, step, addresses.lane.data(), lanes);
    wave.group->shared_checker().log(pattern, step, pattern.lowest, bytes, kind, changed);
    Counters& counters = wave.group->counters;
    (kind == SharedChecker::read ? counters.shared_read_bytes : counters.shared_written_bytes) +=
        bytes * std::popcount(lanes);
  }
};

/// Any load or store, one lane at a time.
[[gnu::noinline]] void transfer_lanes(Wave& wave, const Step& step, unsigned bytes, Access access) {
  Workgroup& group = *wave.group;
  const bool writes = access == Access::write;
  const unsigned words = ceil_div(bytes, 4);
  SharedLanes shared;
  for (u32 active = wave.sgprs[step.exec]; active != 0; active &= active - 1) {
    const unsigned lane = std::countr_zero(active);
    std::array<u32, 4> value{};
    auto* data = reinterpret_cast<std::byte*>(value.data());
    for (unsigned word = 0; writes && word < words; ++word) value[word] = wave.at(step.in[1].row(word))[lane];
    const auto [space, address] = locate(wave, step, lane);
    if (space == Space::global) {
      check_global(wave, step, address, bytes, lane, !writes, writes);
      group.memory().transfer(address, data, bytes, access, step.hint, lane);
      (writes ? group.counters.global_written_bytes : group.counters.global_read_bytes) += bytes;
    } else if (space == Space::scratch) {
      for (unsigned done = 0, count = 0; done < bytes; done += count) {
        count = std::min<unsigned>(bytes - done, 4 - ((address + done) % 4));
        group.memory().transfer(scratch_address(wave, step, address + done, lane, access), data + done, count, access,
                                step.hint, lane);
      }
      group.counters.scratch_bytes += bytes;
    } else if (is_inside_shared(wave, step, address, bytes, lane)) {
      std::byte* place = &group.shared()[address];
      shared.add(lane, address, writes && std::memcmp(place, data, bytes) != 0);
      std::memcpy(writes ? place : data, writes ? data : place, bytes);
    }
    for (unsigned word = 0; !writes && word < words; ++word) wave.at(step.out.row(word))[lane] = value[word];
  }
  shared.log(wave, step, bytes, writes ? SharedChecker::write : SharedChecker::read);
}

/// What offsets count from: in memory, and among the marks of written bytes.
struct Placed {
  std::byte* host = nullptr;
  u8* written = nullptr;
};

/// Nothing unless all lanes lie in one extent of global memory, which has no flaw.
[[gnu::always_inline]] inline Placed place_global(Wave& wave, const Step& step, u32 active, unsigned bytes,
                                                  Access access, Row& offsets) {
  const auto space = static_cast<Space>(step.option);
  const unsigned first = std::countr_zero(active);
  const u32* parts = wave.at(step.in[0]);
  u64 base = wave.pair(step.in[3]) + step.immediate;
  if (space != Space::global_offset) {
    const u32 high = parts[row_lanes + first];
    if (space == Space::flat && aperture_of(wave, high) != Space::global) return {};
    if (!gather::place(parts + row_lanes, -high, 0, active, offsets)) return {};
    base += u64{high} << 32;
  }
  const u64 address = base + parts[first];
  const Extent& extent = find_global(wave, step, address, access, first);
  const u64 before = address - extent.address;
  if (extent.size - before < bytes || extent.is_flawed) return {};
  // How far below and above the first lane's part the others' may be.
  const u32 below = std::min<u64>(before, parts[first]);
  const u32 above = std::min<u64>(extent.size - before - bytes, ~parts[first]);
  if (!gather::place(parts, below - parts[first], below + above, active, offsets)) return {};
  return {extent.host + (before - below), extent.written == nullptr ? nullptr : extent.written + (before - below)};
}

template <unsigned Bytes>
[[gnu::always_inline]] inline void load_lanes(Wave& wave, const Step& step, u32 active, const std::byte* host,
                                              const Row& offsets, SharedPattern::Shape shape) {
  gather::load<Bytes>(host, offsets, shape, active == all_lanes ? wave.at(step.out) : wave.staging[0].lane.data());
  if (active != all_lanes) commit_lanes(wave, wave.at(step.out), active, (Bytes + 3) / 4);
}

template <Access Direction, unsigned Bytes> void transfer_global(Wave& wave, const Step& step) {
  const u32 active = wave.sgprs[step.exec];
  if (active == 0) return;
  Row offsets;
  const auto [host, written] = place_global(wave, step, active, Bytes, Direction, offsets);
  if (host == nullptr) return transfer_lanes(wave, step, Bytes, Direction);
  Counters& counters = wave.group->counters;
  if constexpr (Direction == Access::read) {
    if (written != nullptr && !gather::all_marked(written, offsets, active))
      return transfer_lanes(wave, step, Bytes, Direction);
    counters.global_read_bytes += Bytes * std::popcount(active);
    load_lanes<Bytes>(wave, step, active, host, offsets,
                      Bytes < 4 ? SharedPattern::scattered : gather::shape_of(offsets));
  } else {
    counters.global_written_bytes += Bytes * std::popcount(active);
    gather::store<Bytes, false>(host, offsets, wave.at(step.in[1]), active);
    if (written != nullptr) gather::mark<Bytes>(written, offsets, active);
  }
}

void study_row(Wave& wave, const Step& step) {
  SharedPattern& pattern = wave.patterns[std::bit_cast<PatternUse>(step.hint).index][step.half];
  study(pattern, wave, step, wave.at(step.in[0]), wave.sgprs[step.exec]);
}

template <Access Direction, unsigned Bytes> void transfer_shared(Wave& wave, const Step& step) {
  const u32 active = wave.sgprs[step.exec];
  const auto use = std::bit_cast<PatternUse>(step.hint);
  SharedPattern& pattern = wave.patterns[use.index][step.half];
  if (use.is_stale != 0 || pattern.lanes != active) widest<study_row>()(wave, step);
  Workgroup& group = *wave.group;
  const u32 offset = pattern.lowest + step.immediate;
  if (active == 0 || u64{offset} + pattern.span + Bytes > group.shared().size())
    return transfer_lanes(wave, step, Bytes, Direction);
  std::byte* host = group.shared().data() + offset;
  if constexpr (Direction == Access::read) {
    group.counters.shared_read_bytes += Bytes * std::popcount(active);
    group.shared_checker().log(pattern, step, offset, Bytes, SharedChecker::read);
    load_lanes<Bytes>(wave, step, active, host, pattern.parts, pattern.shape);
  } else {
    group.counters.shared_written_bytes += Bytes * std::popcount(active);
    const u32 changed = gather::store<Bytes, true>(host, pattern.parts, wave.at(step.in[1]), active);
    group.shared_checker().log(pattern, step, offset, Bytes, SharedChecker::write, changed);
  }
}

/// Lanes nearly always use the same offset in scratch memory, where their dwords then form a row.
template <Access Direction, unsigned Bytes> void transfer_scratch(Wave& wave, const Step& step) {
  const u32 active = wave.sgprs[step.exec];
  if (active == 0) return;
  const unsigned first = std::countr_zero(active);
  const u32* parts = wave.at(step.in[0]);
  const u64 offset = locate(wave, step, first).address;
  Row differences;
  if (Bytes < 4 || active != all_lanes || offset % 4 != 0 ||
      !gather::place(parts, -parts[first], 0, active, differences))
    return transfer_lanes(wave, step, Bytes, Direction);
  for (unsigned word = 0; word < Bytes / 4; ++word) {
    u32* row = wave.at((Direction == Access::write ? step.in[1] : step.out).row(word));
    const u64 address = scratch_address(wave, step, offset + (4 * word), 0, Direction);
    wave.group->memory().transfer(address, row, sizeof(Row), Direction, step.hint, 0);
  }
  wave.group->counters.scratch_bytes += Bytes * row_lanes;
}

template <Access Direction, unsigned Bytes> Handler sized_step(Space space) {
  if (space == Space::scratch) return transfer_scratch<Direction, Bytes>;
  return space == Space::shared ? widest<transfer_shared<Direction, Bytes>>()
                                : widest<transfer_global<Direction, Bytes>>();
}

template <Access Direction> Handler step_for(Space space, unsigned bytes) {
  switch (bytes) {
  case 1: return sized_step<Direction, 1>(space);
  case 2: return sized_step<Direction, 2>(space);
  case 4: return sized_step<Direction, 4>(space);
  case 8: return sized_step<Direction, 8>(space);
  case 12: return sized_step<Direction, 12>(space);
  default: return sized_step<Direction, 16>(space);
  }
}

/// The host may be watching the same memory, as it does a signal.
template <typename T> u64 update(std::byte* place, const Atomic& atomic, u64 data, u64 second) {
  const std::atomic_ref<T> value(*reinterpret_cast<T*>(place));
  T old = value.load();
  while (!value.compare_exchange_weak(old, static_cast<T>(atomic.update(old, data, second)))) {
  }
  return old;
}

std::byte* place_atomic(Wave& wave, const Step& step, Location location, unsigned bytes, unsigned lane, bool reads) {
  auto [space, address] = location;
  if (space == Space::shared) {
    address = align_down(address, bytes);
    return is_inside_shared(wave, step, address, bytes, lane) ? &wave.group->shared()[address] : nullptr;
  }
  if (address % bytes != 0)
    throw Stop{FaultKind::memory_violation, "a misaligned atomic operation", lane, address, Access::write};
  if (space == Space::scratch) {
    if (bytes == 8)
      throw Stop{FaultKind::memory_violation, "a 64-bit atomic operation on scratch memory", lane, address,
                 Access::write};
    address = scratch_address(wave, step, address, lane, Access::write);
  }
  if (space == Space::global) check_global(wave, step, address, bytes, lane, reads, true);
  const Extent& extent = wave.group->memory().find(address, Access::write, step.hint, lane);
  wave.group->counters.global_written_bytes += bytes;
  return extent.host + (address - extent.address);
}

} // namespace

Handler load_step(Space space, unsigned bytes) { return step_for<Access::read>(space, bytes); }
Handler store_step(Space space, unsigned bytes) { return step_for<Access::write>(space, bytes); }

void atomic_step(Wave& wave, const Step& step) {
  const auto& atomic = *static_cast<const Atomic*>(step.table);
  const bool wide = atomic.bytes == 8;
  SharedLanes shared;
  for (u32 active = wave.sgprs[step.exec]; active != 0; active &= active - 1) {
    const unsigned lane = std::countr_zero(active);
    const auto value = [&](Slot slot) { return join32(wide ? wave.at(slot.row(1))[lane] : 0, wave.at(slot)[lane]); };
    const Location location = locate(wave, step, lane);
    u64 old = 0;
    if (std::byte* place = place_atomic(wave, step, location, atomic.bytes, lane, !atomic.exchanges)) {
      old = (wide ? update<u64> : update<u32>)(place, atomic, value(step.in[1]), value(step.in[2]));
      if (location.space == Space::shared) shared.add(lane, align_down(location.address, atomic.bytes), true);
    }
    wave.at(step.out)[lane] = low32(old);
    if (wide) wave.at(step.out.row(1))[lane] = high32(old);
  }
  shared.log(wave, step, atomic.bytes, atomic.exchanges ? SharedChecker::exchange : SharedChecker::atomic);
}

void scalar_load_step(Wave& wave, const Step& step) {
  const u64 address =
      align_down(wave.pair(step.in[3]) + *wave.at(step.in[0]) + step.immediate, std::min<u8>(step.option, 4));
  check_global(wave, step, address, step.option, 0, true, false);
  *wave.at(step.out) = 0;
  wave.group->memory().transfer(address, wave.at(step.out), step.option, Access::read, step.hint, 0);
  wave.group->counters.global_read_bytes += step.option;
}

} // namespace baregpu::amdgcn
