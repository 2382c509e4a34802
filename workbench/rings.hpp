#pragma once

#include "workbench/packets.hpp"

namespace baregpu::workbench {

/// A ring as the card knows it. Sizes and positions count words.
struct Ring {
  std::string name;
  PacketFormat format = PacketFormat::pm4;
  bool active = false;
  std::uint32_t vmid = 0;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  /// Within the ring. Nothing where the card does not report it.
  std::optional<std::uint64_t> read;
  /// Larger than the size only once the ring has wrapped.
  std::uint64_t write = 0;

  std::uint64_t unread() const { return read ? (write + size - *read) % size : 0; }
};

struct RingContents {
  std::vector<Packet> packets;
  /// The engine has not read all of this packet. Past the last one if it has read them all, or does not say.
  std::size_t first_unread = 0;
  /// Why there are no packets, or not all, if so.
  std::string problem;
};

/// The last `history` packets that the engine has read, and those that it has not.
RingContents read_ring(const Ring& ring, const Dialect& dialect, const PageWalker& memory, std::size_t history);

} // namespace baregpu::workbench
