#pragma once

#include "base/bytes.hpp"

namespace baregpu::fw {

/// Unpacks zstd or xz data, and returns anything else as it is.
/// ErrorKind::bad_input if the data is damaged or unpacks to more than `limit` bytes.
Bytes decompress(Bytes bytes, std::uint64_t limit);

} // namespace baregpu::fw
