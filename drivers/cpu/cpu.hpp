#pragma once

#include "hcq/backend.hpp"

/// The host as an HCQ device.
namespace baregpu::cpu {

/// Uses BAREGPU_THREADS threads, or else one for each processor that this process may run on.
std::unique_ptr<hcq::Backend> open();

} // namespace baregpu::cpu
