// Loads and stores. One whose addresses follow a known pattern is checked and moved eight lanes at a time; whatever is
// unusual about an access, a fault included, sends it through locate() lane by lane.
#include "mock/ptx/memory.hpp"

#include <algorithm>
#include <cstring>

namespace baregpu::mock::ptx {
namespace {

constexpr unsigned group_lanes = Pattern::group_lanes;
using Group [[gnu::vector_size(4 * group_lanes), gnu::aligned(4), gnu::may_alias]] = u32;
using Quad [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = u32;

/// Mode::variant of a step whose base register has not changed since an earlier step of its site looked at it.
constexpr u8 repeats_base = 1;

template <typename Element> u32 load_element(const std::byte* from) {
  Element value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename Element> [[gnu::noinline]] void load_each_lane(Warp& warp, const Step& step) {
  for (const unsigned lane : LanesOf{warp.active}) {
    const Place place = place_of(warp, step, lane, sizeof(Element) * step.count);
    const std::byte* from = locate(warp, step, lane, place, Use::read);
    for (std::size_t index = 0; index < step.count; ++index) {
      warp.at(step.data[index])[lane] = load_element<Element>(from + (index * sizeof(Element)));
    }
  }
}

/// True if that changed the memory.
template <typename Element> bool store_lane(Warp& warp, const Step& step, unsigned lane, std::byte* to) {
  bool changes = false;
  for (std::size_t index = 0; index < step.count; ++index, to += sizeof(Element)) {
    const auto value = static_cast<Element>(warp.at(step.data[index])[lane]);
    changes |= load_element<Element>(to) != value;
    std::memcpy(to, &value, sizeof value);
  }
  return changes;
}

template <typename Element> void store_each_lane(Warp& warp, const Step& step) {
  for (const unsigned lane : LanesOf{warp.active}) {
    const Place place = resolve(*warp.machine, place_of(warp, step, lane, sizeof(Element) * step.count));
    const bool changes = store_lane<Element>(warp, step, lane, locate(warp, step, lane, place, Use::write));
    if (place.space == Space::shared && !changes) note_unchanged(warp);
  }
}

[[gnu::noinline]] const Pattern* learn_pattern(Warp& warp, const Step& step) {
  const u32* high = warp.at(step.in[1]);
  u32 difference = 0;
  for (const unsigned lane : LanesOf{warp.active}) difference |= high[lane] ^ high[std::countr_zero(warp.active)];
  return difference != 0 ? nullptr : warp.machine->patterns.find(step.target, warp.at(step.in[0]), warp.active);
}

const Group& group_at(const u32* words) { return *reinterpret_cast<const Group*>(words); }

/// Whether the active lanes' addresses follow the site's pattern. It notes their base.
template <Space Where, bool IsWhole> bool follows_pattern(const Warp& warp, const Step& step, AddressSite& site) {
  const u32* low = warp.at(step.in[0]);
  const u32* high = warp.at(step.in[1]);
  const unsigned first = IsWhole ? 0 : std::countr_zero(warp.active);
  site.base = join32(high[first], low[first]);
  if (site.pattern == nullptr || site.pattern->lanes != warp.active) return false;
  Group differences{};
#pragma GCC unroll 4
  for (unsigned lane = 0; lane < warp_size; lane += group_lanes) {
    Group difference = (group_at(low + lane) - low32(site.base)) ^ group_at(&site.pattern->offsets.lanes[lane]);
    if (Where != Space::shared) difference |= group_at(high + lane) ^ high32(site.base);
    differences |= IsWhole ? difference : difference & group_at(&site.pattern->is_active.lanes[lane]);
  }
  const Quad folded = __builtin_shufflevector(differences, differences, 0, 1, 2, 3) |
                      __builtin_shufflevector(differences, differences, 4, 5, 6, 7);
  std::array<u64, 2> halves;
  std::memcpy(halves.data(), &folded, sizeof halves);
  return (halves[0] | halves[1]) == 0;
}

/// For each group of lanes, the host address that their offsets count from.
using Bases = std::array<std::uintptr_t, Pattern::groups>;

std::byte* at(std::uintptr_t base, u32 offset) { return reinterpret_cast<std::byte*>(base + static_cast<s32>(offset)); }

bool locate_shared(Warp& warp, const Step& step, const Pattern& pattern, const Place& place, Use use, Bases& bases) {
  const s64 address = low32(place.address);
  if (address + pattern.reach.least < 0 || address + pattern.reach.most + place.size > warp.machine->shared_bytes) {
    return false;
  }
  bases.fill(reinterpret_cast<std::uintptr_t>(warp.block->shared.data()) + address);
  log_shared(warp, {&step, &pattern, low32(address), static_cast<u8>(place.size), static_cast<u8>(warp.index), 0, use});
  return true;
}

/// Checks or sets the marks of a group's bytes. False if a read may touch one that was never written.
[[gnu::noinline]] bool use_marks(const Extent& extent, const Pattern& pattern, unsigned group, const Place& place,
                                 Use use) {
  for (unsigned lane = group * group_lanes; lane < (group + 1) * group_lanes; ++lane) {
    u8* marks = extent.written + (place.address + static_cast<s32>(pattern.offsets.lanes[lane]) - extent.start);
    for (u32 byte = 0; byte < place.size; ++byte) {
      if (use == Use::write)
        marks[byte] = 1;
      else if (marks[byte] == 0)
        return false;
    }
  }
  return true;
}

/// The first lane whose address lies `offset` from the pattern's.
unsigned lane_at(const Warp& warp, const Pattern& pattern, s64 offset) {
  for (const unsigned lane : LanesOf{warp.active}) {
    if (pattern.offsets.lanes[lane] == static_cast<u32>(offset)) return lane;
  }
  return std::countr_zero(warp.active);
}

bool locate_global(Warp& warp, const Step& step, const Pattern& pattern, const Place& place, Use use, Bases& bases) {
  // Offsets are differences of low halves, so they mislead if those wrap.
  const s64 low = low32(place.address - step.immediate);
  if (low + pattern.reach.least < 0 || low + pattern.reach.most > UINT32_MAX) return false;
  const auto base_of = [&](const Pattern::Reach& reach, unsigned first_group, unsigned end_group) -> std::uintptr_t {
    const Access access = use == Use::read ? Access::read : Access::write;
    const u64 lowest = place.address + reach.least;
    const Extent* extent = warp.machine->pages.find(lowest, access);
    if (extent == nullptr) extent = fetch_page(warp, step, lane_at(warp, pattern, reach.least), lowest, access);
    if (extent == nullptr || extent->is_flawed) return 0;
    const u64 offset = place.address - extent->start;
    if (offset + reach.most + place.size > extent->size) return 0;
    for (unsigned group = first_group; extent->written != nullptr && group < end_group; ++group) {
      if (!use_marks(*extent, pattern, group, place, use)) return 0;
    }
    return reinterpret_cast<std::uintptr_t>(extent->host) + offset;
  };
  bases.fill(base_of(pattern.reach, 0, Pattern::groups));
  if (bases[0] != 0) return true;
  for (unsigned group = 0; group < Pattern::groups; ++group) {
    bases[group] = base_of(pattern.group_reach[group], group, group + 1);
    if (bases[group] == 0) return false;
  }
  return true;
}

/// Null if the access has to go lane by lane.
template <Space Where> const Pattern* locate_all(Warp& warp, const Step& step, u32 size, Use use, Bases& bases) {
  AddressSite& site = warp.sites[step.target];
  if (step.mode.variant != repeats_base && !follows_pattern<Where, false>(warp, step, site)) {
    site.pattern = learn_pattern(warp, step);
  }
  const Pattern* pattern = site.pattern;
  if (pattern == nullptr) return nullptr;
  Place place{Where, site.base + step.immediate, size};
  if (((place.address | pattern->offset_bits) & (size - 1)) != 0) return nullptr;
  if (Where == Space::generic) place = resolve(*warp.machine, place);
  const bool is_there = place.space == Space::shared
                            ? locate_shared(warp, step, *pattern, place, use, bases)
                            : place.space == Space::global && locate_global(warp, step, *pattern, place, use, bases);
  if (!is_there) return nullptr;
  count_traffic(warp, place.space, use, size * std::popcount(warp.active), warp.active);
  return pattern;
}

template <typename Element> void gather_group(std::uintptr_t base, const u32* offsets, u32* out) {
  const auto lane = [&](unsigned index) { return load_element<Element>(at(base, offsets[index])); };
  *reinterpret_cast<Group*>(out) = Group{lane(0), lane(1), lane(2), lane(3), lane(4), lane(5), lane(6), lane(7)};
}

/// Loads `Count` words for each of eight lanes.
template <unsigned Count>
void load_group(std::uintptr_t base, const u32* offsets, s32 stride, const std::array<u32*, Count>& out,
                unsigned first_lane) {
  const auto result = [&](unsigned index) -> Group& { return *reinterpret_cast<Group*>(out[index] + first_lane); };
  if (stride == 0) {
    const std::byte* from = at(base, *offsets);
#pragma GCC unroll 4
    for (std::size_t index = 0; index < Count; ++index) result(index) = Group{} + load_element<u32>(from + (4 * index));
  } else if (stride == 4) {
    result(0) = *reinterpret_cast<const Group*>(at(base, *offsets));
  } else if constexpr (Count == 4) {
    Group lanes[4];
#pragma GCC unroll 4
    for (unsigned lane = 0; lane < 4; ++lane) {
      lanes[lane] =
          __builtin_shufflevector(*reinterpret_cast<const Quad*>(at(base, offsets[lane])),
                                  *reinterpret_cast<const Quad*>(at(base, offsets[lane + 4])), 0, 1, 2, 3, 4, 5, 6, 7);
    }
    const Group a = __builtin_shufflevector(lanes[0], lanes[1], 0, 8, 1, 9, 4, 12, 5, 13);
    const Group b = __builtin_shufflevector(lanes[2], lanes[3], 0, 8, 1, 9, 4, 12, 5, 13);
    const Group c = __builtin_shufflevector(lanes[0], lanes[1], 2, 10, 3, 11, 6, 14, 7, 15);
    const Group d = __builtin_shufflevector(lanes[2], lanes[3], 2, 10, 3, 11, 6, 14, 7, 15);
    result(0) = __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
    result(1) = __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
    result(2) = __builtin_shufflevector(c, d, 0, 1, 8, 9, 4, 5, 12, 13);
    result(3) = __builtin_shufflevector(c, d, 2, 3, 10, 11, 6, 7, 14, 15);
  } else {
    for (std::size_t index = 0; index < Count; ++index)
      gather_group<u32>(base + (4 * index), offsets, out[index] + first_lane);
  }
}

template <typename Element, Space Where> [[gnu::noinline, gnu::flatten]] void load(Warp& warp, const Step& step) {
  Bases bases;
  const Pattern* pattern = locate_all<Where>(warp, step, sizeof(Element) * step.count, Use::read, bases);
  if (pattern == nullptr) return load_each_lane<Element>(warp, step);
  const bool is_partial = warp.active != all_lanes;
  for (unsigned index = 0; index < step.count; ++index) {
    u32* out = is_partial ? warp.staging[0].lanes.data() : warp.at(step.data[index]);
    for (unsigned lane = 0; lane < warp_size; lane += group_lanes) {
      const std::uintptr_t base = bases[lane / group_lanes] + (index * sizeof(Element));
      const u32* offsets = &pattern->offsets.lanes[lane];
      if (sizeof(Element) == 4)
        load_group<1>(base, offsets, pattern->stride, {out}, lane);
      else
        gather_group<Element>(base, offsets, out + lane);
    }
    if (is_partial) copy_lanes(warp.at(step.data[index]), out, warp.active);
  }
}

/// The commonest loads: words for a whole warp, from shared memory or from one page that is known and all written.
/// It calls nothing except to give up, and so saves no registers.
template <Space Where, unsigned Count> void load_quickly(Warp& warp, const Step& step) {
  constexpr u32 size = 4 * Count;
  AddressSite& site = warp.sites[step.target];
  const bool is_known =
      step.mode.variant == repeats_base ? site.pattern != nullptr : follows_pattern<Where, true>(warp, step, site);
  if (!is_known || warp.active != all_lanes) return load<u32, Where>(warp, step);
  const Pattern& pattern = *site.pattern;
  const u64 address = Where == Space::shared ? low32(site.base + step.immediate) : site.base + step.immediate;
  if (((address | pattern.offset_bits) & (size - 1)) != 0) return load<u32, Where>(warp, step);

  Machine& machine = *warp.machine;
  std::uintptr_t base = 0;
  const auto fits = [&](u64 offset, u64 limit) {
    return offset + pattern.reach.least < limit && offset + pattern.reach.most + size <= limit;
  };
  if (Where == Space::shared) {
    Block& block = *warp.block;
    if (!fits(address, machine.shared_bytes) || block.log.is_full()) return load<u32, Where>(warp, step);
    base = reinterpret_cast<std::uintptr_t>(block.shared.data()) + address;
    block.log.add({&step, &pattern, low32(address), size, static_cast<u8>(warp.index)});
    machine.traffic.shared_read += size * warp_size;
  } else {
    const Extent& extent = machine.pages.guess(address);
    if (!fits(address - extent.start, extent.size) || extent.is_flawed || extent.written != nullptr ||
        !fits(low32(site.base), u64{1} << 32)) {
      return load<u32, Where>(warp, step);
    }
    base = reinterpret_cast<std::uintptr_t>(extent.host) + (address - extent.start);
    machine.traffic.global_read += size * warp_size;
  }
  std::array<u32*, Count> out{};
  for (unsigned index = 0; index < Count; ++index) out[index] = warp.at(step.data[index]);
  const s32 stride = pattern.stride;
#pragma GCC unroll 4
  for (unsigned lane = 0; lane < warp_size; lane += group_lanes) {
    load_group<Count>(base, &pattern.offsets.lanes[lane], stride, out, lane);
  }
}

template <typename Element, Space Where> void store(Warp& warp, const Step& step) {
  Bases bases;
  const Pattern* pattern = locate_all<Where>(warp, step, sizeof(Element) * step.count, Use::write, bases);
  if (pattern == nullptr) return store_each_lane<Element>(warp, step);
  const u32* offsets = pattern->offsets.lanes.data();
  bool changes = false;
  if (sizeof(Element) == 4 && pattern->stride == 4 && warp.active == all_lanes) {
    for (unsigned lane = 0; lane < warp_size; lane += group_lanes) {
      std::byte* to = at(bases[lane / group_lanes], offsets[lane]);
      changes = changes || std::memcmp(to, warp.at(step.data[0]) + lane, sizeof(Group)) != 0;
      std::memcpy(to, warp.at(step.data[0]) + lane, sizeof(Group));
    }
  } else {
    for (const unsigned lane : LanesOf{warp.active}) {
      changes |= store_lane<Element>(warp, step, lane, at(bases[lane / group_lanes], offsets[lane]));
    }
  }
  if (!changes &&
      resolve(*warp.machine, {step.space, warp.sites[step.target].base + step.immediate}).space == Space::shared)
    note_unchanged(warp);
}

/// Every lane reads the same words.
void load_parameter(Warp& warp, const Step& step) {
  const Place place = place_of(warp, step, 0, 4 * step.count);
  const std::byte* from = locate(warp, step, std::countr_zero(warp.active), place, Use::read);
  for (std::size_t index = 0; index < step.count; ++index) {
    const bool is_partial = warp.active != all_lanes;
    u32* out = is_partial ? warp.staging[0].lanes.data() : warp.at(step.data[index]);
    std::fill_n(out, warp_size, load_element<u32>(from + (4 * index)));
    if (is_partial) copy_lanes(warp.at(step.data[index]), out, warp.active);
  }
}

template <typename Element> Handler load_handler(Space space) {
  if (space == Space::shared) return load<Element, Space::shared>;
  if (space == Space::global || space == Space::constant) return load<Element, Space::global>;
  return space == Space::generic ? load<Element, Space::generic> : load_each_lane<Element>;
}

template <typename Element> Handler store_handler(Space space) {
  if (space == Space::shared) return store<Element, Space::shared>;
  if (space == Space::global) return store<Element, Space::global>;
  return space == Space::generic ? store<Element, Space::generic> : store_each_lane<Element>;
}

template <Space Where> Handler word_load_handler(unsigned count) {
  if (count == 1) return fastest<load_quickly<Where, 1>>();
  if (count == 2) return fastest<load_quickly<Where, 2>>();
  return count == 4 ? fastest<load_quickly<Where, 4>>() : load<u32, Where>;
}

Handler find_handler(const Address& address, unsigned size, unsigned count, Use use) {
  const Space space = address.space;
  if (use == Use::write) {
    return size == 1 ? store_handler<u8>(space) : size == 2 ? store_handler<u16>(space) : store_handler<u32>(space);
  }
  if (size == 4 && space == Space::param && address.low == fixed::zero) return load_parameter;
  if (size == 4 && space == Space::shared) return word_load_handler<Space::shared>(count);
  if (size == 4 && space == Space::global) return word_load_handler<Space::global>(count);
  return size == 1 ? load_handler<u8>(space) : size == 2 ? load_handler<u16>(space) : load_handler<u32>(space);
}

} // namespace

void emit_transfer(Decoder& decoder, const Address& address, Type type, const std::vector<Reg>& regs, Use use) {
  if (type.bits < 8 || regs.size() * type.words() > Step().data.size()) decoder.unsupported();
  Step& step =
      decoder.emit_access(find_handler(address, std::min(type.bytes(), 4U), regs.size() * type.words(), use), address);
  const auto [site, is_known] = decoder.address_site(address);
  step.target = site;
  step.mode.variant = is_known ? repeats_base : 0;
  for (const Reg reg : regs) {
    for (unsigned word = 0; word < type.words(); ++word) step.data[step.count++] = reg + (word * row);
  }
  if (use != Use::read || !type.is_signed() || type.bits >= 32) return;
  for (const Reg reg : regs) decoder.emit(move_handler(1), reg, {decoder.extended(reg, type)});
}

} // namespace baregpu::mock::ptx
