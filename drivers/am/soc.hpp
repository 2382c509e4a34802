#pragma once

#include "drivers/am/card.hpp"

namespace baregpu::am {

/// A slot of 8 bytes in the doorbell BAR.
struct Doorbell {
  std::uint32_t index = 0;

  /// As registers name it.
  std::uint32_t dword() const { return index * 2; }
  std::uint64_t offset() const { return std::uint64_t{index} * 8; }
};

/// The bus interface (NBIO): doorbell routing, and the host data path (HDP) through which the host writes VRAM.
class Soc : Pinned {
public:
  explicit Soc(Card& card);

  void start();
  void route_compute_doorbells();
  void route_sdma_doorbells();

  /// Makes the host's writes to VRAM visible to the GPU.
  void flush_hdp();

  Doorbell compute_doorbell() const;
  /// `engine` counts those that are present.
  static Doorbell sdma_doorbell(std::uint32_t engine);

  struct Layout;

private:
  Card& card_;
  const Layout& layout_;
  bool slow_round_trips_;
};

} // namespace baregpu::am
