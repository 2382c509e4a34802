#include "drivers/bus/trace.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

namespace baregpu::bus {
namespace {

constexpr std::string_view format_name = "baregpu-trace ";
constexpr std::string_view format_version = "1";
/// Longer writes are kept as a checksum alone: nothing needs their bytes, and most are firmware.
constexpr std::uint64_t longest_kept_write = 64_KiB;
constexpr std::uint64_t longest_line = 256_MiB;

constexpr auto kind_names = std::to_array<std::string_view>({
    "open",           "close",           "stage",         "error",         "time",       "sleep",
    "config-read",    "config-write",    "bar-info",      "bar-map",       "bar-resize", "bar-read",
    "bar-write",      "dma-allocate",    "dma-free",      "dma-read",      "dma-write",  "staging-open",
    "staging-send",   "staging-receive", "staging-start", "staging-check", "usb",        "interrupts-enable",
    "interrupt-wait", "reset",
});
static_assert(kind_names.size() == static_cast<std::size_t>(TraceKind::reset) + 1);

std::optional<Bytes> from_hex(std::string_view text) {
  if (text.size() % 2 != 0) return std::nullopt;
  Bytes bytes(text.size() / 2);
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    const char* digits = &text[2 * index];
    std::uint8_t value = 0;
    if (std::from_chars(digits, digits + 2, value, 16).ptr != digits + 2) return std::nullopt;
    bytes[index] = std::byte{value};
  }
  return bytes;
}

/// A trace may come from anywhere, so its text must not reach a terminal as control codes.
std::string printable(ByteView bytes) {
  std::string text(as_text(bytes));
  std::ranges::replace_if(text, [](unsigned char each) { return each < 0x20 || each == 0x7f; }, '?');
  return text;
}

std::string describe_contents(const TraceRecord& record) {
  if (record.size <= sizeof record.value) return fmt::format("{:#0{}x}", record.value, 2 + (2 * record.size));
  if (record.value == 0) return fmt::format("{} zero bytes", record.size);
  return fmt::format("{} bytes with CRC {:08x}", record.size, record.value);
}

std::string describe_usb(const TraceRecord& record) {
  // As bus::UsbStatus has them, but with 0 for success.
  constexpr std::array failures{"", "", ", stalled", ", timed out", ", failed", ", cancelled", ", device gone"};
  const std::string pipe = record.target == 0 ? fmt::format("control {:012x}", record.offset)
                                              : fmt::format("endpoint {:#04x}", record.target);
  return fmt::format("USB {}: {} bytes {}{}", pipe, record.size, to_hex(record.data),
                     record.value < failures.size() ? failures[record.value] : ", failed");
}

std::string describe_place(const TraceRecord& record) {
  switch (record.kind) {
  case TraceKind::config_read:
  case TraceKind::config_write: return fmt::format("config {:#x}", record.offset);
  case TraceKind::bar_read:
  case TraceKind::bar_write: return fmt::format("BAR {} {:#x}", record.target, record.offset);
  case TraceKind::dma_read:
  case TraceKind::dma_write: return fmt::format("buffer {} {:#x}", record.target, record.offset);
  default: return fmt::format("staging slot {}", record.offset);
  }
}

} // namespace

