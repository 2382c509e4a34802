#pragma once

#include "base/bytes.hpp"

#include <baregpu/npy.hpp>

namespace baregpu::tensor {

HostArray parse_npy(Bytes file);
/// What precedes the elements in a file.
std::string npy_header(DType dtype, std::span<const std::int64_t> shape);
/// ErrorKind::bad_input if a size is negative or the whole is past 2^48 bytes.
std::uint64_t array_bytes(DType dtype, std::span<const std::int64_t> shape);

} // namespace baregpu::tensor
