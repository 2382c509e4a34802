#include "mock/amdgcn/lanes.hpp"

namespace baregpu::amdgcn {
namespace {

[[gnu::always_inline]] inline void commit(const Wave& wave, u32* out, u32 lanes, unsigned rows) {
  for (unsigned row = 0; row < rows; ++row, out += row_lanes) {
    const u32* in = wave.staging[row].lane.data();
    BAREGPU_EACH_LANE
    for (unsigned lane = 0; lane < row_lanes; ++lane) {
      const u32 chosen = -static_cast<u32>((lanes & lane_bits.lane[lane]) != 0);
      out[lane] = (in[lane] & chosen) | (out[lane] & ~chosen);
    }
  }
}

void commit_plain(const Wave& wave, u32* out, u32 lanes, unsigned rows) { commit(wave, out, lanes, rows); }
BAREGPU_WIDE void commit_wide(const Wave& wave, u32* out, u32 lanes, unsigned rows) { commit(wave, out, lanes, rows); }

} // namespace

void (*const commit_lanes)(const Wave&, u32*, u32, unsigned) = mock::host_is_wide() ? commit_wide : commit_plain;

} // namespace baregpu::amdgcn
