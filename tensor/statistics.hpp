#pragma once

#include <baregpu/device.hpp>

namespace baregpu::tensor {

/// What the tensor library has done on a device since it was opened. For tests and benchmarks; generated code comes
/// from explain() in <baregpu/jit.hpp>.
struct Statistics {
  std::uint64_t launches = 0;     ///< Kernels run, replays included.
  std::uint64_t kernels = 0;      ///< Distinct kernels loaded.
  std::uint64_t compilations = 0; ///< Programs that were not in the disk cache.
  std::uint64_t searches = 0;     ///< Beam searches whose result was not in the disk cache.
  std::uint64_t allocations = 0;  ///< Buffers asked of the device.
};

Statistics statistics(const Device& device);

} // namespace baregpu::tensor
