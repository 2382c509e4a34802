#include "drivers/bus/trace_import.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace baregpu::bus {
namespace {

using Sink = FunctionRef<void(const TraceRecord&, std::uint64_t)>;
using Words = std::vector<std::string_view>;

constexpr std::uint32_t amd = 0x1002;
constexpr std::uint32_t nvidia = 0x10de;
constexpr std::uint32_t unknown_id = 0xffffffff;
constexpr std::size_t longest_log_line = 64_KiB;
constexpr std::size_t most_devices = 65536;

Words words_of(std::string_view line) {
  Words words = split(trim(line), ' ');
  std::erase(words, "");
  return words;
}

/// "12.000345", with up to nine decimals.
std::optional<Duration> parse_seconds(std::string_view text) {
  const auto parts = split(text, '.');
  if (parts.size() != 2 || parts[1].size() > 9) return std::nullopt;
  const auto whole = parse_unsigned(parts[0]);
  const auto fraction = parse_unsigned(fmt::format("{:0<9}", parts[1]));
  if (!whole || !fraction || *whole > 2'000'000'000) return std::nullopt;
  return std::chrono::seconds(*whole) + Duration(*fraction);
}

class Importer {
public:
  Importer(LineReader& lines, Sink sink) : lines_(lines), sink_(sink) {}

  void read_line(std::string_view line) {
    if (line.size() > longest_log_line) lines_.reject("the line is too long for one of Linux's traces");
    const Words words = words_of(line);
    if (words.empty() || words[0].starts_with('#')) return;
    if (words[0] == "PCIDEV") return read_device(words);
    if (words[0] == "MAP" && words.size() == 8) return read_map(words);
    if ((words[0] == "R" || words[0] == "W") && words.size() <= 8) return read_access(words);
    if (words[0] == "MARK" || words[0] == "UNKNOWN") return mark(words, line);
    for (std::size_t index = 1; index < words.size(); ++index) {
      // perf puts the subsystem's name first.
      if (words[index].ends_with("amdgpu_device_rreg:") || words[index].ends_with("amdgpu_device_wreg:")) {
        return read_event(words, index);
      }
    }
  }

  std::string_view format() const { return format_; }

private:
  struct Device {
    std::uint32_t id = 0; ///< As config space has it: the vendor in the low half.
    std::array<BarInfo, 6> bars;
  };

  std::uint64_t number(std::string_view text, std::string_view prefix = "") const {
    if (text.ends_with(',')) text.remove_suffix(1);
    const auto value = parse_unsigned(fmt::format("{}{}", prefix, text));
    if (!value) lines_.reject(fmt::format("'{}' is not a number", text));
    return *value;
  }

  void emit(TraceRecord record, std::optional<Duration> time) {
    if (!start_) start_ = time;
    if (time) latest_ = std::max(latest_, *time - *start_);
    record.time = latest_;
    sink_(record, lines_.line_number());
  }

  void open(std::string_view format, std::uint32_t id) {
    if (!format_.empty()) return;
    format_ = format;
    emit({.kind = TraceKind::open, .size = id, .data = copy_bytes(text_bytes(format))}, std::nullopt);
  }

  /// PCIDEV bus+slot vendor+device irq, then seven starts and seven lengths, all in bare hexadecimal.
  void read_device(const Words& words) {
    if (words.size() < 18) lines_.reject("a PCIDEV line has at least 18 fields");
    has_device_list_ = true;
    const std::uint32_t id = std::rotl(low32(number(words[2], "0x")), 16);
    if (((id & 0xffff) != amd && (id & 0xffff) != nvidia) || devices_.size() == most_devices) return;
    Device& device = devices_.emplace_back(Device{id});
    for (std::size_t index = 0; index < device.bars.size(); ++index) {
      device.bars[index] = {{number(words[4 + index], "0x") & ~std::uint64_t{0xf}}, number(words[11 + index], "0x")};
    }
  }

  /// MAP time id physical virtual length pc pid
  void read_map(const Words& words) {
    if (maps_.size() < most_devices) maps_[number(words[2])] = number(words[3]);
  }

  /// R|W width time map physical value pc pid
  void read_access(const Words& words) {
    if (words.size() != 8) lines_.reject("an access has eight fields");
    TraceRecord record{.kind = words[0] == "R" ? TraceKind::bar_read : TraceKind::bar_write,
                       .offset = number(words[4]),
                       .size = number(words[1]),
                       .value = number(words[5])};
    const auto time = parse_seconds(words[2]);
    if (!time || !std::has_single_bit(record.size) || record.size > 8) lines_.reject("a bad width or time");
    if (has_device_list_) {
      if (!place_in_bar(record)) return;
    } else {
      // Without the list that trace_pipe starts with, a mapping has to stand for a BAR.
      record.target = low32(number(words[3]));
      if (const auto map = maps_.find(record.target); map != maps_.end()) record.offset -= map->second;
    }
    open("mmiotrace", has_device_list_ ? devices_.front().id : unknown_id);
    emit(record, time);
  }

  bool place_in_bar(TraceRecord& record) {
    for (const Device& device : devices_) {
      for (std::uint32_t index = 0; index < device.bars.size(); ++index) {
        const std::uint64_t offset = record.offset - device.bars[index].address.value;
        if (offset >= device.bars[index].size) continue;
        record.target = index;
        record.offset = offset;
        devices_ = {Device(device)};
        return true;
      }
    }
    return false;
  }

  /// A user's marker, a count of lost events, or an instruction that the tracer could not decode.
  void mark(const Words& words, std::string_view line) {
    if (format_.empty() || words.size() < 3) return;
    const std::string_view text = words[0] == "MARK" ? line.substr(words[2].data() - line.data()) : line;
    emit({.kind = TraceKind::stage, .data = copy_bytes(text_bytes(trim(text)))}, parse_seconds(words[1]));
  }

  /// ... time: event: device, dword index, value
  void read_event(const Words& words, std::size_t event) {
    if (words.size() != event + 4) lines_.reject("a register event has three values");
    const std::uint32_t id = (low32(number(words[event + 1])) << 16) | amd;
    if (devices_.empty()) devices_.push_back({id});
    if (devices_.front().id != id) return;
    open("amdgpu", id);
    constexpr std::uint32_t register_bar = 5;
    const bool is_read = words[event].ends_with("rreg:");
    emit({.kind = is_read ? TraceKind::bar_read : TraceKind::bar_write,
          .target = register_bar,
          .offset = number(words[event + 2]) * 4,
          .size = 4,
          .value = number(words[event + 3])},
         parse_seconds(words[event - 1].substr(0, words[event - 1].find(':'))));
  }

  LineReader& lines_;
  Sink sink_;
  std::string_view format_;
  bool has_device_list_ = false;
  std::vector<Device> devices_;
  std::map<std::uint64_t, std::uint64_t> maps_;
  std::optional<Duration> start_;
  Duration latest_{};
};

} // namespace

std::string_view read_any_trace(const std::string& path, Sink sink) {
  LineReader lines(path);
  auto line = lines.next();
  if (line && is_trace_header(lines, *line)) {
    while ((line = lines.next())) sink(parse_record(lines, *line), lines.line_number());
    return "baregpu";
  }
  Importer importer(lines, sink);
  for (; line; line = lines.next()) importer.read_line(*line);
  if (importer.format().empty()) {
    fail(ErrorKind::bad_input, "{} is not a baregpu trace, and has no GPU access from mmiotrace or amdgpu's events",
         path);
  }
  return importer.format();
}

} // namespace baregpu::bus
