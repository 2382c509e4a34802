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

/// How an engine has the HDP flushed: it writes its bit to one register and waits for it in another.
struct HdpHandshake {
  std::uint32_t request = 0; ///< In dwords.
  std::uint32_t done = 0;
  std::uint32_t compute_bit = 0;
  std::uint32_t sdma_bit = 0;
};

/// Nothing if no other card can write to this one's BAR, since the host flushes its own writes.
std::optional<HdpHandshake> hdp_handshake_for_peers(const Card& card);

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
