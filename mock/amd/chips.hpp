#pragma once

#include "mock/core/chip.hpp"

namespace baregpu::mock::amd {

/// The mock AMD GPUs. See docs/amd-mock.md.
std::vector<Chip> chips();

} // namespace baregpu::mock::amd
