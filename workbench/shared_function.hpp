#pragma once

#include "drivers/bus/forwarding_function.hpp"

#include <map>
#include <vector>

namespace baregpu::workbench {

/// A card's function, as a probe and a driver share it. It keeps track of the driver's DMA memory, so that the probe
/// can read what the card finds at a bus address.
class SharedFunction final : public bus::ForwardingFunction {
public:
  SharedFunction(std::unique_ptr<bus::PciFunction> function, bool may_resize);

  bool resize_bar(unsigned index) override;
  std::unique_ptr<bus::DmaBuffer> allocate_dma(std::uint64_t size, bus::DmaLayout layout) override;
  bool reset(bus::ResetMethod method) override;

  /// Within one page. False if this process has no memory there.
  bool read_dma(bus::BusAddress address, MutableBytes out) const;
  /// How many resets the host has been asked for and has done.
  unsigned reset_count() const { return reset_count_; }

  /// Called before each reset, if set.
  std::function<void()> before_reset;

private:
  class Memory;

  bool may_resize_;
  std::map<unsigned, bool> resized_;
  std::vector<bus::DmaBuffer*> buffers_;
  unsigned reset_count_ = 0;
};

} // namespace baregpu::workbench
