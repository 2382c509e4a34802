#include "tensor/onnx/weights.hpp"

#include "base/fail.hpp"
#include "tensor/models/streaming.hpp"

namespace baregpu::onnx {

Weights::Weights(const Model& model, Device device) : device_(std::move(device)) {
  std::map<std::string, std::vector<models::Extent>> files;
  for (const FilePart& part : model.stored) files[part.path].push_back({part.offset, part.size});
  for (const auto& [path, extents] : files) {
    const models::Streamed streamed =
        models::stream_to_device(models::InputFile(path), extents, device_, [](std::uint64_t) {});
    for (std::size_t i = 0; i < extents.size(); ++i)
      buffers_[{path, extents[i].offset, extents[i].size}] = streamed.buffers[i];
  }
}

Value Weights::value_of(const Constant& constant) const {
  if (!constant.stored) return Value(constant);
  const DType dtype = require_dtype(constant.element_type);
  return Value::of_weight(Tensor::from_buffer(buffers_.at(*constant.stored), constant.shape, dtype, device_));
}

} // namespace baregpu::onnx
