#include "workbench/rings.hpp"

#include "workbench/page_tables.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baregpu::workbench {
namespace {

/// How far back to look for each packet that is asked for.
constexpr std::uint64_t words_per_packet = 64;
constexpr std::uint64_t most_unread_words = 16384;

/// Nothing marks where a packet starts in a ring that has wrapped. This is the first word from which whole packets
/// lead to `end`.
std::size_t first_start(const Ring& ring, const Dialect& dialect, Words words, std::size_t end) {
  std::vector<bool> leads_to_end(end + 1);
  leads_to_end[end] = true;
  std::size_t first = end;
  for (std::size_t at = end; at-- > 0;) {
    const std::size_t length = packet_length(ring.format, dialect, words.subspan(at));
    if (length == 0 || length > end - at || !leads_to_end[at + length]) continue;
    leads_to_end[at] = true;
    first = at;
  }
  return first;
}

} // namespace

RingContents read_ring(const Ring& ring, const Dialect& dialect, const PageWalker& memory, std::size_t history) {
  RingContents result;
  const std::uint64_t unread = std::min(ring.unread(), most_unread_words);
  if (unread < ring.unread()) result.problem = fmt::format("only {} of the unread words are shown", unread);
  const std::uint64_t written = std::max(ring.write, ring.unread());
  const std::uint64_t read_count = std::min(written, ring.size) - ring.unread();
  const std::uint64_t before = std::min({read_count, (history + 4) * words_per_packet, most_decoded_words});
  const std::uint64_t start = (ring.write + (2 * ring.size) - ring.unread() - before) % ring.size;

  std::vector<std::uint32_t> words(before + unread);
  const MutableBytes bytes = std::as_writable_bytes(std::span(words));
  const std::uint64_t before_end = std::min<std::uint64_t>(bytes.size(), 4 * (ring.size - start));
  auto problem = memory.read(ring.address + (4 * start), bytes.first(before_end));
  if (!problem) problem = memory.read(ring.address, bytes.subspan(before_end));
  if (problem) return {.problem = "its contents cannot be read: " + *problem};

  std::size_t first = 0;
  if (written > before + ring.unread()) {
    first = first_start(ring, dialect, words, before);
    // An engine may have stopped reading in the middle of a packet.
    if (first == before) first = std::min<std::size_t>(before, first_start(ring, dialect, words, words.size()));
  }
  std::vector<std::size_t> starts_read;
  std::size_t next = first;
  while (next < before) {
    const std::size_t length =
        std::max<std::size_t>(packet_length(ring.format, dialect, Words(words).subspan(next)), 1);
    if (next + length > before) break;
    starts_read.push_back(next);
    next += length;
  }
  result.first_unread = std::min(history, starts_read.size());
  first = result.first_unread == 0 ? next : starts_read[starts_read.size() - result.first_unread];

  const std::uint64_t address = ring.address + (4 * ((start + first) % ring.size));
  result.packets = decode_packets(ring.format, dialect, Words(words).subspan(first), address, &memory);
  for (Packet& packet : result.packets)
    packet.address = ring.address + ((packet.address - ring.address) % (4 * ring.size));
  return result;
}

} // namespace baregpu::workbench
