#include "mock/amdgcn/lanes.hpp"

#include "base/environment.hpp"

namespace baregpu::amdgcn {

bool host_is_wide() {
#if defined(__x86_64__)
  static const bool wide = [] {
    __builtin_cpu_init();
    // Every processor with these three also has F16C, BMI and POPCNT.
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2") &&
           !environment::portable_emulator();
  }();
  return wide;
#else
  return false;
#endif
}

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

void (*const commit_lanes)(const Wave&, u32*, u32, unsigned) = host_is_wide() ? commit_wide : commit_plain;

} // namespace baregpu::amdgcn
