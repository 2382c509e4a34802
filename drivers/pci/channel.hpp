#pragma once

#include "base/bytes.hpp"
#include "base/clock.hpp"

#include <optional>

namespace baregpu::pci {

/// A stream of bytes to the process that serves a card. One that has closed, or is silent for too long, is
/// ErrorKind::device_lost.
class Channel : Pinned {
public:
  /// Long, because a server may do a great deal of work before it answers.
  static constexpr Duration patience = 120s;

  virtual ~Channel() = default;
  virtual void send(ByteView data) = 0;
  virtual void receive(MutableBytes out, Duration timeout) = 0;
  /// The server's process, if memory can be shared with it.
  virtual std::optional<int> local_server() const { return std::nullopt; }
};

std::unique_ptr<Channel> open_tcp_channel(std::string_view address);
std::unique_ptr<Channel> open_shared_memory_channel(std::string_view name);

} // namespace baregpu::pci
