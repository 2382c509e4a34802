#pragma once

#include "mock/ptx/decoder.hpp"

/// How steps reach memory.
namespace baregpu::mock::ptx {

struct Place {
  Space space = Space::generic;
  u64 address = 0;
  u32 size = 0; ///< A power of two, up to a page.
};

/// The place that a memory step names for a lane.
inline Place place_of(const Warp& warp, const Step& step, unsigned lane, u32 size) {
  return {step.space, join32(warp.at(step.in[1])[lane], warp.at(step.in[0])[lane]) + step.immediate, size};
}

/// The same place, in a space other than the generic one.
inline Place resolve(const Machine& machine, Place place) {
  if (place.space == Space::shared || place.space == Space::local) place.address = low32(place.address);
  if (place.space != Space::generic) return place;
  for (const Space space : {Space::shared, Space::local, Space::param}) {
    const u64 offset = place.address - machine.window(space);
    // A driver that never set a window must not hide null pointers.
    if (offset < window_size && machine.window(space) != 0) return {space, offset, place.size};
  }
  return {Space::global, place.address, place.size};
}

inline void count_traffic(Warp& warp, Space space, Use use, u32 bytes, u32 lanes) {
  Traffic& traffic = warp.machine->traffic;
  if (space == Space::shared) (use == Use::read ? traffic.shared_read : traffic.shared_written) += bytes;
  if (space == Space::local) traffic.local += bytes;
  if (space != Space::global) return;
  (use == Use::read ? traffic.global_read : traffic.global_written) += bytes;
  if (use != Use::read) warp.have_written |= lanes;
}

inline void log_shared(Warp& warp, const SharedAccess& access) {
  SharedLog& log = warp.block->log;
  if (log.is_full()) warp.machine->checker.make_room(*warp.block);
  log.add(access);
}

/// For the access to shared memory that was located last.
inline void note_unchanged(Warp& warp) {
  warp.block->log.accesses().back().changes = false;
  ++warp.block->log.hashes[warp.index];
}

/// A step that says that the kernel orders its threads by means other than barriers.
void note_own_ordering(Warp& warp, const Step& step);

/// For an access to a page that the cache does not have. Null if it faults.
const Extent* fetch_page(Warp& warp, const Step& step, unsigned lane, u64 address, Access access);

/// The host's bytes for a place. Faults if it is misaligned or not there.
std::byte* locate(Warp& warp, const Step& step, unsigned lane, Place place, Use use);

/// Makes the steps that load or store `regs`, which are consecutive elements of `type`.
void emit_transfer(Decoder& decoder, const Address& address, Type type, const std::vector<Reg>& regs, Use use);

/// The N of .vN, or 1.
unsigned take_vector(Decoder& decoder);

/// Takes the modifiers that only concern caches and ordering. True if they make a read one that may be polling.
/// It may emit a step.
bool take_memory_hints(Decoder& decoder);

} // namespace baregpu::mock::ptx
