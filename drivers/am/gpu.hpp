#pragma once

#include "drivers/am/health.hpp"
#include "drivers/am/ownership.hpp"
#include "drivers/am/queues.hpp"
#include "drivers/am/sdma.hpp"
#include "hcq/kernel_tracker.hpp"

namespace baregpu::am {

/// One card's blocks, in the order in which they start, and HCQ's view of them.
class Gpu final : public hcq::Backend, public hcq::KernelTracker {
public:
  /// Changes nothing on the card, which belongs to `function`.
  Gpu(std::unique_ptr<bus::PciFunction> function, std::unique_ptr<Card> card, const Firmware& firmware);
  ~Gpu() override;

  Card& card() { return *card_; }
  Psp& psp() { return psp_; }
  const mm::VramAllocator& vram() { return gmc_.vram(); }

  /// Loads the SMU's firmware if an earlier boot got no further than the secure OS, since a reset needs the SMU.
  void revive_smu(const Firmware& firmware);
  /// The card must be cold, or clean with `warm` holding what its firmware uses.
  void start(const Firmware& firmware, const std::optional<FirmwareMemory>& warm, const bus::StageObserver& observer);

  /// Stops both queues, whoever started them. False if the compute queue outlasts even a restart of its engine.
  bool stop_queues(bool idle);

  Metrics read_metrics() { return smu_.read_metrics(smu_table_.address()); }
  void set_power_limit(std::uint32_t watts) { smu_.set_power_limit(watts); }

  DeviceInfo info() const override;
  Clock& clock() override { return function_->clock(); }
  hcq::QueueBackend& queue(Queue queue) override;
  std::unique_ptr<hcq::Allocation> allocate(std::uint64_t size, hcq::Use use) override;
  std::unique_ptr<hcq::Allocation> map_peer(hcq::Allocation& other) override;
  hcq::Staging staging() override;
  std::shared_ptr<hcq::LoadedKernel> load(const Device& device, ByteView program, std::string_view name) override;
  void flush_host_access() override { gmc_.publish(); }
  void check_health() override { health_.check(); }
  void idle(Duration waited, Duration remaining) override;
  void recover() override;
  void close(bool healthy) override;
  std::string last_kernel_started() override { return health_.last_kernel_started(); }

private:
  void start_memory();
  void start_queues();
  void test_queue(RingQueue& queue, std::string_view name);
  void stop_dma();

  std::unique_ptr<bus::PciFunction> function_;
  std::unique_ptr<Card> card_;
  bool interrupts_;
  // These take their VRAM in a fixed order, so that a warm boot finds it where the firmware expects it.
  Soc soc_;
  Gmc gmc_;
  Ih ih_;
  Psp psp_;
  Smu smu_;
  mm::VramBlock smu_table_;
  Gfx gfx_;
  Sdma sdma_;
  Health health_;

  std::unique_ptr<ComputeQueue> compute_;
  std::unique_ptr<RingQueue> copy_;
  std::unique_ptr<bus::StagingStream> staging_stream_;
  std::unique_ptr<Mapping> staging_mapping_;
  std::weak_ptr<Scratch> scratch_;
  bool dma_enabled_ = false;
  bool queues_started_ = false;
};

/// Runs one step of a boot, whose result says what was found. A failure names the step, and blames a dead link if
/// there is one.
void run_stage(std::string_view name, Link* link, const bus::StageObserver& observer, FunctionRef<std::string()> step);

} // namespace baregpu::am
