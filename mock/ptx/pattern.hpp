#pragma once

#include "mock/ptx/program.hpp"

#include <unordered_map>

namespace baregpu::mock::ptx {

struct alignas(64) Row {
  std::array<u32, warp_size> lanes;
};

/// How the addresses of a warp's lanes lie relative to that of the first active one. Kernels use few patterns over
/// and over, so each is worked out once, and an access that repeats one needs no look at single lanes.
struct Pattern {
  static constexpr unsigned groups = 4;
  static constexpr unsigned group_lanes = warp_size / groups;

  /// The least and greatest of some offsets.
  struct Reach {
    s32 least = 0;
    s32 most = 0;
  };

  Row offsets{};   ///< An idle lane repeats an active one, of its own group if it can.
  Row is_active{}; ///< All ones or zero.
  u32 lanes = 0;
  u32 offset_bits = 0; ///< The OR of the offsets, which gives their alignment.
  s32 stride = -1;     ///< From lane to lane inside each group, if that is always the same.
  Reach reach;
  std::array<Reach, groups> group_reach;
  u64 hash = 0;
};

/// What a warp last found in the base register of some loads and stores.
struct AddressSite {
  const Pattern* pattern = nullptr;
  u64 base = 0; ///< That of the first active lane.
};

class Patterns {
public:
  explicit Patterns(u32 sites) : created_(sites) {}

  /// Null once `site` has shown so many that its addresses must depend on data.
  const Pattern* find(u32 site, const u32* addresses, u32 lanes);

private:
  std::unordered_map<u64, Pattern> known_;
  std::vector<u8> created_;
};

constexpr u64 mix(u64 hash, u64 value) { return std::rotl((hash ^ value) * 0x9e3779b97f4a7c15, 29); }

} // namespace baregpu::mock::ptx
