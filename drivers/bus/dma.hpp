#pragma once

#include "drivers/bus/window.hpp"

#include <compare>

namespace baregpu::bus {

/// An address as a device puts it on the bus: an IOVA behind an IOMMU, else a physical address.
struct BusAddress {
  std::uint64_t value = 0;

  friend auto operator<=>(BusAddress, BusAddress) = default;
  friend BusAddress operator+(BusAddress address, std::uint64_t offset) { return {address.value + offset}; }
};

inline constexpr std::uint64_t dma_page_size = 4096;

/// A run of whole pages that is contiguous on the bus.
struct DmaSegment {
  BusAddress address;
  std::uint64_t size = 0;
};

/// Zeroed memory outside the card that the card can read and write. Destroying it revokes that access, so stop
/// the DMA first. It must not outlive its PciFunction.
class DmaBuffer : Pinned {
public:
  virtual ~DmaBuffer() = default;
  virtual Window window() = 0;
  /// In order, covering the whole window.
  virtual std::span<const DmaSegment> segments() const = 0;
};

/// DMA memory through which bulk data flows between the host and a copy engine. A driver maps it; HCQ works it, as
/// one of the two kinds in staging.hpp.
class StagingStream : Pinned {
public:
  virtual ~StagingStream() = default;
  /// To be mapped one after another, uncached.
  virtual std::span<const DmaSegment> segments() const = 0;
};

} // namespace baregpu::bus
