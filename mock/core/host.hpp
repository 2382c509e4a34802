#pragma once

#include "drivers/bus/pci_function.hpp"
#include "mock/core/virtual_clock.hpp"

namespace baregpu::mock {

class Card;

/// The machine that cards are plugged into: its time, its IOMMU and its bus. Cards that share one can wait on each
/// other, and reach each other's BARs and host memory. One thread at a time may use a host and all its cards.
class Host : Pinned {
public:
  struct Mapping {
    MutableBytes memory;
    bool readable = true;
    bool writable = true;
    const void* owner = nullptr;
    /// Pages lie on the bus in reverse order with holes between, so that a driver cannot rely on their order.
    bool scattered = false;
  };

  struct Page {
    std::byte* pointer = nullptr; ///< To the byte that was asked for. Null if nothing is mapped there.
    bool readable = false;
    bool writable = false;
    bool revoked = false; ///< It was the memory of a driver that has gone.
  };

  struct BarTarget {
    Card* card = nullptr;
    unsigned bar = 0;
    std::uint64_t offset = 0;
  };

  VirtualClock& clock() { return clock_; }

  /// Maps whole pages at addresses that have not been used lately, so that a stale address faults.
  std::vector<bus::DmaSegment> map(const Mapping& mapping);
  /// Maps at an address of the caller's choice. False if that overlaps a mapping.
  bool map_at(bus::BusAddress address, const Mapping& mapping);
  /// Removes the mappings that overlap a range.
  void unmap(bus::BusAddress address, std::uint64_t size = 1);
  /// Takes away all that an owner mapped, as the kernel does when a process dies.
  void revoke(const void* owner);
  Page find_page(bus::BusAddress address) const;

  void plug(Card& card);
  void unplug(Card& card);
  /// Finds room for a BAR.
  bus::BusAddress place_bar(std::uint64_t size, bool is_64_bit);
  std::optional<BarTarget> find_bar(bus::BusAddress address) const;

private:
  struct Range {
    Mapping mapping;
    std::uint64_t size = 0; ///< On the bus.
    bool revoked = false;
  };
  using Ranges = std::map<std::uint64_t, Range>;

  Ranges::const_iterator first_overlap(std::uint64_t address, std::uint64_t size) const;
  void drop_revoked(std::uint64_t address, std::uint64_t size);
  std::uint64_t find_gap(std::uint64_t size);

  VirtualClock clock_;
  Ranges ranges_;
  std::vector<Card*> cards_;
  std::uint64_t next_dma_ = 0;
  std::uint64_t next_low_bar_ = 0x8000'0000;
  std::uint64_t next_high_bar_ = std::uint64_t{1} << 42;
};

} // namespace baregpu::mock
