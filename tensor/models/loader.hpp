#pragma once

#include "base/function_ref.hpp"
#include "tensor/models/catalog.hpp"

namespace baregpu::models {

using Weights = std::map<std::string, Weight>;

struct LoadProgress {
  std::uint64_t done = 0;
  std::uint64_t total = 0;
  /// How the last file was read; see ChunkReader::method().
  std::string_view method;
};

/// Streams tensors from their files to a device. `report` is called after each piece and each file.
Weights load_catalog(const Catalog& catalog, const Device& device, FunctionRef<void(const LoadProgress&)> report);

} // namespace baregpu::models
