#pragma once

#include "tensor/onnx/call.hpp"

namespace baregpu::onnx {

/// Resize, and the older Upsample.
void run_resize(Call& call);

} // namespace baregpu::onnx
