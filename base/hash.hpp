#pragma once

#include "base/bytes.hpp"

#include <array>
#include <string>

namespace baregpu {

using Sha256 = std::array<std::byte, 32>;
using Sha384 = std::array<std::byte, 48>;

Sha256 sha256(ByteView bytes);
Sha384 sha384(ByteView bytes);

/// The CRC-32 of zlib and IEEE 802.3.
std::uint32_t crc32_of(ByteView bytes);

/// Two lower-case digits a byte.
std::string to_hex(ByteView bytes);

} // namespace baregpu
