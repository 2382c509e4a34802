#pragma once

#include "drivers/nv/card.hpp"

#include <optional>

namespace baregpu::nv {

struct GspMessage {
  std::uint32_t function = 0;
  std::uint32_t result = 0;
  Bytes payload;
};

/// The two rings in host memory through which the host and GSP exchange messages.
class MessageQueues {
public:
  explicit MessageQueues(const Card& card);

  /// Says where the rings are in a GSP_ARGUMENTS_CACHED.
  void describe(MutableBytes arguments) const;

  /// Sends a message of up to 64 KiB, headers included. GSP need not be running while there is room.
  void send(std::uint32_t function, ByteView payload);
  /// The next message, if GSP has set up its ring and written one. Damage is ErrorKind::device_fault.
  std::optional<GspMessage> receive();

private:
  struct Ring {
    bus::Window memory;
    std::uint32_t first_element = 0;
    std::uint32_t element_count = 0;
    std::uint32_t position = 0; ///< The next element to write, or to read.
    std::uint32_t sequence = 0;
    /// Where, in this ring's header, its writer says how far it has read the other ring.
    std::uint32_t read_pointer = 0;

    bus::Window element(std::uint32_t ahead) const;
  };

  bool link_replies();

  const Card& card_;
  std::unique_ptr<bus::DmaBuffer> memory_;
  Ring commands_;
  Ring replies_;
};

} // namespace baregpu::nv
