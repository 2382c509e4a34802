#include "drivers/bus/replay_function.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "drivers/bus/staging.hpp"

#include <algorithm>
#include <array>

namespace baregpu::bus {
namespace {

bool is_same_call(const TraceRecord& recorded, const TraceRecord& call) {
  if (recorded.kind != call.kind || recorded.target != call.target || recorded.offset != call.offset) return false;
  // For these the size is the answer, or follows from the time.
  const bool size_is_free = call.kind == TraceKind::bar_info || call.kind == TraceKind::bar_map ||
                            call.kind == TraceKind::staging_open || call.kind == TraceKind::interrupt_wait;
  const bool value_is_given = is_transfer_out(call.kind) || call.kind == TraceKind::config_write;
  return (size_is_free || recorded.size == call.size) && (!value_is_given || recorded.value == call.value);
}

Error recorded_error(const TraceRecord& record) {
  const std::string_view text = as_text(record.data);
  for (int number = 0; number <= static_cast<int>(ErrorKind::check_failed); ++number) {
    const auto kind = static_cast<ErrorKind>(number);
    const std::string prefix = fmt::format("{}: ", to_string(kind));
    if (text.starts_with(prefix)) return {kind, std::string(text.substr(prefix.size()))};
  }
  return {ErrorKind::device_fault, std::string(text)};
}

std::vector<DmaSegment> segments_in(const TraceRecord& record, std::uint64_t size) {
  std::vector<DmaSegment> segments;
  std::uint64_t left = size;
  for (std::size_t offset = 0; offset < record.data.size(); offset += sizeof(DmaSegment)) {
    const auto segment = load<DmaSegment>(record.data, offset);
    if (segment.size == 0 || segment.size > left || (segment.size | segment.address.value) % dma_page_size != 0) break;
    left -= segments.emplace_back(segment).size;
  }
  if (left != 0 || size == 0)
    fail(ErrorKind::bad_input, "the trace's pages for buffer {} do not cover it", record.target);
  return segments;
}

} // namespace

class ReplayFunction::Handler final : public WindowHandler {
public:
  Handler(ReplayFunction& replay, TraceKind in, TraceKind out, std::uint32_t target)
      : replay_(replay), in_(in), out_(out), target_(target) {}

  void read(std::uint64_t offset, MutableBytes out) override {
    transferred_bytes(replay_.expect({.kind = in_, .target = target_, .offset = offset, .size = out.size()}), out);
  }
  void write(std::uint64_t offset, ByteView data) override {
    replay_.expect(transfer_record(out_, target_, offset, data));
  }

private:
  ReplayFunction& replay_;
  TraceKind in_;
  TraceKind out_;
  std::uint32_t target_;
};

/// Either a buffer or a staging stream.
class ReplayFunction::Memory final : public DmaBuffer, public SlotStream {
public:
  Memory(ReplayFunction& replay, TraceRecord record, std::uint64_t size, TraceKind in, TraceKind out)
      : replay_(replay), record_(std::move(record)), segments_(segments_in(record_, size)),
        handler_(replay, in, out, record_.target) {}

  ~Memory() override {
    try {
      replay_.expect({.kind = TraceKind::dma_free, .target = record_.target});
    } catch (const Error& error) {
      log(LogLevel::debug, "{}", error.what());
    }
  }

  std::span<const DmaSegment> segments() const override { return segments_; }
  Window window() override { return Window::through(handler_, record_.value); }
  std::size_t slot_count() const override { return record_.value; }
  std::uint64_t slot_size() const override { return record_.size; }
  void send(std::size_t slot, ByteView data) override { handler_.write(slot, data); }
  void receive(std::size_t slot, MutableBytes out) override { handler_.read(slot, out); }

private:
  ReplayFunction& replay_;
  TraceRecord record_;
  std::vector<DmaSegment> segments_;
  Handler handler_;
};

class ReplayFunction::Paced final : public PacedStream {
public:
  Paced(ReplayFunction& replay, const TraceRecord& record)
      : replay_(replay), id_(record.target),
        memory_(replay, record, record.size, TraceKind::staging_receive, TraceKind::staging_send) {}

