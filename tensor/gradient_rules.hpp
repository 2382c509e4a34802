#pragma once

#include "tensor/primitives.hpp"

namespace baregpu::tensor {

/// The gradient for one source of the primitive that made `result`. Undefined if it is zero.
Tensor source_gradient(const Tensor& result, std::size_t source, const Tensor& cotangent);

} // namespace baregpu::tensor
