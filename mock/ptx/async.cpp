// Asynchronous copies, and the mbarrier objects that can track them.
#include "mock/ptx/memory.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

/// Past this many pending copies in a warp, they land without a wait, as they would on a card.
constexpr std::size_t max_pending_copies = 8192;

/// Lands the copies of `lanes`, but for those of each thread's `kept` latest groups; -1 also lands uncommitted ones.
void land_copies(Warp& warp, u32 lanes, s64 kept) {
  std::erase_if(warp.copies, [&](const PendingCopy& copy) {
    if ((lanes >> copy.lane & 1) == 0 || warp.copy_groups[copy.lane] - copy.group <= kept) return false;
    const u32 size = copy.step->count;
    std::memcpy(locate(warp, *copy.step, copy.lane, {Space::shared, copy.address, size}, Use::write), copy.bytes.data(),
                size);
    return true;
  });
}

/// The source is the step's address, the destination in[2] plus `target`, and in[3] the bytes that are not zeros.
void run_copy(Warp& warp, const Step& step) {
  if (warp.copies.size() > max_pending_copies) land_copies(warp, all_lanes, -1);
  for (const unsigned lane : LanesOf{warp.active}) {
    PendingCopy copy{&step, lane, warp.copy_groups[lane], warp.at(step.in[2])[lane] + step.target};
    const u32 wanted = warp.at(step.in[3])[lane];
    if (wanted > step.count) stop(warp, step, lane, FaultCause::out_of_range, "the source is larger than the copy");
    if (wanted != 0) {
      // Only `wanted` bytes need to be there, so a partial copy is read bytewise.
      Place place = place_of(warp, step, lane, wanted == step.count ? wanted : 1);
      for (u32 done = 0; done < wanted; done += place.size, place.address += place.size) {
        std::memcpy(&copy.bytes[done], locate(warp, step, lane, place, Use::read), place.size);
      }
    }
    warp.copies.push_back(copy);
  }
}

void decode_copy(Decoder& decoder) {
  const bool has_policy = decoder.take("L2::cache_hint");
  take_memory_hints(decoder);
  if (decoder.take_space() != Space::shared || decoder.take_space() != Space::global) decoder.unsupported();
  const Address to = decoder.address(decoder.operand(0), Space::shared);
  const Address from = decoder.address(decoder.operand(1), Space::global);
  const u64 size = decoder.literal(2);
  if (size != 4 && size != 8 && size != 16) decoder.malformed("the size must be 4, 8 or 16");
  Reg wanted = decoder.constant(size);
  if (decoder.operand_count() > (has_policy ? 4 : 3)) {
    if (decoder.register_type(decoder.operand(3)) == type::pred) {
      const auto unless_ignored = [](u32 bytes, bool is_ignored) { return is_ignored ? 0 : bytes; };
      wanted = decoder.compute(lanes(unless_ignored), type::b32, {wanted, decoder.source(3, type::pred)});
    } else {
      wanted = decoder.source(3, type::b32);
    }
  }
  Step& step = decoder.emit_access(run_copy, from);
  step.in[2] = to.low;
  step.in[3] = wanted;
  step.target = low32(to.offset);
  step.count = size;
}

/// The 64 bits of an mbarrier are opaque to kernels. Bit 63 is the phase's parity, in the object and in its tokens.
struct Mbarrier {
  u64 expected : 20;
  u64 pending : 20;
  s64 bytes : 23;
  u64 parity : 1;
};

enum MbarrierOperation : u8 { init, inval, expect_tx, complete_tx, arrive, arrive_drop, test_wait, try_wait };

Mbarrier& find_mbarrier(Warp& warp, const Step& step, unsigned lane, const Place& place) {
  note_own_ordering(warp, step);
  return *reinterpret_cast<Mbarrier*>(
      locate(warp, step, lane, place, step.mode.variant == init ? Use::write : Use::atomic));
}

void advance_if_complete(Mbarrier& barrier) {
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  barrier.pending = barrier.expected;
  barrier.parity ^= 1;
}

/// in[2] is a count of arrivals, and in[3] one of bytes.
void run_mbarrier(Warp& warp, const Step& step) {
  for (const unsigned lane : LanesOf{warp.active}) {
    const Place place = place_of(warp, step, lane, sizeof(Mbarrier));
    Mbarrier& barrier = find_mbarrier(warp, step, lane, place);
    const u32 count = warp.at(step.in[2])[lane];
    const s64 bytes = warp.at(step.in[3])[lane];
    if (step.mode.variant == init) {
      barrier = {count, count, 0, 0};
      continue;
    }
    const u64 token = std::bit_cast<u64>(barrier);
    if (count > barrier.pending) stop(warp, step, lane, FaultCause::trap, "more arrive than the mbarrier expects");
    if (step.mode.variant == arrive_drop) barrier.expected -= count;
    barrier.pending -= count;
    barrier.bytes += step.mode.variant == complete_tx ? -bytes : bytes;
    advance_if_complete(barrier);
    warp.write64(step.out, lane, token);
  }
}

/// in[2] holds the parity of the phase that is waited for, at the bit that `target` gives.
void run_mbarrier_test(Warp& warp, const Step& step) {
  u32 done = 0;
  for (const unsigned lane : LanesOf{warp.active}) {
    const Mbarrier& barrier = find_mbarrier(warp, step, lane, place_of(warp, step, lane, sizeof(Mbarrier)));
    done |= u32{barrier.parity != (warp.at(step.in[2])[lane] >> step.target & 1)} << lane;
  }
  warp.write_predicate(step.out, done);
  if (done != warp.active) warp.polls += 4;
}

