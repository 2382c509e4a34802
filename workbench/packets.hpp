#pragma once

#include "hw/amd_registers.hpp"
#include "hw/symbol.hpp"

namespace baregpu::nv {
struct Family;
}

namespace baregpu::workbench {

class PageWalker;

/// A GPFIFO is NVIDIA's ring, whose entries point to pushbuffers.
enum class PacketFormat { pm4, sdma, aql, gpfifo, pushbuffer };

std::string_view to_string(PacketFormat format);
/// ErrorKind::usage for any other name.
PacketFormat parse_packet_format(std::string_view name);

/// Whose packets they are. Each format looks at its own vendor's member.
struct Dialect {
  hw::amd::IpVersion graphics_core{11, 0, 0};
  /// Null if it is not known, which only leaves launch descriptors undecoded.
  const nv::Family* family = nullptr;
};

/// For a name such as "gfx942" or "ad102"; otherwise ErrorKind::usage.
Dialect dialect_of(std::string_view chip);

struct Packet {
  /// The GPU address, or the offset in a file, of its first word.
  std::uint64_t address = 0;
  std::string name;
  std::vector<std::uint32_t> words;
  std::vector<hw::FieldValue> fields;
  /// Why it is not a good packet, if it is not.
  std::string problem;
  /// What it points to, or why that cannot be shown.
  std::vector<Packet> children;
  std::string note;
};

using Words = std::span<const std::uint32_t>;

/// The most words that are decoded at a time, with all that they point to.
inline constexpr std::size_t most_decoded_words = std::size_t{1} << 18;

/// Never fails: what is no packet becomes one with a `problem`. Indirect buffers are followed if there is `memory`.
std::vector<Packet> decode_packets(PacketFormat format, const Dialect& dialect, Words words, std::uint64_t address,
                                   const PageWalker* memory);
/// The length of the packet that `words` start with; 0 if that is no packet.
std::size_t packet_length(PacketFormat format, const Dialect& dialect, Words words);
/// The format, other than gpfifo, in which all the words are known packets. Nothing if there is none.
std::optional<PacketFormat> guess_format(const Dialect& dialect, Words words);

/// A file's words: little-endian, or text with a hexadecimal number for each and comments after '#'.
/// Anything else is ErrorKind::bad_input.
std::vector<std::uint32_t> parse_words(std::span<const std::byte> file);

} // namespace baregpu::workbench
