#pragma once

#include "drivers/am/card.hpp"
#include "drivers/mm/vram.hpp"

namespace baregpu::am {

struct Interrupt {
  std::uint32_t client = 0;
  std::uint32_t source = 0;
  std::uint32_t data[4]{};
};

/// The interrupt handler: a ring in VRAM where every block reports events.
class Ih : Pinned {
public:
  Ih(Card& card, mm::VramAllocator& vram);

  /// Starts with an empty ring. Messages reach the host only if the bus carries interrupts.
  void start(std::uint64_t dummy_page);

  /// Takes every new entry, and passes on those that `wanted` picks by client and source; the rest are not fetched.
  /// False if the ring had overflowed, so that some were lost.
  bool drain(FunctionRef<bool(std::uint32_t client, std::uint32_t source)> wanted,
             FunctionRef<void(const Interrupt&)> handle);

private:
  void clear_overflow();

  Card& card_;
  mm::VramBlock ring_;
  mm::VramBlock write_back_;
  std::uint32_t read_offset_ = 0;
};

} // namespace baregpu::am
