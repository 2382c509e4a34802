#pragma once

#include <cstdint>

namespace baregpu::nv {

/// Says where the page tables and the channels are, which otherwise only GSP knows. It lies near the start of the VRAM
/// that GSP leaves free, for tools that look at a card whose owner has died, and is erased by a close.
struct Signpost {
  static constexpr std::uint64_t alignment = 65536;

  struct Channel {
    std::uint64_t ring = 0;  ///< A GPU address.
    std::uint64_t userd = 0; ///< In VRAM.
  };

  /// "baregpu" and the layout's version.
  std::uint64_t tag = 0x01'75'70'67'65'72'61'62;
  std::uint64_t root_directory = 0; ///< In VRAM.
  Channel compute;
  Channel copy;
};

} // namespace baregpu::nv
