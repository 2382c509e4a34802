#include "drivers/bus/tracing_function.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "drivers/bus/staging.hpp"

#include <array>

namespace baregpu::bus {
namespace {

std::uint64_t size_of(std::span<const DmaSegment> segments) {
  std::uint64_t size = 0;
  for (const DmaSegment& segment : segments) size += segment.size;
  return size;
}

} // namespace

class TracingFunction::Handler final : public WindowHandler {
public:
  Handler(TracingFunction& tracer, Window inner, bool is_bar, std::uint32_t target)
      : tracer_(tracer), inner_(inner), is_bar_(is_bar), target_(target) {}

  Window window() { return Window::through(*this, inner_.size()); }

  void read(std::uint64_t offset, MutableBytes out) override {
    tracer_.trace([&] {
      // Window::read may split a word, and the card may change it between the pieces.
      if (out.size() == 4 && offset % 4 == 0) {
        store(out, 0, inner_.read32(offset));
      } else if (out.size() == 8 && offset % 8 == 0) {
        store(out, 0, inner_.read64(offset));
      } else {
        inner_.read(offset, out);
      }
      return transfer_record(is_bar_ ? TraceKind::bar_read : TraceKind::dma_read, target_, offset, out);
    });
  }

  void write(std::uint64_t offset, ByteView data) override {
    tracer_.trace([&] {
      if (data.size() == 4 && offset % 4 == 0) {
        inner_.write32(offset, load<std::uint32_t>(data));
      } else if (data.size() == 8 && offset % 8 == 0) {
        inner_.write64(offset, load<std::uint64_t>(data));
      } else {
        inner_.write(offset, data);
      }
      return transfer_record(is_bar_ ? TraceKind::bar_write : TraceKind::dma_write, target_, offset, data);
    });
  }

private:
  TracingFunction& tracer_;
  Window inner_;
  bool is_bar_;
  std::uint32_t target_;
};

class TracingFunction::Buffer final : public DmaBuffer {
public:
  Buffer(TracingFunction& tracer, std::unique_ptr<DmaBuffer> inner, std::uint32_t id)
      : tracer_(tracer), inner_(std::move(inner)), id_(id), handler_(tracer, inner_->window(), false, id) {}
  ~Buffer() override { tracer_.trace_end(TraceKind::dma_free, id_); }

  Window window() override { return handler_.window(); }
  std::span<const DmaSegment> segments() const override { return inner_->segments(); }

private:
  TracingFunction& tracer_;
  std::unique_ptr<DmaBuffer> inner_;
  std::uint32_t id_;
  Handler handler_;
};

class TracingFunction::Staging final : public SlotStream {
public:
  Staging(TracingFunction& tracer, std::shared_ptr<SlotStream> inner, std::uint32_t id)
      : tracer_(tracer), inner_(std::move(inner)), id_(id) {}
  ~Staging() override { tracer_.trace_end(TraceKind::dma_free, id_); }

  std::size_t slot_count() const override { return inner_->slot_count(); }
  std::uint64_t slot_size() const override { return inner_->slot_size(); }
  std::span<const DmaSegment> segments() const override { return inner_->segments(); }

  void send(std::size_t slot, ByteView data) override {
    tracer_.trace([&] {
      inner_->send(slot, data);
      return transfer_record(TraceKind::staging_send, id_, slot, data);
    });
  }

  void receive(std::size_t slot, MutableBytes out) override {
    tracer_.trace([&] {
      inner_->receive(slot, out);
      return transfer_record(TraceKind::staging_receive, id_, slot, out);
    });
  }

private:
  TracingFunction& tracer_;
  std::shared_ptr<SlotStream> inner_;
  std::uint32_t id_;
};

/// The stream calls back into the driver, so those calls are recorded for a replay to make.
class TracingFunction::Paced final : public PacedStream {
public:
  Paced(TracingFunction& tracer, std::shared_ptr<PacedStream> inner, std::uint32_t id)
      : tracer_(tracer), inner_(std::move(inner)), id_(id) {}
  ~Paced() override { tracer_.trace_end(TraceKind::dma_free, id_); }

