// The commands that read a card's memory: vm and ring.
#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/inspect_command.hpp"
#include "cli/inspect_output.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

using namespace workbench;

bool has_nothing_set_up(Session& session) {
  return session.state() == CardState::cold || session.state() == CardState::stalled;
}

Json place_json(Place place) { return {{"space", to_string(place.space)}, {"address", place.address}}; }
std::string place_text(Place place) { return fmt::format("{} {:#x}", to_string(place.space), place.address); }

std::vector<std::uint32_t> read_words(const PageWalker& memory, std::uint64_t address, std::uint64_t count) {
  std::vector<std::uint32_t> words(count);
  if (const auto problem = memory.read(address, std::as_writable_bytes(std::span(words)))) {
    fail(ErrorKind::bad_input, "the words cannot be read: {}", *problem);
  }
  return words;
}

/// The options that choose an address space, and a run of words in it.
struct MemoryOptions {
  void declare(Arguments& arguments, const std::string& words_help) {
    arguments.number("--words", word_count, words_help);
    arguments.number("--vmid", vmid, "AMD: the address space");
    arguments.optional("--root", root, "NVIDIA: another driver's page directory, by its address in VRAM");
  }

  SpaceChoice choice() const {
    if (word_count > most_decoded_words) fail(ErrorKind::usage, "--words is at most {}", most_decoded_words);
    if (vmid > 15) fail(ErrorKind::usage, "the VMIDs are 0 to 15");
    return {low32(vmid), root ? std::optional(number_argument("--root", *root)) : std::nullopt};
  }

  std::uint64_t word_count = 0;
  std::uint64_t vmid = 0;
  std::optional<std::string> root;
};

class Vm final : public InspectCommand {
  void declare_own(Arguments& arguments) override {
    arguments.optional("address", address_text_, "A GPU address. Without one, all that is mapped is listed.");
    memory_.declare(arguments, "Also show this many words from the address");
  }

  void prepare() override {
    InspectCommand::prepare();
    choice_ = memory_.choice();
    if (address_text_) address_ = number_argument("an address", *address_text_);
    if (memory_.word_count != 0 && !address_text_) fail(ErrorKind::usage, "--words needs an address");
  }

  bool needs_boot(Session& session) override { return has_nothing_set_up(session) && !choice_.root; }

  void inspect(Session& session, Output& output) override {
    const PageWalker walker = session.probe().page_tables(choice_);
    const AddressSpace& space = walker.space();
    output.fields()["space"] = space.description;
    output.fields()["root"] = place_json(space.root.place);
    output.say("tables {}, from {}", space.description, place_text(space.root.place));
    if (!address_text_) return show_list(walker.list(), output);
    show_walk(walker.translate(address_), output);
    if (memory_.word_count == 0) return;
    const std::vector<std::uint32_t> words = read_words(walker, address_, memory_.word_count);
    output.fields()["words"] = words;
    show_words(output, address_, words);
  }

  static void show_list(const MappedRanges& list, Output& output) {
    Json ranges = Json::array();
    for (const MappedRange& range : list.ranges) {
      Json object{{"start", range.start}, {"size", range.size}, {"first_page", place_json(range.first_page)}};
      put_fields(object, range.flags);
      ranges.push_back(std::move(object));
      output.say("  {:#014x} {:>10}  {:<18} {}", range.start, format_size(range.size), place_text(range.first_page),
                 text_of(range.flags));
    }
    output.fields()["ranges"] = std::move(ranges);
    if (list.problem.empty()) return;
    output.fields()["problem"] = list.problem;
    output.say("the list is not whole: {}", list.problem);
  }

  void show_walk(const Translation& walk, Output& output) const {
    Json levels = Json::array();
    for (const auto& [table, index, entry] : walk.steps) {
      const std::string raw = table.entry_size == 16 ? fmt::format("{:#018x}{:016x}", entry.high, entry.low)
                                                     : fmt::format("{:#018x}", entry.low);
      const std::string_view kind = entry.page ? "page" : entry.tables.empty() ? "invalid" : "table";
      Json level{
          {"name", table.name}, {"table", place_json(table.place)}, {"index", index}, {"entry", raw}, {"kind", kind}};
      put_fields(level, entry.flags);
      levels.push_back(std::move(level));
      output.say("  {:<17} in {:<14} {}  {}{}{}", fmt::format("{}[{}]", table.name, index), place_text(table.place),
                 raw, kind, entry.flags.empty() ? "" : " ", text_of(entry.flags));
    }
    output.fields()["address"] = address_;
    output.fields()["levels"] = std::move(levels);
    output.fields()["mapped"] = walk.place.has_value();
    if (!walk.place) {
      output.fields()["problem"] = walk.problem;
      output.say("{:#x} is not mapped: {}", address_, walk.problem);
      return;
    }
    output.fields()["physical"] = place_json(*walk.place);
    output.fields()["page_size"] = walk.page_size;
    output.say("{:#x} is {}, {}", address_, place_text(*walk.place),
               walk.page_size == 0 ? "through the aperture" : "in a page of " + format_size(walk.page_size));
  }

