#pragma once

#include "tensor/onnx/model.hpp"

namespace baregpu::onnx {

/// Finds the tensors that a model keeps in other files, which must lie in or under its folder.
class ExternalData {
public:
  explicit ExternalData(const std::string& model_path);

  /// Two tensors may be the very same bytes, but may not overlap otherwise.
  FilePart find(const std::string& location, std::uint64_t offset, std::uint64_t size);

private:
  std::string resolve(const std::string& location) const;

  std::string folder_;
  std::map<std::string, std::map<std::uint64_t, std::uint64_t>> sizes_; ///< By file and offset.
};

} // namespace baregpu::onnx
