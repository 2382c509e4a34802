#pragma once

#include "base/bytes.hpp"

/// tinygrad's remote PCI protocol, and the commands that baregpu adds to it. docs/mock-servers.md describes both.
namespace baregpu::bus::remote {

enum class Command : std::uint8_t {
  probe = 0,
  map_bar = 1,
  config_read = 3,
  config_write = 4,
  reset = 5,
  bar_read = 6,
  bar_write = 7,
  allocate = 8,
  memory_read = 9,
  memory_write = 10,
  resize_bar = 11,
  ping = 12,

  // Only for a server that answers a ping with `extension_magic`.
  claim = 0x80,
  free,
  sleep,
  idle,
  enable_interrupts,
  wait_for_interrupt,
  reset_by_method,
  allocate_shared,
  report,

  // Only for a server that claims "buffers". They say what hcq::Observer is told, and all but the last have no reply.
  buffer_allocated,
  buffer_written,
  buffer_freed,
  buffer_unmapped,
  kernel_loading,
  explain_fault,
};

inline constexpr std::uint64_t extension_magic = 0x7570'6765'7261'62; // "baregpu"
inline constexpr std::uint64_t extension_version = 1;

/// The most that one request may read or write, and that one buffer may hold.
inline constexpr std::uint64_t longest_transfer = 256 << 20;
inline constexpr std::uint64_t largest_buffer = std::uint64_t{8} << 30;

struct [[gnu::packed]] Request {
  Command command = Command::ping;
  std::uint32_t device = 0;
  std::uint32_t target = 0; ///< A BAR, or a buffer's handle.
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  std::uint64_t third = 0;
};
static_assert(sizeof(Request) == 33);

/// After a failure, `first` is the length of the message that follows. An extended server puts one more than the
/// ErrorKind in `second`.
struct [[gnu::packed]] Reply {
  std::uint8_t failed = 0;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
};
static_assert(sizeof(Reply) == 17);

} // namespace baregpu::bus::remote
