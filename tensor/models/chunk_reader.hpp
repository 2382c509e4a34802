#pragma once

#include "base/function_ref.hpp"
#include "tensor/models/input_file.hpp"

namespace baregpu::models {

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  std::uint64_t end() const { return offset + size; }
};

/// Passes on chunks of a file, in order, that cover the sorted extents. Later chunks are read while one is consumed,
/// in a fixed amount of memory. Returns how the file was read: "io_uring+O_DIRECT", "io_uring" or "read".
std::string_view read_chunks(const InputFile& file, std::span<const Extent> extents,
                             FunctionRef<void(std::uint64_t offset, ByteView chunk)> consume);

} // namespace baregpu::models
