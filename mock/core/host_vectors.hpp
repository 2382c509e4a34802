#pragma once

#include "base/environment.hpp"

#if defined(__x86_64__)
#define BAREGPU_WIDE [[gnu::target("avx2,fma,f16c,bmi,bmi2,popcnt")]]
#else
#define BAREGPU_WIDE
#endif

// Goes before a loop over lanes in which a result may replace a source, but never another lane's.
#if defined(__clang__)
#if __has_feature(address_sanitizer)
#define BAREGPU_EACH_LANE // Its checks keep a loop from vectorising, and clang would warn of each.
#else
#define BAREGPU_EACH_LANE _Pragma("clang loop vectorize(assume_safety)")
#endif
#else
#define BAREGPU_EACH_LANE _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

namespace baregpu::mock {

/// Whether the host runs functions marked BAREGPU_WIDE.
inline bool host_is_wide() {
#if defined(__x86_64__)
  static const bool is_wide = [] {
    __builtin_cpu_init();
    // Every processor with these three also has F16C, BMI and POPCNT.
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2") &&
           !environment::portable_emulator();
  }();
  return is_wide;
#else
  return false;
#endif
}

} // namespace baregpu::mock
