#include "cli/inspect_output.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

using workbench::Readings;

struct Sensor {
  const char* key;
  std::string_view label;
  std::string_view heading;
  std::string_view unit;
  std::optional<double> Readings::* value;
};

constexpr Sensor sensors[] = {
    {"shader_clock_mhz", "shader clock", "core", "MHz", &Readings::shader_megahertz},
    {"memory_clock_mhz", "memory clock", "mem", "MHz", &Readings::memory_megahertz},
    {"shader_busy_percent", "shaders busy", "core", "%", &Readings::shader_busy_percent},
    {"memory_busy_percent", "memory busy", "mem", "%", &Readings::memory_busy_percent},
    {"temperature_c", "temperature", "core", "C", &Readings::celsius},
    {"memory_temperature_c", "memory temperature", "mem", "C", &Readings::memory_celsius},
    {"power_w", "power", "power", "W", &Readings::watts},
    {"power_limit_w", "power limit", "limit", "W", &Readings::limit_watts},
    {"fan_rpm", "fan", "fan", "rpm", &Readings::fan_rpm},
};

template <typename Value> Json or_null(const std::optional<Value>& value) { return value ? Json(*value) : Json(); }

std::string size_or_absent(std::optional<std::uint64_t> bytes) { return bytes ? format_size(*bytes) : "absent"; }

/// Rings are padded with long runs of these.
std::size_t count_repeats(std::span<const workbench::Packet> packets, std::size_t first, std::size_t marked) {
  std::size_t end = first + 1;
  while (end < packets.size() && end != marked && packets[first].name == "NOP" && packets[end].name == "NOP") ++end;
  return end - first;
}

} // namespace

std::string text_of(std::span<const hw::FieldValue> fields) {
  std::vector<std::string> pieces;
  for (const hw::FieldValue& field : fields) pieces.push_back(to_string(field));
  return join(pieces, " ");
}

void put_fields(Json& object, std::span<const hw::FieldValue> fields) {
  Json values = Json::object();
  Json meanings = Json::object();
  for (const hw::FieldValue& field : fields) {
    values[field.name] = field.value;
    if (!field.meaning.empty()) meanings[field.name] = field.meaning;
  }
  object["fields"] = std::move(values);
  object["meanings"] = std::move(meanings);
}

Json show_register(Output& output, const workbench::Probe& probe, const workbench::NamedRegister& named,
                   std::uint32_t value, bool with_every_field) {
  const bool is_poison = probe.is_poison(value);
  std::vector<hw::FieldValue> fields = is_poison ? std::vector<hw::FieldValue>() : decode_fields(named.fields, value);
  Json object{
      {"name", named.name}, {"unit", named.unit}, {"offset", named.offset}, {"value", value}, {"poison", is_poison}};
  put_fields(object, fields);

  const std::string line = fmt::format("{} ({:#x}) = {:#010x}{}", named.full_name(), named.offset, value,
                                       is_poison ? "  poison: its unit is locked, asleep or absent" : "");
  if (!with_every_field) {
    std::erase_if(fields, [&](const hw::FieldValue& field) {
      return field.meaning.empty() && (field.value == 0 || (named.fields.size() == 1 && field.value == value));
    });
    output.say("  {}{}{}", line, fields.empty() ? "" : "  ", text_of(fields));
    return object;
  }
  output.say("{}", line);
  for (std::size_t index = 0; index < fields.size(); ++index) {
    const hw::Bits bits = named.fields[index].bits;
    const hw::FieldValue& field = fields[index];
    const std::string high = bits.width == 1 ? "" : fmt::format("{}:", bits.shift + bits.width - 1);
    output.say("  {:>5}  {}{}", high + std::to_string(bits.shift), to_string(hw::FieldValue{field.name, field.value}),
               field.meaning.empty() ? "" : " (" + field.meaning + ")");
  }
  return object;
}

