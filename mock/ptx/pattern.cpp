#include "mock/ptx/pattern.hpp"

#include "base/bits.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

constexpr u8 max_per_site = 100;
constexpr std::size_t max_patterns = 1 << 16;

void describe(Pattern& pattern) {
  std::array<u32, warp_size>& offsets = pattern.offsets.lanes;
  for (unsigned group = 0; group < Pattern::groups; ++group) {
    const unsigned first = group * Pattern::group_lanes;
    const u32 active = pattern.lanes >> first & low_mask(Pattern::group_lanes);
    const u32 stand_in = active != 0 ? offsets[first + std::countr_zero(active)] : 0;
    Pattern::Reach& reach = pattern.group_reach[group];
    reach = {static_cast<s32>(stand_in), static_cast<s32>(stand_in)};
    for (unsigned lane = first; lane < first + Pattern::group_lanes; ++lane) {
      pattern.is_active.lanes[lane] = -(pattern.lanes >> lane & 1);
      if (pattern.is_active.lanes[lane] == 0) offsets[lane] = stand_in;
      pattern.offset_bits |= offsets[lane];
      reach = {std::min<s32>(reach.least, offsets[lane]), std::max<s32>(reach.most, offsets[lane])};
    }
    pattern.reach = {std::min(pattern.reach.least, reach.least), std::max(pattern.reach.most, reach.most)};
  }
  const u32 stride = offsets[1] - offsets[0];
  for (unsigned lane = 1; lane < warp_size; ++lane) {
    if (lane % Pattern::group_lanes != 0 && offsets[lane] - offsets[lane - 1] != stride) return;
  }
  pattern.stride = static_cast<s32>(stride);
}

} // namespace

const Pattern* Patterns::find(u32 site, const u32* addresses, u32 lanes) {
  const u32 first = addresses[std::countr_zero(lanes)];
  Row offsets{};
  for (unsigned lane = 0; lane < warp_size; ++lane)
    offsets.lanes[lane] = (addresses[lane] - first) & -(lanes >> lane & 1);
  u64 hash = lanes;
  for (unsigned lane = 0; lane < warp_size; lane += 2)
    hash = mix(hash, join32(offsets.lanes[lane], offsets.lanes[lane + 1]));

  if (const auto found = known_.find(hash); found != known_.end()) {
    const Pattern& pattern = found->second;
    u32 difference = pattern.lanes ^ lanes;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      difference |= (pattern.offsets.lanes[lane] & pattern.is_active.lanes[lane]) ^ offsets.lanes[lane];
    }
    return difference == 0 ? &pattern : nullptr;
  }
  if (created_[site] == max_per_site || known_.size() == max_patterns) return nullptr;
  ++created_[site];
  Pattern& pattern = known_[hash] = {.offsets = offsets, .lanes = lanes, .hash = hash};
  describe(pattern);
  return &pattern;
}

} // namespace baregpu::mock::ptx
