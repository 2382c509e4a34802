#pragma once

#include "base/clock.hpp"
#include "drivers/bus/dma.hpp"

#include <functional>
#include <memory>
#include <string>

namespace baregpu::bus {

struct BarInfo {
  BusAddress address;     ///< 0 if it is unassigned.
  std::uint64_t size = 0; ///< 0 if the function has no such BAR.
};

/// What the path to the card can do. Drivers go by these, never by the kind of bus.
struct BusLimits {
  /// How much allocate_dma() can give in all.
  std::uint64_t dma_bytes = UINT64_MAX;
  /// A read costs far more than a byte does, and DMA memory is no quicker to reach than a BAR.
  bool slow_round_trips = false;
  /// Whether wait_for_interrupt() can end early.
  bool interrupts = false;
  /// Functions that give the same value here, other than null, reach each other's BARs and DMA memory, at the same
  /// bus addresses.
  const void* shared_bus = nullptr;
};

enum class DmaLayout { scattered, contiguous };
enum class ResetMethod { function_level, secondary_bus };

/// One PCI function: all that a driver knows of the world outside its card. Used by one thread at a time.
///
/// As on PCI, a card that has left the bus reads as all ones and ignores writes. A transport that knows it has lost
/// the card throws ErrorKind::device_lost instead.
class PciFunction : Pinned {
public:
  virtual ~PciFunction() = default;

  /// The device name, for messages.
  virtual std::string name() const = 0;
  virtual BusLimits limits() const = 0;
  virtual Clock& clock() = 0;

  /// `size` is 1, 2 or 4, and `offset` a multiple of it.
  virtual std::uint32_t read_config(std::uint32_t offset, unsigned size) = 0;
  virtual void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) = 0;

  virtual BarInfo bar(unsigned index) = 0;
  /// The whole BAR, valid for the function's life.
  virtual Window map_bar(unsigned index) = 0;
  /// Asks for the largest size that the BAR offers, before any BAR is mapped. False if the host refuses.
  virtual bool resize_bar(unsigned index) = 0;

  /// `size` is rounded up to pages. ErrorKind::out_of_memory if there is too little, or none with that layout.
  virtual std::unique_ptr<DmaBuffer> allocate_dma(std::uint64_t size, DmaLayout layout) = 0;
  /// By default, a few slots from allocate_dma().
  virtual std::unique_ptr<StagingStream> open_staging();

  /// Writes are posted: they keep their order, but may be held back and batched until a read, a config access, a
  /// wait on clock(), or this call. Call it after a doorbell.
  virtual void flush() { release_barrier(); }

  /// Enables one MSI vector, if limits() has interrupts.
  virtual void enable_interrupts() = 0;
  /// Sleeps until an interrupt arrives or `timeout` passes. True if one has arrived since the last call.
  virtual bool wait_for_interrupt(Duration timeout) = 0;

  /// Resets the function, waits until it answers and restores its BARs. False if the host does not offer the method.
  virtual bool reset(ResetMethod method) = 0;
};

/// Told the name of each boot stage as a driver finishes it, with a few words on what was found.
using StageObserver = std::function<void(std::string_view stage, std::string_view detail)>;

} // namespace baregpu::bus