  std::span<const DmaSegment> segments() const override { return inner_->segments(); }

  void upload(ByteView data, const Engine& engine) override {
    transfer(TraceKind::staging_send, data, engine, [&](const Engine& traced) { inner_->upload(data, traced); });
  }
  void download(MutableBytes out, const Engine& engine) override {
    transfer(TraceKind::staging_receive, out, engine, [&](const Engine& traced) { inner_->download(out, traced); });
  }

private:
  void transfer(TraceKind kind, ByteView bytes, const Engine& engine, FunctionRef<void(const Engine&)> move) {
    const auto start = [&](std::span<const Step> steps) {
      TraceRecord record{.kind = TraceKind::staging_start, .target = id_, .size = bytes.size()};
      for (const Step& step : steps) {
        const std::array<std::uint64_t, 6> words{step.ready.offset, step.ready.value, step.offset,
                                                 step.size,         step.done.offset, step.done.value};
        append(record.data, object_bytes(words));
      }
      tracer_.trace([&] { return record; });
      engine.start(steps);
    };
    const auto check = [&] {
      tracer_.trace([&] { return TraceRecord{.kind = TraceKind::staging_check, .target = id_}; });
      engine.check();
    };
    tracer_.trace([&] {
      move({start, check});
      return transfer_record(kind, id_, 0, bytes);
    });
  }

