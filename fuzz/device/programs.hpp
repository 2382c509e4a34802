#pragma once

#include <baregpu/device.hpp>

#include "base/bytes.hpp"

/// Kernels for the device targets, made without a compiler. Each is called "put" and takes a pointer first.
namespace baregpu::fuzz {

inline constexpr std::string_view kernel_name = "put";
inline constexpr std::uint32_t kernel_result = 7;

/// What a kernel asks of its driver besides the pointer.
struct KernelTraits {
  std::uint32_t private_bytes = 0;
  /// Shared memory, a fixed block size, and more arguments of every kind.
  bool is_elaborate = false;
  /// AMD only. Without it the driver takes any arguments.
  bool has_metadata = true;
  /// AMD only: machine code to run once the pointer is in s[0:1], before the store.
  std::vector<std::uint32_t> more_code = {};
};

/// A code object or PTX whose kernel stores kernel_result through its pointer.
Bytes make_program(const DeviceInfo& device, const KernelTraits& traits);

} // namespace baregpu::fuzz
