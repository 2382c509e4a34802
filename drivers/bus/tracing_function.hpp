#pragma once

#include "drivers/bus/trace.hpp"

#include <map>

namespace baregpu::bus {

/// Passes every call on to another function, and tells a sink of it. Accesses to DMA memory are included.
class TracingFunction final : public PciFunction, private Clock {
public:
  /// Times count from `start` on the inner clock, or else from now.
  TracingFunction(std::shared_ptr<PciFunction> inner, TraceSink sink, std::optional<Duration> start = {});
  ~TracingFunction() override;

  /// Marks the end of a boot stage.
  void mark_stage(std::string_view stage);

  std::string name() const override { return inner_->name(); }
  BusLimits limits() const override { return inner_->limits(); }
  Clock& clock() override { return *this; }
  std::uint32_t read_config(std::uint32_t offset, unsigned size) override;
  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) override;
  BarInfo bar(unsigned index) override;
  Window map_bar(unsigned index) override;
  bool resize_bar(unsigned index) override;
  std::unique_ptr<DmaBuffer> allocate_dma(std::uint64_t size, DmaLayout layout) override;
  std::unique_ptr<StagingStream> open_staging() override;
  void flush() override { inner_->flush(); }
  void enable_interrupts() override;
  bool wait_for_interrupt(Duration timeout) override;
  bool reset(ResetMethod method) override;

private:
  class Handler;
  class Buffer;
  class Staging;
  class Paced;

  // The clock is traced too: a driver's steps depend on what it reads there, and a replay must take the same ones.
  Duration now() override;
  void sleep(Duration duration) override;
  void idle(Duration waited, Duration remaining) override { inner_->clock().idle(waited, remaining); }

  /// Records what `call` returns, or `on_error` with the error that it throws.
  TraceRecord trace(FunctionRef<TraceRecord()> call, TraceRecord on_error = {});
  void trace_end(TraceKind kind, std::uint32_t target) noexcept;

  std::shared_ptr<PciFunction> inner_;
  TraceSink sink_;
  Duration start_;
  std::map<unsigned, std::unique_ptr<Handler>> bars_;
  std::uint32_t next_buffer_ = 0;
};

} // namespace baregpu::bus
