#pragma once

#include <baregpu/dtype.hpp>
#include <baregpu/error.hpp>

#include <vector>

namespace baregpu {

/// Elements in the host's memory, little-endian and in C order.
struct HostArray {
  DType dtype = DType::f32;
  std::vector<std::int64_t> shape;
  std::vector<std::byte> bytes;
};

/// Reads a NumPy file of booleans, integers or floats: any header version, byte order and memory order.
HostArray load_npy(const std::string& path);
/// Replaces the file atomically. NumPy has no bf16 or fp8, so those are ErrorKind::unsupported.
void save_npy(const std::string& path, const HostArray& array);

} // namespace baregpu