  std::optional<std::string> address_text_;
  std::uint64_t address_ = 0;
  MemoryOptions memory_;
  SpaceChoice choice_;
};

class RingCommand final : public InspectCommand {
  void declare_own(Arguments& arguments) override {
    arguments.optional("file", path_, "Decode these words, binary or in hexadecimal, and use no device");
    arguments.optional("--format", format_text_, "pm4, sdma, aql, gpfifo or pushbuffer (default: a guess)");
    arguments.optional("--chip", chip_, "Whose packets a file holds (default: gfx1100)");
    arguments.optional("--queue", queue_, "Only the rings whose names start so, such as compute or copy");
    arguments.number("--last", history_, "How many to show of the packets that the engine has read");
    arguments.optional("--address", address_text_, "Decode the words at this GPU address, and no ring");
    memory_.declare(arguments, "How many there are at --address");
  }

  void prepare() override {
    InspectCommand::prepare();
    choice_ = memory_.choice();
    if (format_text_) format_ = parse_packet_format(*format_text_);
    if (address_text_) address_ = number_argument("--address", *address_text_);
    if (address_text_.has_value() != (memory_.word_count != 0))
      fail(ErrorKind::usage, "--address and --words go together");
    if (path_ && address_text_) fail(ErrorKind::usage, "give a file or --address, and not both");
    if (chip_ && !path_) fail(ErrorKind::usage, "--chip is for a file; a device says what it is");
    if (history_ > 4096) fail(ErrorKind::usage, "--last is at most 4096");
  }

  void run_on(runtime::Target& target, Output& output) override {
    if (!path_) return InspectCommand::run_on(target, output);
    const Dialect dialect = chip_ ? dialect_of(*chip_) : Dialect();
    const Bytes file = read_file(*path_, 16_MiB);
    try {
      for (const Packet& packet : show_buffer(dialect, parse_words(file), 0, nullptr, output)) {
        if (!packet.problem.empty()) fail(ErrorKind::bad_input, "at {:#x}: {}", packet.address, packet.problem);
      }
    } catch (const Error& error) {
      throw error.within(*path_);
    }
  }

  bool needs_boot(Session& session) override { return has_nothing_set_up(session) && !choice_.root; }

  void inspect(Session& session, Output& output) override {
    Probe& probe = session.probe();
    if (address_text_) {
      const PageWalker memory = probe.page_tables(choice_);
      show_buffer(probe.dialect(), read_words(memory, address_, memory_.word_count), address_, &memory, output);
      return;
    }
    const std::vector<Ring> rings = probe.rings();
    std::vector<std::string> names;
    output.fields()["rings"] = Json::array();
    for (const Ring& ring : rings) {
      names.push_back(fmt::format("{} ({})", ring.name, to_string(ring.format)));
      if (!ring.name.starts_with(queue_.value_or("")) || format_.value_or(ring.format) != ring.format) continue;
      output.fields()["rings"].push_back(show_ring(output, probe, ring, history_));
    }
    if (rings.empty()) output.say("no ring has been set up");
    if (!rings.empty() && output.fields()["rings"].empty()) {
      fail(ErrorKind::usage, "the card has no such ring; it has {}", join(names, ", "));
    }
  }

  std::vector<Packet> show_buffer(const Dialect& dialect, Words words, std::uint64_t address, const PageWalker* memory,
                                  Output& output) const {
    const std::optional<PacketFormat> format = format_ ? format_ : guess_format(dialect, words);
    if (!format)
      fail(ErrorKind::bad_input, "the words are not whole packets of any format; --format shows how far they go");
    std::vector<Packet> packets = decode_packets(*format, dialect, words, address, memory);
    output.fields()["format"] = to_string(*format);
    output.say("{} words of {}", words.size(), to_string(*format));
    output.fields()["packets"] = show_packets(output, packets);
    return packets;
  }

  std::optional<std::string> path_;
  std::optional<std::string> format_text_;
  std::optional<PacketFormat> format_;
  std::optional<std::string> chip_;
  std::optional<std::string> queue_;
  std::uint64_t history_ = 8;
  std::optional<std::string> address_text_;
  std::uint64_t address_ = 0;
  MemoryOptions memory_;
  SpaceChoice choice_;
};

} // namespace

std::unique_ptr<Command> make_vm() { return std::make_unique<Vm>(); }
std::unique_ptr<Command> make_ring() { return std::make_unique<RingCommand>(); }

} // namespace baregpu::cli
