#pragma once

#include "mock/amdgcn/block.hpp"

namespace baregpu::amdgcn {

/// Replaces the sequences that inner loops are made of with single steps: runs of multiply-adds, and 64-bit sums.
void fuse_steps(Block& block);

} // namespace baregpu::amdgcn
