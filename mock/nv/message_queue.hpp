#pragma once

#include "mock/nv/board.hpp"

#include <deque>

namespace baregpu::mock::nv {

struct Message {
  std::uint32_t function = 0;
  std::uint32_t result = 0;
  std::uint32_t sequence = 0;
  Bytes payload;
};

/// GSP's end of the two rings in host memory: commands in, replies and events out.
class MessageQueues {
public:
  /// Follows GSP_ARGUMENTS_CACHED to the rings, checks the driver's header, and writes its own.
  MessageQueues(Board board, ByteView arguments);

  /// The next record, checked. One of the greatest length may be continued by the next.
  std::optional<Message> receive();
  /// Splits a long message into continuation records. They wait in the mock until flush() finds room.
  void send(const Message& message);
  /// False if the ring is too full for all that waits.
  bool flush();
  void damage_next_message() { damages_next_ = true; }

  /// Whether commands wait, found without any DMA that the driver could notice.
  bool has_commands();
  bool overlaps(std::uint64_t bus_address, std::uint64_t size) const;

  static constexpr std::uint32_t longest_payload = (64 << 10) - 80;

private:
  struct Ring {
    std::uint64_t start = 0; ///< Of its header, in the shared memory.
    std::uint64_t entries = 0;
    std::uint32_t count = 0;
    std::uint64_t read_pointer = 0; ///< Where it is kept.
    std::uint32_t position = 0;
    std::uint32_t sequence = 0;
  };

  Physical locate(std::uint64_t offset) const;
  std::uint32_t load32(std::uint64_t offset);
  void store32(std::uint64_t offset, std::uint32_t value);
  void queue_record(const Message& message, std::uint32_t function, ByteView payload);

  Board board_;
  std::vector<std::uint64_t> pages_;
  Ring commands_;
  Ring status_;
  std::deque<Bytes> backlog_;
  bool damages_next_ = false;
};

} // namespace baregpu::mock::nv