void decode_mbarrier(Decoder& decoder) {
  const u8 operation = decoder.require_one(
      {"init", "inval", "expect_tx", "complete_tx", "arrive", "arrive_drop", "test_wait", "try_wait"});
  take_memory_hints(decoder);
  decoder.take("noComplete");
  decoder.require_one({"b64"});
  const std::size_t first = operation >= arrive ? 1 : 0;
  const Address address = decoder.address(decoder.operand(first), decoder.take_space());
  if (operation == inval) return;
  if (operation >= test_wait) {
    const bool has_parity = decoder.take("parity");
    const Reg phase = has_parity ? decoder.source(2, type::b32) : decoder.source(2, type::b64) + row;
    Step& step = decoder.emit_access(run_mbarrier_test, address);
    step.out = decoder.destination(0, type::pred);
    step.in[2] = phase;
    step.mode.variant = operation;
    step.target = has_parity ? 0 : 31;
    return;
  }
  const bool counts_bytes = operation == expect_tx || operation == complete_tx || decoder.take("expect_tx");
  const Reg one = decoder.constant(1);
  const Reg given = decoder.operand_count() > first + 1 ? decoder.source(first + 1, type::b32) : one;
  Step& step = decoder.emit_access(run_mbarrier, address);
  step.out = operation >= arrive ? decoder.destination(0, type::b64) : decoder.temporary(type::b64);
  step.in[2] = !counts_bytes ? given : operation >= arrive ? one : fixed::zero;
  step.in[3] = counts_bytes ? given : fixed::zero;
  step.mode.variant = operation;
}

void decode_copy_arrival(Decoder& decoder) {
  decoder.require_one({"arrive"});
  decoder.require_one({"b64"});
  const Address address = decoder.address(decoder.operand(0), decoder.take_space());
  decoder.emit([](Warp& warp, const Step&) { land_copies(warp, warp.active, -1); });
  // Without .noinc, the arrival only undoes the increment that comes with it.
  if (!decoder.take("noinc")) return;
  Step& step = decoder.emit_access(run_mbarrier, address);
  step.out = decoder.temporary(type::b64);
  step.in[2] = decoder.constant(1);
  step.mode.variant = arrive;
}

/// The destination is the step's address, the source data[0] and data[1] in the other space, and in[2] the size.
void run_bulk_copy(Warp& warp, const Step& step) {
  for (const unsigned lane : LanesOf{warp.active}) {
    Place to = place_of(warp, step, lane, 16);
    Place from{static_cast<Space>(step.target), warp.read64(step.data[0], lane), 16};
    const u32 size = warp.at(step.in[2])[lane];
    if (size % 16 != 0) stop(warp, step, lane, FaultCause::misaligned, "the size is not a multiple of 16");
    for (u32 done = 0; done < size; done += 16, to.address += 16, from.address += 16) {
      const std::byte* source = locate(warp, step, lane, from, Use::read);
      std::memmove(locate(warp, step, lane, to, Use::write), source, 16);
    }
  }
}

/// These complete at once, so their groups need no waiting for.
void decode_bulk(Decoder& decoder) {
  if (decoder.take("tensor")) decoder.unsupported();
  if (decoder.take_one({"commit_group", "wait_group", "prefetch"})) {
    while (decoder.take_one({"read", "L2", "global", "L2::cache_hint"})) {
    }
    return;
  }
  const bool signals = decoder.require_one({"bulk_group", "mbarrier::complete_tx::bytes"}) == 1;
  decoder.take("L2::cache_hint");
  const Address to = decoder.address(decoder.operand(0), decoder.take_space());
  const Address from = decoder.address(decoder.operand(1), decoder.take_space());
  if (to.space != Space::shared && from.space != Space::shared) decoder.unsupported();
  const Reg size = decoder.source(2, type::b32);
  const auto add = [](u32 low, u32 high, u64 offset) { return join32(high, low) + offset; };
  const Reg source = decoder.compute(lanes(add), type::b64, {from.low, from.high, decoder.constant(from.offset, 2)});
  Step& copy = decoder.emit_access(run_bulk_copy, to);
  copy.in[2] = size;
  copy.data[0] = source;
  copy.target = static_cast<u32>(from.space);
  if (!signals) return;
  Step& signal = decoder.emit_access(run_mbarrier, decoder.address(decoder.operand(3), Space::shared));
  signal.out = decoder.temporary(type::b64);
  signal.in[3] = size;
  signal.mode.variant = complete_tx;
}

void decode_async(Decoder& decoder) {
  if (!decoder.take("async") || decoder.take("reduce")) decoder.unsupported();
  if (decoder.take("bulk")) return decode_bulk(decoder);
  if (decoder.take("mbarrier")) return decode_copy_arrival(decoder);
  const Handler wait = [](Warp& warp, const Step& step) {
    land_copies(warp, warp.active, static_cast<s64>(step.immediate));
  };
  if (decoder.take("commit_group")) {
    decoder.emit([](Warp& warp, const Step&) {
      for (const unsigned lane : LanesOf{warp.active}) ++warp.copy_groups[lane];
    });
  } else if (decoder.take("wait_group")) {
    decoder.emit(wait).immediate = decoder.literal(0);
  } else if (decoder.take("wait_all")) {
    decoder.emit(wait).immediate = UINT64_MAX;
  } else {
    decode_copy(decoder);
  }
}

} // namespace

void add_async_opcodes(Opcodes& opcodes) {
  opcodes["cp"] = decode_async;
  opcodes["mbarrier"] = decode_mbarrier;
}

} // namespace baregpu::mock::ptx
