#pragma once

#include "drivers/bus/trace.hpp"

#include <baregpu/error.hpp>

#include <map>

namespace baregpu::bus {

/// Acts as the card that a trace was recorded on: reads and the clock give what they gave then, and every call must
/// be the one that came next. The first that is not is ErrorKind::check_failed, as is every call after it.
class ReplayFunction final : public PciFunction, private Clock {
public:
  explicit ReplayFunction(const std::string& path);
  ~ReplayFunction() override;

  /// Throws the first divergence, which a driver may have caught or not have been told of.
  void require_no_divergence() const;
  /// Also requires that the driver has made every recorded call.
  void require_finished();
  std::uint64_t calls_matched() const { return matched_; }

  std::string name() const override { return name_; }
  BusLimits limits() const override { return limits_; }
  Clock& clock() override { return *this; }
  std::uint32_t read_config(std::uint32_t offset, unsigned size) override;
  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) override;
  BarInfo bar(unsigned index) override;
  Window map_bar(unsigned index) override;
  bool resize_bar(unsigned index) override;
  std::unique_ptr<DmaBuffer> allocate_dma(std::uint64_t size, DmaLayout layout) override;
  std::unique_ptr<StagingStream> open_staging() override;
  void enable_interrupts() override;
  bool wait_for_interrupt(Duration timeout) override;
  bool reset(ResetMethod method) override;

private:
  class Handler;
  class Memory;
  class Paced;

  Duration now() override;
  void sleep(Duration duration) override;
  void idle(Duration waited, Duration remaining) override;

  void advance();
  void skip_to_call();
  /// The recorded call, which must be like `call` in all that the driver chose.
  TraceRecord expect(const TraceRecord& call);
  [[noreturn]] void diverge(std::string_view what_happened);

  TraceReader reader_;
  std::optional<TraceRecord> next_;
  std::string name_;
  BusLimits limits_;
  Duration time_{};
  std::string last_stage_;
  std::uint64_t matched_ = 0;
  std::optional<Error> failure_;
  std::map<unsigned, std::unique_ptr<Handler>> bars_;
  std::uint32_t next_buffer_ = 0;
};

} // namespace baregpu::bus
