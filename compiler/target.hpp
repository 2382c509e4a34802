#pragma once

#include <cstdint>
#include <string>

namespace baregpu::compiler {

/// What code is generated for.
struct Target {
  enum class Family { cpu, amd, nvidia };

  Family family = Family::cpu;
  /// LLVM's name for the processor.
  std::string architecture;
  /// Threads on the CPU, compute units on a GPU.
  int units = 1;
  int wave_size = 1;
  /// The width of a vector register on the CPU, and of the widest load on a GPU.
  int vector_bytes = 16;
  /// On the CPU.
  int vector_registers = 16;
  std::int64_t local_bytes = 0;
  /// Whether instructions convert between f16 and f32.
  bool converts_half = true;

  bool is_gpu() const { return family != Family::cpu; }
};

/// This machine's processor. It is found without LLVM, which a warm cache never loads.
Target host_target(int threads);
/// "gfx1100", "sm_89" and so on; ErrorKind::unsupported for others.
Target gpu_target(const std::string& architecture, int compute_units);
/// Everything about a target that changes generated code.
std::string to_string(const Target& target);

} // namespace baregpu::compiler
