#pragma once

#include "base/bytes.hpp"
#include "workbench/packets.hpp"

#include <array>

/// What the decoders of the formats share.
namespace baregpu::workbench {

/// One run of decode_packets().
class PacketDecoder {
public:
  PacketDecoder(const Dialect& dialect, const PageWalker* memory) : dialect_(dialect), memory_(memory) {}

  const Dialect& dialect() const { return dialect_; }
  std::vector<Packet> decode(PacketFormat format, Words words, std::uint64_t address);
  /// Makes the packets of an indirect buffer the children of `packet`, or else says why not in its note.
  void follow(Packet& packet, PacketFormat format, std::uint64_t address, std::uint64_t word_count);
  /// Nothing if there is no memory to read, or if `packet`'s note now says why this cannot be read.
  std::optional<std::vector<std::uint32_t>> fetch(Packet& packet, std::uint64_t address, std::uint64_t word_count);

  /// The class on each of NVIDIA's subchannels, once a pushbuffer has set it.
  std::array<std::uint32_t, 8> subchannel_classes{};

private:
  const Dialect& dialect_;
  const PageWalker* memory_;
  std::size_t words_left_ = most_decoded_words;
  unsigned depth_ = 0;
};

struct PacketReader {
  /// From the first word, of which there is one, and perhaps some more. 0 if it is no packet.
  std::size_t (*length)(const Dialect& dialect, Words words);
  /// `packet` has its address and all its words.
  void (*describe)(PacketDecoder& decoder, Packet& packet);
};

extern const PacketReader pm4_reader;
extern const PacketReader aql_reader;
extern const PacketReader sdma_reader;
extern const PacketReader gpfifo_reader;
extern const PacketReader pushbuffer_reader;

} // namespace baregpu::workbench
