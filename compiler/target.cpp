#include "compiler/target.hpp"

#include "base/fail.hpp"

namespace baregpu::compiler {

Target host_target(int threads) {
  Target target{.architecture = "generic", .units = threads, .vector_registers = 32, .local_bytes = 8 << 20};
#ifdef __x86_64__
  // Every processor with these three has the rest of the level.
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl");
  target.architecture = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt") ? "x86-64-v2" : "x86-64";
  target.converts_half = has_avx2;
  target.vector_registers = has_avx512 ? 32 : 16;
  if (has_avx2) {
    target.architecture = has_avx512 ? "x86-64-v4" : "x86-64-v3";
    target.vector_bytes = has_avx512 ? 64 : 32;
  }
#endif
  return target;
}

Target gpu_target(const std::string& architecture, int compute_units) {
  Target target{.architecture = architecture, .units = compute_units, .wave_size = 32};
  if (architecture.starts_with("sm_")) {
    target.family = Target::Family::nvidia;
    target.local_bytes = 48 << 10;
  } else if (architecture.starts_with("gfx9") || architecture.starts_with("gfx11") ||
             architecture.starts_with("gfx12")) {
    target.family = Target::Family::amd;
    target.local_bytes = 64 << 10;
    if (architecture.starts_with("gfx9")) target.wave_size = 64;
  } else {
    fail(ErrorKind::unsupported, "the compiler has no back end for {}", architecture);
  }
  return target;
}

std::string to_string(const Target& target) { return fmt::format("{} x{}", target.architecture, target.units); }

} // namespace baregpu::compiler