  std::span<const DmaSegment> segments() const override { return memory_.segments(); }

  void upload(ByteView data, const Engine& engine) override {
    call_back(data.size(), engine);
    memory_.send(0, data);
  }
  void download(MutableBytes out, const Engine& engine) override {
    call_back(out.size(), engine);
    memory_.receive(0, out);
  }

private:
  bool next_is(TraceKind kind) {
    replay_.skip_to_call();
    return replay_.next_ && replay_.next_->kind == kind;
  }

  static std::vector<Step> steps_in(const TraceRecord& record) {
    std::vector<Step> steps;
    std::uint64_t left = record.size;
    for (std::size_t offset = 0; offset < record.data.size(); offset += 6 * sizeof(std::uint64_t)) {
      const auto words = load<std::array<std::uint64_t, 6>>(record.data, offset);
      if (words[3] > left) fail(ErrorKind::bad_input, "the trace's steps are longer than their transfer");
      left -= words[3];
      steps.push_back({{words[0], low32(words[1])}, words[2], words[3], {words[4], low32(words[5])}});
    }
    return steps;
  }

  void call_back(std::uint64_t size, const Engine& engine) {
    try {
      while (next_is(TraceKind::staging_start) || next_is(TraceKind::staging_check)) {
        if (next_is(TraceKind::staging_start)) {
          engine.start(steps_in(replay_.expect({.kind = TraceKind::staging_start, .target = id_, .size = size})));
        } else {
          replay_.expect({.kind = TraceKind::staging_check, .target = id_});
          engine.check();
        }
      }
    } catch (const Error&) {
      // The transfer recorded the same error as it passed through.
      if (next_is(TraceKind::error)) replay_.advance();
      throw;
    }
  }