Json show_packets(Output& output, std::span<const workbench::Packet> packets, std::size_t marked, unsigned depth) {
  Json list = Json::array();
  std::size_t next_shown = 0;
  for (std::size_t index = 0; index < packets.size(); ++index) {
    const workbench::Packet& packet = packets[index];
    if (index == next_shown) {
      const std::size_t count = count_repeats(packets, index, marked);
      next_shown += count;
      std::string line = packet.name + (count > 1 ? fmt::format(" ({} of them)", count) : "");
      if (!packet.fields.empty()) line += " " + text_of(packet.fields);
      if (!packet.problem.empty()) line += ": " + packet.problem;
      if (!packet.note.empty()) line += " (" + packet.note + ")";
      output.say("{}{:{}}{:#08x}  {}", index == marked ? "->" : "  ", "", 2 * depth, packet.address, line);
    }
    Json object{{"address", packet.address}, {"name", packet.name}, {"words", packet.words}};
    put_fields(object, packet.fields);
    if (!packet.problem.empty()) object["problem"] = packet.problem;
    if (!packet.note.empty()) object["note"] = packet.note;
    if (!packet.children.empty()) object["packets"] = show_packets(output, packet.children, SIZE_MAX, depth + 1);
    list.push_back(std::move(object));
  }
  return list;
}

Json show_ring(Output& output, workbench::Probe& probe, const workbench::Ring& ring, std::size_t history) {
  output.say("ring   {}: {}, {}, {} at {:#x}; words written {}, unread {}", ring.name, to_string(ring.format),
             ring.active ? "active" : "stopped", format_size(4 * ring.size), ring.address, ring.write,
             ring.read ? std::to_string(ring.unread()) : "unknown");
  workbench::RingContents contents;
  try {
    contents = read_ring(ring, probe.dialect(), probe.page_tables({.vmid = ring.vmid}), history);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    contents.problem = error.what();
  }
  Json object{{"name", ring.name},
              {"format", to_string(ring.format)},
              {"active", ring.active},
              {"vmid", ring.vmid},
              {"address", ring.address},
              {"size_words", ring.size},
              {"read_word", or_null(ring.read)},
              {"write_word", ring.write % ring.size},
              {"first_unread", contents.first_unread},
              {"packets", show_packets(output, contents.packets, contents.first_unread)}};
  if (!contents.problem.empty()) {
    object["problem"] = contents.problem;
    output.say("  {}", contents.problem);
  }
  return object;
}

void show_words(Output& output, std::uint64_t address, workbench::Words words) {
  constexpr std::size_t per_line = 8;
  for (std::size_t first = 0; first < words.size(); first += per_line) {
    std::string line;
    for (const std::uint32_t word : words.subspan(first, std::min(per_line, words.size() - first))) {
      line += fmt::format(" {:08x}", word);
    }
    output.say("  {:#06x} {}", address + (4 * first), line);
  }
}

Json json_of(const Readings& readings) {
  Json object;
  for (const Sensor& sensor : sensors) object[sensor.key] = or_null(readings.*sensor.value);
  object["memory_total_bytes"] = or_null(readings.memory_bytes);
  object["memory_visible_bytes"] = or_null(readings.visible_bytes);
  object["memory_used_bytes"] = or_null(readings.used_bytes);
  return object;
}

void show_readings(Output& output, const Readings& readings) {
  for (const Sensor& sensor : sensors) {
    const std::optional<double>& value = readings.*sensor.value;
    output.say("  {:<20} {}", sensor.label, value ? fmt::format("{:.6g} {}", *value, sensor.unit) : "absent");
  }
  output.say("  {:<20} {}", "memory", size_or_absent(readings.memory_bytes));
  output.say("  {:<20} {}", "memory in the BAR", size_or_absent(readings.visible_bytes));
  output.say("  {:<20} {}", "memory used", size_or_absent(readings.used_bytes));
}

void show_readings_row(Output& output, const Readings& readings, bool with_heading) {
  std::string heading;
  std::string row;
  for (const Sensor& sensor : sensors) {
    const std::optional<double>& value = readings.*sensor.value;
    heading += fmt::format("{:>9}", fmt::format("{} {}", sensor.heading, sensor.unit));
    row += fmt::format("{:>9}", value ? fmt::format("{:.6g}", *value) : "absent");
  }
  if (with_heading) output.say("{}{:>12}", heading, "used");
  output.say("{}{:>12}", row, size_or_absent(readings.used_bytes));
}

} // namespace baregpu::cli