  TracingFunction& tracer_;
  std::shared_ptr<PacedStream> inner_;
  std::uint32_t id_;
};

TracingFunction::TracingFunction(std::shared_ptr<PciFunction> inner, TraceSink sink, std::optional<Duration> start)
    : inner_(std::move(inner)), sink_(std::move(sink)), start_(start.value_or(inner_->clock().now())) {
  const BusLimits offered = inner_->limits();
  sink_({
      .time = start ? inner_->clock().now() - start_ : Duration{},
      .kind = TraceKind::open,
      .target = offered.shared_bus != nullptr,
      .offset = (offered.slow_round_trips ? trace_slow_round_trips : 0) | (offered.interrupts ? trace_interrupts : 0),
      .value = offered.dma_bytes,
      .data = copy_bytes(text_bytes(inner_->name())),
  });
}

TracingFunction::~TracingFunction() { trace_end(TraceKind::close, 0); }

TraceRecord TracingFunction::trace(FunctionRef<TraceRecord()> call, TraceRecord on_error) {
  const Duration time = inner_->clock().now() - start_;
  TraceRecord record;
  try {
    record = call();
  } catch (const Error& error) {
    on_error.time = time;
    on_error.kind = TraceKind::error;
    on_error.data = copy_bytes(text_bytes(fmt::format("{}: {}", to_string(error.kind()), error.what())));
    sink_(on_error);
    throw;
  }
  record.time = time;
  sink_(record);
  return record;
}

void TracingFunction::trace_end(TraceKind kind, std::uint32_t target) noexcept {
  try {
    trace([&] { return TraceRecord{.kind = kind, .target = target}; });
  } catch (const Error& error) {
    log(LogLevel::error, "{}", error.what());
  }
}

Duration TracingFunction::now() {
  return trace([] { return TraceRecord{.kind = TraceKind::time}; }).time;
}

void TracingFunction::sleep(Duration duration) {
  trace([&] {
    inner_->clock().sleep(duration);
    return TraceRecord{.kind = TraceKind::sleep,
                       .size = static_cast<std::uint64_t>(std::max(duration, Duration{}).count())};
  });
}

void TracingFunction::mark_stage(std::string_view stage) {
  trace([&] { return TraceRecord{.kind = TraceKind::stage, .data = copy_bytes(text_bytes(stage))}; });
}

std::uint32_t TracingFunction::read_config(std::uint32_t offset, unsigned size) {
  const auto call = [&] {
    return TraceRecord{{}, TraceKind::config_read, 0, offset, size, inner_->read_config(offset, size)};
  };
  return trace(call).value;
}

void TracingFunction::write_config(std::uint32_t offset, unsigned size, std::uint32_t value) {
  trace([&] {
    inner_->write_config(offset, size, value);
    return TraceRecord{.kind = TraceKind::config_write, .offset = offset, .size = size, .value = value};
  });
}

BarInfo TracingFunction::bar(unsigned index) {
  BarInfo info;
  trace([&] {
    info = inner_->bar(index);
    return TraceRecord{.kind = TraceKind::bar_info, .target = index, .size = info.size, .value = info.address.value};
  });
  return info;
}

Window TracingFunction::map_bar(unsigned index) {
  trace([&] {
    const Window window = inner_->map_bar(index);
    if (!bars_.contains(index)) bars_[index] = std::make_unique<Handler>(*this, window, true, index);
    return TraceRecord{.kind = TraceKind::bar_map, .target = index, .size = window.size()};
  });
  return bars_.at(index)->window();
}

bool TracingFunction::resize_bar(unsigned index) {
  const auto call = [&] {
    return TraceRecord{.kind = TraceKind::bar_resize, .target = index, .value = inner_->resize_bar(index)};
  };
  return trace(call).value != 0;
}

std::unique_ptr<DmaBuffer> TracingFunction::allocate_dma(std::uint64_t size, DmaLayout layout) {
  std::unique_ptr<DmaBuffer> buffer;
  trace([&] {
    buffer = inner_->allocate_dma(size, layout);
    return TraceRecord{
        .kind = TraceKind::dma_allocate,
        .target = next_buffer_,
        .offset = layout == DmaLayout::contiguous,
        .size = size,
        .value = buffer->window().size(),
        .data = copy_bytes(std::as_bytes(buffer->segments())),
    };
  });
  return std::make_unique<Buffer>(*this, std::move(buffer), next_buffer_++);
}

std::unique_ptr<StagingStream> TracingFunction::open_staging() {
  std::shared_ptr<StagingStream> stream;
  trace([&] {
    stream = inner_->open_staging();
    const auto* slots = dynamic_cast<SlotStream*>(stream.get());
    return TraceRecord{
        .kind = TraceKind::staging_open,
        .target = next_buffer_,
        .size = slots != nullptr ? slots->slot_size() : size_of(stream->segments()),
        .value = slots != nullptr ? slots->slot_count() : 0,
        .data = copy_bytes(std::as_bytes(stream->segments())),
    };
  });
  if (auto slots = std::dynamic_pointer_cast<SlotStream>(stream)) {
    return std::make_unique<Staging>(*this, std::move(slots), next_buffer_++);
  }
  return std::make_unique<Paced>(*this, std::static_pointer_cast<PacedStream>(stream), next_buffer_++);
}

void TracingFunction::enable_interrupts() {
  trace([&] {
    inner_->enable_interrupts();
    return TraceRecord{.kind = TraceKind::interrupts_enable};
  });
}

bool TracingFunction::wait_for_interrupt(Duration timeout) {
  const auto call = [&] {
    return TraceRecord{.kind = TraceKind::interrupt_wait,
                       .size = static_cast<std::uint64_t>(std::max(timeout, Duration{}).count()),
                       .value = inner_->wait_for_interrupt(timeout)};
  };
  return trace(call).value != 0;
}

bool TracingFunction::reset(ResetMethod method) {
  const auto call = [&] {
    return TraceRecord{
        .kind = TraceKind::reset, .target = method == ResetMethod::secondary_bus, .value = inner_->reset(method)};
  };
  return trace(call, {.target = method == ResetMethod::secondary_bus, .offset = trace_failed_reset}).value != 0;
}

} // namespace baregpu::bus
