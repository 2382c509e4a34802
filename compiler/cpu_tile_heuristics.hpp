#pragma once

#include "compiler/tuning.hpp"

namespace baregpu::compiler {

/// Empty if the product is better run as rows.
Transforms choose_cpu_tiles(const Contraction& product, const Target& target);
Transforms choose_cpu_attention(const Kernel& kernel, const Target& target);

} // namespace baregpu::compiler