std::string describe_call(const TraceRecord& record) {
  switch (record.kind) {
  case TraceKind::open:
  case TraceKind::stage:
  case TraceKind::error: return fmt::format("{} {}", to_string(record.kind), printable(record.data));
  case TraceKind::close: return "close";
  case TraceKind::time: return "read the clock";
  case TraceKind::sleep: return fmt::format("sleep {:g} ms", static_cast<double>(record.size) / 1e6);
  case TraceKind::config_read:
  case TraceKind::bar_read:
  case TraceKind::dma_read:
  case TraceKind::staging_receive: return "read " + describe_place(record);
  case TraceKind::config_write:
  case TraceKind::bar_write:
  case TraceKind::dma_write:
  case TraceKind::staging_send: return fmt::format("write {} = {}", describe_place(record), describe_contents(record));
  case TraceKind::bar_info: return fmt::format("find BAR {}", record.target);
  case TraceKind::bar_map: return fmt::format("map BAR {}", record.target);
  case TraceKind::bar_resize: return fmt::format("resize BAR {}", record.target);
  case TraceKind::dma_allocate: return fmt::format("allocate buffer {} of {} bytes", record.target, record.size);
  case TraceKind::dma_free: return fmt::format("free buffer {}", record.target);
  case TraceKind::staging_open: return fmt::format("open staging as buffer {}", record.target);
  case TraceKind::staging_start: return "start the copy engine on a paced transfer";
  case TraceKind::staging_check: return "check on the copy engine";
  case TraceKind::usb: return describe_usb(record);
  case TraceKind::interrupts_enable: return "enable interrupts";
  case TraceKind::interrupt_wait: return "wait for an interrupt";
  case TraceKind::reset: break;
  }
  return record.target != 0 ? "reset the bus" : "reset the function";
}

std::string describe(const TraceRecord& record) {
  std::string text = describe_call(record);
  if (is_transfer_in(record.kind) || record.kind == TraceKind::config_read) {
    text += " = " + describe_contents(record);
  } else if (record.kind == TraceKind::bar_info) {
    text += fmt::format(": {} at {:#x}", format_size(record.size), record.value);
  } else if (record.kind == TraceKind::bar_resize || record.kind == TraceKind::reset) {
    text += record.value != 0 ? ": done" : ": refused";
  } else if (record.kind == TraceKind::interrupt_wait) {
    text += record.value != 0 ? ": one came" : ": none came";
  }
  return text;
}

std::string_view to_string(TraceKind kind) { return kind_names.at(static_cast<std::size_t>(kind)); }

bool is_transfer_in(TraceKind kind) {
  return kind == TraceKind::bar_read || kind == TraceKind::dma_read || kind == TraceKind::staging_receive;
}

bool is_transfer_out(TraceKind kind) {
  return kind == TraceKind::bar_write || kind == TraceKind::dma_write || kind == TraceKind::staging_send;
}

TraceRecord transfer_record(TraceKind kind, std::uint32_t target, std::uint64_t offset, ByteView bytes) {
  TraceRecord record{.kind = kind, .target = target, .offset = offset, .size = bytes.size()};
  if (bytes.size() <= sizeof record.value) {
    std::ranges::copy(bytes, writable_object_bytes(record.value).begin());
  } else if (std::ranges::any_of(bytes, [](std::byte each) { return each != std::byte{}; })) {
    record.value = crc32_of(bytes);
    record.data = copy_bytes(bytes);
  }
  return record;
}

void transferred_bytes(const TraceRecord& record, MutableBytes out) {
  if (out.size() == record.size && out.size() <= sizeof record.value) {
    std::ranges::copy(object_bytes(record.value).first(out.size()), out.begin());
  } else if (out.size() == record.size && record.data.empty() && record.value == 0) {
    std::ranges::fill(out, std::byte{});
  } else if (out.size() == record.data.size() && crc32_of(record.data) == record.value) {
    std::ranges::copy(record.data, out.begin());
  } else {
    fail(ErrorKind::bad_input, "the trace's {} of {} bytes lacks its data", to_string(record.kind), record.size);
  }
}

TraceWriter::TraceWriter(std::string path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)),
      pending_(fmt::format("{}{}\n", format_name, format_version)) {
  if (!file_) fail(ErrorKind::io, "cannot write {}: {}", path_, describe_errno(errno));
  flush();
}

TraceWriter::~TraceWriter() {
  try {
    flush();
  } catch (const Error& error) {
    log(LogLevel::error, "{}", error.what());
  }
}

void TraceWriter::write(const TraceRecord& record) {
  pending_ += fmt::format("{} {} {} {:#x} {} {:#x}", record.time.count(), to_string(record.kind), record.target,
                          record.offset, record.size, record.value);
  if (!record.data.empty() && !(is_transfer_out(record.kind) && record.size > longest_kept_write)) {
    pending_ += ' ';
    pending_ += to_hex(record.data);
  }
  pending_ += '\n';
  const bool is_milestone = record.kind == TraceKind::stage || record.kind == TraceKind::error ||
                            record.kind == TraceKind::reset || record.kind == TraceKind::close;
  if (is_milestone || pending_.size() >= 4_KiB) flush();
}

