#pragma once

#include "mock/amdgcn/lanes.hpp"

#include <cstring>

/// Moves a row's lanes to and from host memory that is known to be there, eight lanes at a time.
namespace baregpu::amdgcn::gather {

using Eight = u32 __attribute__((vector_size(32), may_alias));
// On the name, because clang ignores an alignment on the aliased type.
using UnalignedEight [[gnu::vector_size(32), gnu::may_alias, gnu::aligned(1)]] = u32;
using Four = u32 __attribute__((vector_size(16)));
using FourWide = u64 __attribute__((vector_size(32)));

constexpr unsigned groups = row_lanes / 8;

[[gnu::always_inline]] inline const Eight* eights(const u32* row) { return reinterpret_cast<const Eight*>(row); }
[[gnu::always_inline]] inline Eight* eights(u32* row) { return reinterpret_cast<Eight*>(row); }

[[gnu::always_inline]] inline bool any(const Eight& lanes) {
  const auto wide = reinterpret_cast<FourWide>(lanes);
  const auto halves = __builtin_shufflevector(wide, wide, 0, 1) | __builtin_shufflevector(wide, wide, 2, 3);
  return (halves[0] | halves[1]) != 0;
}

template <typename T> [[gnu::always_inline]] inline T read(const std::byte* host) {
  T value;
  std::memcpy(&value, host, sizeof(T));
  return value;
}

/// Sets `offsets` to each enabled lane's part plus `shift`, and to 0 for the others. False if any passes `largest`.
[[gnu::always_inline]] inline bool place(const u32* parts, u32 shift, u32 largest, u32 active, Row& offsets) {
  Eight outside{};
#pragma GCC unroll 4
  for (unsigned group = 0; group < groups; ++group) {
    Eight offset = eights(parts)[group] + shift;
    if (active != all_lanes) offset &= (eights(lane_bits.lane.data())[group] & active) != 0;
    eights(offsets.lane.data())[group] = offset;
    outside |= offset > largest;
  }
  return !any(outside);
}

/// Whether the offsets rise by `stride` within each group of eight.
[[gnu::always_inline]] inline bool is_strided(const Row& offsets, u32 stride) {
  Eight differences{};
#pragma GCC unroll 4
  for (unsigned group = 0; group < groups; ++group) {
    const Eight offset = eights(offsets.lane.data())[group];
    differences |= (offset - offsets.lane[8 * group]) ^ (Eight{0, 1, 2, 3, 4, 5, 6, 7} * stride);
  }
  return !any(differences);
}

template <unsigned Bytes>
[[gnu::always_inline]] inline void load_eight(const std::byte* host, const u32* at, Eight* out) {
  if constexpr (Bytes == 16) {
    const auto pair = [&](unsigned lane, Eight& both) {
      both =
          __builtin_shufflevector(read<Four>(host + at[lane]), read<Four>(host + at[lane + 4]), 0, 1, 2, 3, 4, 5, 6, 7);
    };
    Eight lanes[4];
    pair(0, lanes[0]);
    pair(1, lanes[1]);
    pair(2, lanes[2]);
    pair(3, lanes[3]);
    const Eight low01 = __builtin_shufflevector(lanes[0], lanes[1], 0, 8, 1, 9, 4, 12, 5, 13);
    const Eight low23 = __builtin_shufflevector(lanes[2], lanes[3], 0, 8, 1, 9, 4, 12, 5, 13);
    const Eight high01 = __builtin_shufflevector(lanes[0], lanes[1], 2, 10, 3, 11, 6, 14, 7, 15);
    const Eight high23 = __builtin_shufflevector(lanes[2], lanes[3], 2, 10, 3, 11, 6, 14, 7, 15);
    out[0] = __builtin_shufflevector(low01, low23, 0, 1, 8, 9, 4, 5, 12, 13);
    out[groups] = __builtin_shufflevector(low01, low23, 2, 3, 10, 11, 6, 7, 14, 15);
    out[2 * groups] = __builtin_shufflevector(high01, high23, 0, 1, 8, 9, 4, 5, 12, 13);
    out[3 * groups] = __builtin_shufflevector(high01, high23, 2, 3, 10, 11, 6, 7, 14, 15);
  } else if constexpr (Bytes == 8) {
    const auto one = [&](unsigned lane) { return read<u64>(host + at[lane]); };
    const auto first = reinterpret_cast<Eight>(FourWide{one(0), one(1), one(4), one(5)});
    const auto second = reinterpret_cast<Eight>(FourWide{one(2), one(3), one(6), one(7)});
    out[0] = __builtin_shufflevector(first, second, 0, 2, 8, 10, 4, 6, 12, 14);
    out[groups] = __builtin_shufflevector(first, second, 1, 3, 9, 11, 5, 7, 13, 15);
  } else {
    using Element = std::conditional_t<Bytes == 1, u8, std::conditional_t<Bytes == 2, u16, u32>>;
    for (unsigned word = 0; word < (Bytes + 3) / 4; ++word) {
      const auto one = [&](unsigned lane) -> u32 { return read<Element>(host + at[lane] + (4 * word)); };
      out[word * groups] = Eight{one(0), one(1), one(2), one(3), one(4), one(5), one(6), one(7)};
    }
  }
}

[[gnu::always_inline]] inline SharedPattern::Shape shape_of(const Row& offsets) {
  if (is_strided(offsets, 0)) return SharedPattern::same_in_eights;
  return is_strided(offsets, 4) ? SharedPattern::rising_in_eights : SharedPattern::scattered;
}

template <unsigned Bytes>
[[gnu::always_inline]] inline void load(const std::byte* host, const Row& offsets, SharedPattern::Shape shape,
                                        u32* out) {
  if (Bytes >= 4 && shape == SharedPattern::same_in_eights) {
#pragma GCC unroll 4
    for (unsigned group = 0; group < groups; ++group) {
      const std::byte* place = host + offsets.lane[8 * group];
#pragma GCC unroll 4
      for (unsigned word = 0; word < Bytes / 4; ++word) {
        const Eight first{read<u32>(place + (4 * word))};
        eights(out)[(word * groups) + group] = __builtin_shufflevector(first, first, 0, 0, 0, 0, 0, 0, 0, 0);
      }
    }
  } else if (Bytes == 4 && shape == SharedPattern::rising_in_eights) {
#pragma GCC unroll 4
    for (unsigned group = 0; group < groups; ++group)
      eights(out)[group] = *reinterpret_cast<const UnalignedEight*>(host + offsets.lane[8 * group]);
  } else {
    for (unsigned group = 0; group < groups; ++group)
      load_eight<Bytes>(host, &offsets.lane[8 * group], eights(out) + group);
  }
}

/// Whether each enabled lane's first byte is marked as written.
[[gnu::always_inline]] inline bool all_marked(const u8* marks, const Row& offsets, u32 active) {
  for (; active != 0; active &= active - 1)
    if (marks[offsets.lane[std::countr_zero(active)]] == 0) return false;
  return true;
}

template <unsigned Bytes> [[gnu::always_inline]] inline void mark(u8* marks, const Row& offsets, u32 active) {
  if (active == all_lanes && is_strided(offsets, Bytes)) {
    for (unsigned group = 0; group < groups; ++group)
      std::memset(marks + offsets.lane[8 * group], 1, 8 * std::size_t{Bytes});
    return;
  }
  for (; active != 0; active &= active - 1) std::memset(marks + offsets.lane[std::countr_zero(active)], 1, Bytes);
}

/// With `Compare`, returns the lanes that changed what was there.
template <unsigned Bytes, bool Compare>
[[gnu::always_inline]] inline u32 store(std::byte* host, const Row& offsets, const u32* data, u32 active) {
  if (!Compare && Bytes == 4 && active == all_lanes && is_strided(offsets, 4)) {
    for (unsigned group = 0; group < groups; ++group)
      std::memcpy(host + offsets.lane[8 * group], eights(data) + group, sizeof(Eight));
    return 0;
  }
  using Element = std::conditional_t<Bytes == 1, u8, std::conditional_t<Bytes == 2, u16, u32>>;
  u32 changed = 0;
  for (; active != 0; active &= active - 1) {
    const unsigned lane = std::countr_zero(active);
    std::byte* place = host + offsets.lane[lane];
    u32 difference = 0;
#pragma GCC unroll 4
    for (unsigned word = 0; word < (Bytes + 3) / 4; ++word) {
      const auto value = static_cast<Element>(data[(word * row_lanes) + lane]);
      if constexpr (Compare) difference |= value ^ read<Element>(place + (4 * word));
      std::memcpy(place + (4 * word), &value, sizeof(value));
    }
    changed |= static_cast<u32>(difference != 0) << lane;
  }
  return changed;
}

} // namespace baregpu::amdgcn::gather