  ReplayFunction& replay_;
  std::uint32_t id_;
  Memory memory_;
};

ReplayFunction::ReplayFunction(const std::string& path) : reader_(path), next_(reader_.next()) {
  while (next_ && next_->kind == TraceKind::usb) next_ = reader_.next();
  if (!next_ || next_->kind != TraceKind::open || next_->size != 0) {
    fail(ErrorKind::bad_input, "{} does not start where one of baregpu's drivers opened a card", path);
  }
  name_ = as_text(next_->data);
  limits_ = {next_->value, (next_->offset & trace_slow_round_trips) != 0, (next_->offset & trace_interrupts) != 0};
  if (next_->target != 0) limits_.shared_bus = this;
  advance();
}

ReplayFunction::~ReplayFunction() = default;

void ReplayFunction::advance() {
  try {
    do {
      if (next_->kind == TraceKind::stage) last_stage_ = as_text(next_->data);
      time_ = std::max(time_, next_->time);
      next_ = reader_.next();
    } while (next_ && (next_->kind == TraceKind::stage || next_->kind == TraceKind::usb));
  } catch (const Error& error) {
    failure_ = error;
    throw;
  }
}

void ReplayFunction::skip_to_call() {
  require_no_divergence();
  while (next_ && next_->kind == TraceKind::time) advance();
}

void ReplayFunction::diverge(std::string_view what_happened) {
  const std::string recorded = next_ ? describe(*next_) : "nothing more";
  failure_.emplace(ErrorKind::check_failed,
                   fmt::format("the driver leaves the trace at line {}{}: the trace has {}, but the driver {}",
                               reader_.line_number(), last_stage_.empty() ? "" : ", after the stage " + last_stage_,
                               recorded, what_happened));
  throw Error(*failure_);
}

TraceRecord ReplayFunction::expect(const TraceRecord& call) {
  skip_to_call();
  const bool failed = next_ && next_->kind == TraceKind::error && call.kind != TraceKind::dma_free;
  if (!failed && !(next_ && is_same_call(*next_, call))) diverge("did " + describe_call(call));
  TraceRecord record = *next_;
  advance();
  ++matched_;
  if (failed) throw recorded_error(record);
  return record;
}

void ReplayFunction::require_no_divergence() const {
  if (failure_) throw Error(*failure_);
}

void ReplayFunction::require_finished() {
  skip_to_call();
  if (next_ && next_->kind != TraceKind::close) diverge("has finished");
}

Duration ReplayFunction::now() {
  if (!failure_ && next_ && next_->kind == TraceKind::time) advance();
  return time_;
}

void ReplayFunction::sleep(Duration duration) {
  expect({.kind = TraceKind::sleep, .size = static_cast<std::uint64_t>(std::max(duration, Duration{}).count())});
}

void ReplayFunction::idle(Duration /*waited*/, Duration remaining) {
  // With no recorded time to come, this wait was not in the trace. It must still end.
  if (failure_ || !next_ || next_->kind != TraceKind::time) time_ += std::min<Duration>(remaining, 1s);
}

std::uint32_t ReplayFunction::read_config(std::uint32_t offset, unsigned size) {
  return low32(expect({.kind = TraceKind::config_read, .offset = offset, .size = size}).value);
}

void ReplayFunction::write_config(std::uint32_t offset, unsigned size, std::uint32_t value) {
  expect({.kind = TraceKind::config_write, .offset = offset, .size = size, .value = value});
}

BarInfo ReplayFunction::bar(unsigned index) {
  const TraceRecord record = expect({.kind = TraceKind::bar_info, .target = index});
  return {{record.value}, record.size};
}

Window ReplayFunction::map_bar(unsigned index) {
  const std::uint64_t size = expect({.kind = TraceKind::bar_map, .target = index}).size;
  auto& handler = bars_[index];
  if (!handler) handler = std::make_unique<Handler>(*this, TraceKind::bar_read, TraceKind::bar_write, index);
  return Window::through(*handler, size);
}

bool ReplayFunction::resize_bar(unsigned index) {
  return expect({.kind = TraceKind::bar_resize, .target = index}).value != 0;
}

std::unique_ptr<DmaBuffer> ReplayFunction::allocate_dma(std::uint64_t size, DmaLayout layout) {
  const TraceRecord record = expect({.kind = TraceKind::dma_allocate,
                                     .target = next_buffer_,
                                     .offset = layout == DmaLayout::contiguous,
                                     .size = size});
  ++next_buffer_;
  if (record.value < size) fail(ErrorKind::bad_input, "the trace's buffer {} is too small", record.target);
  if (layout == DmaLayout::contiguous && segments_in(record, record.value).size() != 1) {
    fail(ErrorKind::bad_input, "the trace's buffer {} is not contiguous", record.target);
  }
  return std::make_unique<Memory>(*this, record, record.value, TraceKind::dma_read, TraceKind::dma_write);
}

std::unique_ptr<StagingStream> ReplayFunction::open_staging() {
  const TraceRecord record = expect({.kind = TraceKind::staging_open, .target = next_buffer_});
  ++next_buffer_;
  if (record.value > 1024 || record.size > 1_GiB) fail(ErrorKind::bad_input, "the trace's staging stream is too large");
  if (record.value == 0) return std::make_unique<Paced>(*this, record);
  return std::make_unique<Memory>(*this, record, record.value * record.size, TraceKind::staging_receive,
                                  TraceKind::staging_send);
}

void ReplayFunction::enable_interrupts() { expect({.kind = TraceKind::interrupts_enable}); }

bool ReplayFunction::wait_for_interrupt(Duration /*timeout*/) {
  return expect({.kind = TraceKind::interrupt_wait}).value != 0;
}

bool ReplayFunction::reset(ResetMethod method) {
  return expect({.kind = TraceKind::reset, .target = method == ResetMethod::secondary_bus}).value != 0;
}

} // namespace baregpu::bus
