#pragma once

#include "tensor/onnx/value.hpp"

namespace baregpu::onnx {

/// A model's large constants, streamed from their files to a device.
class Weights {
public:
  Weights(const Model& model, Device device);

  const Device& device() const { return device_; }
  /// Any constant of the model, large or small.
  Value value_of(const Constant& constant) const;

private:
  Device device_;
  std::map<FilePart, Buffer> buffers_;
};

} // namespace baregpu::onnx
