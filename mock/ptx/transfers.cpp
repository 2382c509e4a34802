// Loads and stores. One whose addresses follow a known pattern is checked and moved eight lanes at a time; whatever is
// unusual about an access, a fault included, sends it through locate() lane by lane.
#include "mock/ptx/memory.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

constexpr unsigned group_lanes = Pattern::group_lanes;
using Group [[gnu::vector_size(4 * group_lanes), gnu::aligned(4), gnu::may_alias]] = u32;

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
    if (place.space == Space::shared) warp.block->log.accesses.back().changes = changes;
  }
}

[[gnu::noinline]] const Pattern* learn_pattern(Warp& warp, const Step& step) {
  const u32* high = warp.at(step.in[1]);
  u32 difference = 0;
  for (const unsigned lane : LanesOf{warp.active}) difference |= high[lane] ^ high[std::countr_zero(warp.active)];
  return difference != 0 ? nullptr : warp.machine->patterns.find(step.target, warp.at(step.in[0]), warp.active);
}

template <bool IsShared> const Pattern* find_pattern(Warp& warp, const Step& step) {
  const Pattern*& pattern = warp.patterns[step.target];
  if (step.mode.variant == repeats_base) return pattern;
  const u32* low = warp.at(step.in[0]);
  const u32* high = warp.at(step.in[1]);
  const unsigned first = std::countr_zero(warp.active);
  if (pattern != nullptr && pattern->lanes == warp.active) {
    Group differences{};
    for (unsigned lane = 0; lane < warp_size; lane += group_lanes) {
      const auto group = [&](const u32* words) -> const Group& {
        return *reinterpret_cast<const Group*>(words + lane);
      };
      Group difference = (group(low) - low[first]) ^ group(pattern->offsets.lanes.data());
      if (!IsShared) difference |= group(high) ^ high[first];
      differences |= difference & group(pattern->is_active.lanes.data());
    }
    std::array<u64, 4> parts{};
    std::memcpy(parts.data(), &differences, sizeof parts);
    if ((parts[0] | parts[1] | parts[2] | parts[3]) == 0) return pattern;
  }
  return pattern = learn_pattern(warp, step);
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

bool locate_global(Warp& warp, const Step& step, const Pattern& pattern, const Place& place, Use use, Bases& bases) {
  // Offsets are differences of low halves, so they mislead if those wrap.
  const s64 low = low32(place.address - step.immediate);
  if (low + pattern.reach.least < 0 || low + pattern.reach.most > UINT32_MAX) return false;
  const auto base_of = [&](const Pattern::Reach& reach, unsigned first_group, unsigned end_group) -> std::uintptr_t {
    const Extent* extent =
        warp.machine->pages.find(place.address + reach.least, use == Use::read ? Access::read : Access::write);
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
  const Pattern* pattern = find_pattern<Where == Space::shared>(warp, step);
  if (pattern == nullptr) return nullptr;
  Place place = place_of(warp, step, std::countr_zero(warp.active), size);
  if (((place.address | pattern->offset_bits) & (size - 1)) != 0) return nullptr;
  place.space = Where;
  if (Where == Space::generic) place = resolve(*warp.machine, place);
  const bool is_there = place.space == Space::shared
                            ? locate_shared(warp, step, *pattern, place, use, bases)
                            : place.space == Space::global && locate_global(warp, step, *pattern, place, use, bases);
  if (!is_there) return nullptr;
  count_traffic(warp, place.space, use, size * std::popcount(warp.active), warp.active);
  return pattern;
}

template <typename Element> void load_row(const Pattern& pattern, const Bases& bases, u32 skipped, u32* out) {
  const u32* offsets = pattern.offsets.lanes.data();
  for (std::size_t group = 0; group < Pattern::groups; ++group, offsets += group_lanes, out += group_lanes) {
    const std::uintptr_t base = bases[group] + skipped;
    const auto lane = [&](unsigned index) { return load_element<Element>(at(base, offsets[index])); };
    Group& result = *reinterpret_cast<Group*>(out);
    if (pattern.stride == 0)
      result = Group{} + lane(0);
    else if (pattern.stride == 4 && sizeof(Element) == 4)
      result = *reinterpret_cast<const Group*>(at(base, *offsets));
    else
      result = Group{lane(0), lane(1), lane(2), lane(3), lane(4), lane(5), lane(6), lane(7)};
  }
}

template <typename Element, Space Where> void load(Warp& warp, const Step& step) {
  Bases bases;
  const Pattern* pattern = locate_all<Where>(warp, step, sizeof(Element) * step.count, Use::read, bases);
  if (pattern == nullptr) return load_each_lane<Element>(warp, step);
  const bool is_partial = warp.active != all_lanes;
  for (unsigned index = 0; index < step.count; ++index) {
    u32* out = is_partial ? warp.staging[0].lanes.data() : warp.at(step.data[index]);
    load_row<Element>(*pattern, bases, index * sizeof(Element), out);
    if (is_partial) copy_lanes(warp.at(step.data[index]), out, warp.active);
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
  std::vector<SharedAccess>& log = warp.block->log.accesses;
  if (Where != Space::global && !log.empty() && log.back().step == &step) log.back().changes = changes;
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
  if (space == Space::shared) return fastest<load<Element, Space::shared>>();
  if (space == Space::global || space == Space::constant) return fastest<load<Element, Space::global>>();
  return space == Space::generic ? load<Element, Space::generic> : load_each_lane<Element>;
}

template <typename Element> Handler store_handler(Space space) {
  if (space == Space::shared) return store<Element, Space::shared>;
  if (space == Space::global) return store<Element, Space::global>;
  return space == Space::generic ? store<Element, Space::generic> : store_each_lane<Element>;
}

Handler find_handler(const Address& address, unsigned size, Use use) {
  const Space space = address.space;
  if (use == Use::write) {
    return size == 1 ? store_handler<u8>(space) : size == 2 ? store_handler<u16>(space) : store_handler<u32>(space);
  }
  if (size == 4 && space == Space::param && address.low == fixed::zero) return load_parameter;
  return size == 1 ? load_handler<u8>(space) : size == 2 ? load_handler<u16>(space) : load_handler<u32>(space);
}

} // namespace

void emit_transfer(Decoder& decoder, const Address& address, Type type, const std::vector<Reg>& regs, Use use) {
  if (type.bits < 8 || regs.size() * type.words() > Step().data.size()) decoder.unsupported();
  Step& step = decoder.emit_access(find_handler(address, std::min(type.bytes(), 4U), use), address);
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
