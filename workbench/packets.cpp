#include "workbench/packets.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "drivers/nv/family.hpp"
#include "hw/nv/registers.hpp"
#include "workbench/packet_decoder.hpp"
#include "workbench/page_tables.hpp"

#include <algorithm>
#include <cctype>

namespace baregpu::workbench {
namespace {

constexpr std::string_view format_names[] = {"pm4", "sdma", "aql", "gpfifo", "pushbuffer"};
/// Chained buffers count as nested ones, and may form a loop.
constexpr unsigned deepest_nesting = 8;

const PacketReader& reader_of(PacketFormat format) {
  static const PacketReader* const readers[] = {&pm4_reader, &sdma_reader, &aql_reader, &gpfifo_reader,
                                                &pushbuffer_reader};
  return *readers[static_cast<std::size_t>(format)];
}

std::vector<std::uint32_t> parse_text(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter == '\t' || letter == '\r' || letter == ','; }, ' ');
  std::vector<std::uint32_t> words;
  std::size_t line_number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++line_number;
    for (std::string_view word : split(line.substr(0, line.find('#')), ' ')) {
      if (word.empty()) continue;
      const bool has_prefix = word.starts_with("0x") || word.starts_with("0X");
      const auto value = parse_unsigned("0x" + std::string(word.substr(has_prefix ? 2 : 0)));
      if (!value || *value > UINT32_MAX) {
        fail(ErrorKind::bad_input, "line {}: '{}' is not a hexadecimal word", line_number, word.substr(0, 40));
      }
      words.push_back(static_cast<std::uint32_t>(*value));
    }
  }
  return words;
}

} // namespace

std::string_view to_string(PacketFormat format) { return format_names[static_cast<std::size_t>(format)]; }

PacketFormat parse_packet_format(std::string_view name) {
  const auto* found = std::ranges::find(format_names, name);
  if (found == std::end(format_names)) {
    fail(ErrorKind::usage, "'{}' is not a format: use pm4, sdma, aql, gpfifo or pushbuffer", name);
  }
  return static_cast<PacketFormat>(found - std::begin(format_names));
}

Dialect dialect_of(std::string_view chip) {
  using namespace hw::nv;
  if (chip == "gfx942" || chip == "gfx950") return {.graphics_core = {9, 4, 3}};
  if (chip.size() == 7 && chip.starts_with("gfx110")) return {.graphics_core = {11, 0, 0}};
  if (chip.size() == 7 && chip.starts_with("gfx120")) return {.graphics_core = {12, 0, 0}};
  for (const std::uint32_t architecture : {NV_PMC_BOOT_42_ARCHITECTURE_GA100, NV_PMC_BOOT_42_ARCHITECTURE_AD100,
                                           NV_PMC_BOOT_42_ARCHITECTURE_GH100, NV_PMC_BOOT_42_ARCHITECTURE_GB200}) {
    const nv::Family& family = nv::family_of(architecture, architecture == NV_PMC_BOOT_42_ARCHITECTURE_GH100 ? 0 : 2);
    if (chip.size() == 5 && chip.starts_with(family.name_prefix)) return {.family = &family};
  }
  fail(ErrorKind::usage, "'{}' is not a chip that baregpu knows, such as gfx1100, gfx942 or ad102", chip);
}

std::size_t packet_length(PacketFormat format, const Dialect& dialect, Words words) {
  return reader_of(format).length(dialect, words);
}

std::vector<Packet> PacketDecoder::decode(PacketFormat format, Words words, std::uint64_t address) {
  std::vector<Packet> packets;
  while (!words.empty()) {
    const std::size_t length = packet_length(format, dialect_, words);
    const Words taken = words.first(std::clamp<std::size_t>(length, 1, words.size()));
    Packet& packet = packets.emplace_back(Packet{.address = address, .words = {taken.begin(), taken.end()}});
    if (length == 0) {
      packet.name = "INVALID";
      packet.problem = fmt::format("{:#010x} starts no {} packet that baregpu knows", words[0], to_string(format));
    } else if (length > words.size()) {
      packet.name = "TRUNCATED";
      packet.problem =
          fmt::format("{:#010x} starts a packet of {} words, and {} are left", words[0], length, words.size());
    } else {
      reader_of(format).describe(*this, packet);
    }
    words = words.subspan(taken.size());
    address += taken.size_bytes();
  }
  return packets;
}

std::optional<std::vector<std::uint32_t>> PacketDecoder::fetch(Packet& packet, std::uint64_t address,
                                                               std::uint64_t word_count) {
  if (memory_ == nullptr) return std::nullopt;
  if (word_count > words_left_ || depth_ == deepest_nesting) {
    packet.note = depth_ == deepest_nesting ? "not followed: the buffers nest too deeply"
                                            : fmt::format("not followed: at most {} words are", most_decoded_words);
    return std::nullopt;
  }
  words_left_ -= word_count;
  std::vector<std::uint32_t> words(word_count);
  if (const auto problem = memory_->read(address, std::as_writable_bytes(std::span(words)))) {
    packet.note = "not followed: " + *problem;
    return std::nullopt;
  }
  return words;
}

void PacketDecoder::follow(Packet& packet, PacketFormat format, std::uint64_t address, std::uint64_t word_count) {
  const auto words = fetch(packet, address, word_count);
  if (!words) return;
  ++depth_;
  packet.children = decode(format, *words, address);
  --depth_;
}

std::vector<Packet> decode_packets(PacketFormat format, const Dialect& dialect, Words words, std::uint64_t address,
                                   const PageWalker* memory) {
  return PacketDecoder(dialect, memory).decode(format, words, address);
}

std::optional<PacketFormat> guess_format(const Dialect& dialect, Words words) {
  // From the format that the fewest other words would pass for.
  for (const PacketFormat format :
       {PacketFormat::pm4, PacketFormat::sdma, PacketFormat::aql, PacketFormat::pushbuffer}) {
    const std::vector<Packet> packets = decode_packets(format, dialect, words, 0, nullptr);
    if (std::ranges::all_of(packets, [](const Packet& packet) { return packet.problem.empty(); })) return format;
  }
  return std::nullopt;
}

std::vector<std::uint32_t> parse_words(std::span<const std::byte> file) {
  const std::string_view text = as_text(file);
  // Comments may hold UTF-8. Packets nearly always hold a control character, if only a zero.
  const auto is_text = [](unsigned char letter) { return letter >= ' ' || std::isspace(letter) != 0; };
  std::vector<std::uint32_t> words;
  if (std::ranges::all_of(text, is_text)) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    words = parse_text(std::string(text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0)));
  } else if (file.size() % 4 != 0) {
    fail(ErrorKind::bad_input, "its {} bytes are neither text nor whole words", file.size());
  } else {
    for (std::size_t at = 0; at < file.size(); at += 4) words.push_back(load<std::uint32_t>(file, at));
  }
  if (words.empty() || words.size() > most_decoded_words) {
    fail(ErrorKind::bad_input, "it has {} words, and may have from 1 to {}", words.size(), most_decoded_words);
  }
  return words;
}

} // namespace baregpu::workbench
