#pragma once

#include "mock/core/chip.hpp"

namespace baregpu::mock {

std::vector<Chip> nvidia_chips();

} // namespace baregpu::mock
