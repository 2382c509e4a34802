#pragma once

#include "base/function_ref.hpp"
#include "tensor/models/input_file.hpp"

#include <baregpu/device.hpp>

namespace baregpu::models {

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  std::uint64_t end() const { return offset + size; }
};

struct Streamed {
  /// One for each extent, aligned as tensors need. They share one allocation.
  std::vector<Buffer> buffers;
  /// See ChunkReader::method().
  std::string_view method;
};

/// Brings parts of a file to a device. There is at least one; they are sorted, apart, and not empty. The disk writes
/// to the buffers themselves on the CPU, and to the staging memory on a GPU. `arrived` is told of each piece's size.
Streamed stream_to_device(const InputFile& file, std::span<const Extent> extents, const Device& device,
                          FunctionRef<void(std::uint64_t)> arrived);

} // namespace baregpu::models
