#pragma once

#include "drivers/pci/known_gpus.hpp"
#include "drivers/pci/sysfs.hpp"

#include <baregpu/error.hpp>

namespace baregpu::pci {

struct FoundGpu {
  SysfsFunction function;
  std::uint16_t vendor = 0;
  std::uint16_t device = 0;
  std::string product;
  const KnownGpu* known = nullptr; ///< Null if no driver here supports it.
};

/// Every display controller and accelerator, by address. It only reads.
std::vector<FoundGpu> enumerate_gpus();

const KnownGpu* find_known_gpu(const SysfsFunction& function);
/// Like find_known_gpu, but any other device is refused with an error of this kind.
const KnownGpu& require_known_gpu(const SysfsFunction& function, ErrorKind refusal);

} // namespace baregpu::pci