void TraceWriter::flush() {
  const std::string text = std::exchange(pending_, {});
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t written = ::write(file_.get(), text.data() + done, text.size() - done);
    if (written < 0 && errno != EINTR) fail(ErrorKind::io, "cannot write {}: {}", path_, describe_errno(errno));
    done += std::max<ssize_t>(written, 0);
  }
}

LineReader::LineReader(std::string path) : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (!file_) fail(ErrorKind::io, "cannot read {}: {}", path_, describe_errno(errno));
}

std::optional<std::string_view> LineReader::next() {
  ++line_number_;
  std::size_t end = buffer_.find('\n', start_);
  while (end == std::string::npos) {
    buffer_.erase(0, std::exchange(start_, 0));
    const std::size_t held = buffer_.size();
    if (held > longest_line) reject(fmt::format("a line is longer than {}", format_size(longest_line)));
    buffer_.resize(held + 64_KiB);
    const ssize_t count = ::read(file_.get(), &buffer_[held], 64_KiB);
    if (count < 0 && errno != EINTR) fail(ErrorKind::io, "cannot read {}: {}", path_, describe_errno(errno));
    buffer_.resize(held + std::max<ssize_t>(count, 0));
    if (count == 0) {
      if (held != 0) log(LogLevel::warning, "{}: line {} has no end, so it counts as cut off", path_, line_number_);
      return std::nullopt;
    }
    if (buffer_.find('\0', held) != std::string::npos) reject("this is not text");
    end = buffer_.find('\n', held);
  }
  const std::size_t start = std::exchange(start_, end + 1);
  std::string_view line = std::string_view(buffer_).substr(start, end - start);
  // Traces are sent by mail, and saved again by editors.
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (line_number_ == 1 && line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

void LineReader::reject(std::string_view why) const {
  fail(ErrorKind::bad_input, "{}, line {}: {}", path_, line_number_, why);
}

bool is_trace_header(const LineReader& lines, std::string_view line) {
  if (!line.starts_with(format_name)) return false;
  if (line.substr(format_name.size()) != format_version) {
    lines.reject(fmt::format("this program reads only version {} of the trace format", format_version));
  }
  return true;
}

TraceRecord parse_record(const LineReader& lines, std::string_view line) {
  const auto spaces = std::ranges::count(line, ' ');
  if (spaces != 5 && spaces != 6) lines.reject("a record has six fields, and perhaps data");
  const auto fields = split(line, ' ');
  const auto number = [&](std::size_t index, std::uint64_t limit = UINT64_MAX) {
    const auto value = parse_unsigned(fields[index]);
    if (!value || *value > limit) lines.reject(fmt::format("field {} is not a number in range", index + 1));
    return *value;
  };
  const auto* const name = std::ranges::find(kind_names, fields[1]);
  if (name == kind_names.end()) lines.reject("unknown kind of record");
  auto data = from_hex(fields.size() == 7 ? fields[6] : "");
  if (!data) lines.reject("the data is not hexadecimal");
  return TraceRecord{
      .time = Duration(number(0, INT64_MAX / 4)),
      .kind = static_cast<TraceKind>(name - kind_names.begin()),
      .target = low32(number(2, UINT32_MAX)),
      .offset = number(3),
      .size = number(4),
      .value = number(5),
      .data = std::move(*data),
  };
}

TraceReader::TraceReader(std::string path) : lines_(std::move(path)) {
  if (!is_trace_header(lines_, lines_.next().value_or(""))) lines_.reject("this is not a baregpu trace");
}

std::optional<TraceRecord> TraceReader::next() {
  const auto line = lines_.next();
  if (!line) return std::nullopt;
  return parse_record(lines_, *line);
}

} // namespace baregpu::bus
