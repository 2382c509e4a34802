#include "mock/ptx/lanes.hpp"

namespace baregpu::mock::ptx {
namespace {

[[gnu::always_inline]] inline void blend_row(u32* to, const u32* from, u32 lanes) {
  BAREGPU_EACH_LANE
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const u32 chosen = -u32{(lanes & lane_bits.lanes[lane]) != 0};
    to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
  }
}

BAREGPU_WIDE void blend_row_with_avx2(u32* to, const u32* from, u32 lanes) { blend_row(to, from, lanes); }

} // namespace

void copy_lanes(u32* to, const u32* from, u32 lanes, unsigned rows) {
  for (Reg offset = 0; offset < rows * row; offset += row) {
    if (host_is_wide())
      blend_row_with_avx2(to + offset, from + offset, lanes);
    else
      blend_row(to + offset, from + offset, lanes);
  }
}

void run_scalar(Warp& warp, const Step& step) {
  for (const unsigned lane : LanesOf{warp.active}) {
    const auto read = [&](unsigned index) -> u64 {
      return (step.wide >> index & 1) != 0 ? warp.read64(step.in[index], lane) : warp.at(step.in[index])[lane];
    };
    const u64 result = step.scalar(read(0), read(1), read(2), read(3), step.mode);
    if ((step.wide >> 4) != 0)
      warp.write64(step.out, lane, result);
    else
      warp.at(step.out)[lane] = low32(result);
  }
}

Handler move_handler(unsigned words) {
  return words == 1 ? lanes([](u32 a) { return a; }) : lanes([](Split a) { return a; });
}

} // namespace baregpu::mock::ptx
