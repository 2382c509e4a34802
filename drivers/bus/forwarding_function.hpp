#pragma once

#include "drivers/bus/pci_function.hpp"

namespace baregpu::bus {

/// Passes every call to a function that it shares with others.
class ForwardingFunction : public PciFunction {
public:
  explicit ForwardingFunction(std::shared_ptr<PciFunction> inner) : inner_(std::move(inner)) {}

  std::string name() const override { return inner_->name(); }
  BusLimits limits() const override { return inner_->limits(); }
  Clock& clock() override { return inner_->clock(); }
  std::uint32_t read_config(std::uint32_t offset, unsigned size) override { return inner_->read_config(offset, size); }
  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) override {
    inner_->write_config(offset, size, value);
  }
  BarInfo bar(unsigned index) override { return inner_->bar(index); }
  Window map_bar(unsigned index) override { return inner_->map_bar(index); }
  bool resize_bar(unsigned index) override { return inner_->resize_bar(index); }
  std::unique_ptr<DmaBuffer> allocate_dma(std::uint64_t size, DmaLayout layout) override {
    return inner_->allocate_dma(size, layout);
  }
  std::unique_ptr<StagingStream> open_staging() override { return inner_->open_staging(); }
  void flush() override { inner_->flush(); }
  void enable_interrupts() override { inner_->enable_interrupts(); }
  bool wait_for_interrupt(Duration timeout) override { return inner_->wait_for_interrupt(timeout); }
  bool reset(ResetMethod method) override { return inner_->reset(method); }

private:
  std::shared_ptr<PciFunction> inner_;
};

} // namespace baregpu::bus
