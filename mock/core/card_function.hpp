#pragma once

#include "mock/core/card.hpp"

namespace baregpu::mock {

/// A driver's hold on a card in the same process. The card outlives it, so another can be opened on what it leaves.
class CardFunction final : public bus::PciFunction {
public:
  explicit CardFunction(Card& card, std::string name = "mock");
  ~CardFunction() override;

  /// As if the driver's process died: its DMA is revoked, and each later access is ErrorKind::device_lost.
  void kill();
  /// Dies in place of the `count`th config or BAR access from now.
  void kill_at_access(std::uint64_t count) { accesses_left_ = count; }

  /// Lets the card reach whole pages of the caller's, which must outlive the result.
  std::unique_ptr<bus::DmaBuffer> map_dma(MutableBytes memory, bus::DmaLayout layout);

  std::string name() const override { return name_; }
  bus::BusLimits limits() const override;
  Clock& clock() override { return card_.host().clock(); }
  std::uint32_t read_config(std::uint32_t offset, unsigned size) override;
  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) override;
  bus::BarInfo bar(unsigned index) override { return card_.bar(index); }
  bus::Window map_bar(unsigned index) override;
  bool resize_bar(unsigned index) override;
  std::unique_ptr<bus::DmaBuffer> allocate_dma(std::uint64_t size, bus::DmaLayout layout) override;
  void enable_interrupts() override;
  bool wait_for_interrupt(Duration timeout) override;
  bool reset(bus::ResetMethod method) override;

private:
  class BarHandler;
  class Memory;

  /// The card, while this function lives.
  Card& reach();
  Card& access();

  Card& card_;
  std::string name_;
  std::array<std::unique_ptr<BarHandler>, 6> bars_;
  std::optional<std::uint64_t> accesses_left_;
  bool killed_ = false;
};

} // namespace baregpu::mock
