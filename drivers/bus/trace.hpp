#pragma once

#include "base/file.hpp"
#include "drivers/bus/pci_function.hpp"

#include <optional>

namespace baregpu::bus {

/// docs/traces.md says what each kind keeps in a record's fields.
enum class TraceKind {
  open,
  close,
  stage,
  error,
  time,
  sleep,
  config_read,
  config_write,
  bar_info,
  bar_map,
  bar_resize,
  bar_read,
  bar_write,
  dma_allocate,
  dma_free,
  dma_read,
  dma_write,
  staging_open,
  staging_send,
  staging_receive,
  staging_start,
  staging_check,
  usb,
  interrupts_enable,
  interrupt_wait,
  reset,
};

/// One call on a PciFunction or on something that it gave out.
struct TraceRecord {
  Duration time{}; ///< When the call began, since the function was opened.
  TraceKind kind = TraceKind::open;
  std::uint32_t target = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t value = 0;
  Bytes data;
};

/// Bits of an `open` record's offset.
inline constexpr std::uint64_t trace_slow_round_trips = 1;
inline constexpr std::uint64_t trace_interrupts = 2;
/// An `error` record's offset, if the call was a reset.
inline constexpr std::uint64_t trace_failed_reset = 1;

using TraceSink = std::function<void(const TraceRecord&)>;

std::string_view to_string(TraceKind kind);
bool is_transfer_in(TraceKind kind);
bool is_transfer_out(TraceKind kind);

/// A line for people, such as "write BAR 5 0x378c = 0x1". describe_call() leaves out the card's answer.
std::string describe(const TraceRecord& record);
std::string describe_call(const TraceRecord& record);

/// Up to 8 bytes become the value. More become the data, and the value is their CRC-32; zeros need no data.
TraceRecord transfer_record(TraceKind kind, std::uint32_t target, std::uint64_t offset, ByteView bytes);
/// The bytes of a transfer. ErrorKind::bad_input if the record does not hold `out.size()` of them.
void transferred_bytes(const TraceRecord& record, MutableBytes out);

/// Writes a trace file as it goes, so that one cut short by a crash is still readable.
class TraceWriter : Pinned {
public:
  explicit TraceWriter(std::string path);
  ~TraceWriter();

  void write(const TraceRecord& record);
  void flush();

private:
  std::string path_;
  FileDescriptor file_;
  std::string pending_;
};

/// Reads a text file or pipe a line at a time.
class LineReader : Pinned {
public:
  explicit LineReader(std::string path);

  /// Valid until the next call. A last line with no end counts as cut off, and is dropped.
  std::optional<std::string_view> next();
  /// ErrorKind::bad_input, naming the file and the line.
  [[noreturn]] void reject(std::string_view why) const;
  std::uint64_t line_number() const { return line_number_; }

private:
  std::string path_;
  FileDescriptor file_;
  std::string buffer_;
  std::size_t start_ = 0;
  std::uint64_t line_number_ = 0;
};

/// Whether a first line is that of a baregpu trace. One of another version is rejected.
bool is_trace_header(const LineReader& lines, std::string_view line);
TraceRecord parse_record(const LineReader& lines, std::string_view line);

class TraceReader {
public:
  explicit TraceReader(std::string path);

  std::optional<TraceRecord> next();
  std::uint64_t line_number() const { return lines_.line_number(); }

private:
  LineReader lines_;
};

} // namespace baregpu::bus
