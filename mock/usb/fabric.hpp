#pragma once

#include "hw/asm2464.hpp"
#include "mock/core/card.hpp"

namespace baregpu::mock {

/// The PCI Express side of the bridge: its own two switch ports, those on the card, and the card. Nothing is routed
/// until bus numbers, windows and command bits say so.
class Fabric : Pinned {
public:
  struct Reply {
    hw::asm2464::CompletionStatus status = hw::asm2464::CompletionStatus::success;
    std::uint32_t data = 0;
  };

  explicit Fabric(Card& card);

  /// `address` is as in the packet: bus, device, function and offset. A value means a write.
  Reply config(bool is_type_1, std::uint32_t address, unsigned byte_enables, std::optional<std::uint32_t> value);
  /// False if nothing claims the address.
  bool read(std::uint64_t address, MutableBytes out);
  void write(std::uint64_t address, ByteView data);
  /// Whether the card's own accesses get through every port.
  bool passes_dma(std::uint64_t address) const;

private:
  struct Port {
    std::array<std::uint32_t, 16> header{};

    unsigned secondary_bus() const;
    unsigned subordinate_bus() const;
    bool has_command(std::uint32_t bit) const;
    bool claims(std::uint64_t address) const;
  };

  struct Place {
    unsigned bar;
    std::uint64_t offset;
    bool is_vram;
  };

  std::optional<std::size_t> route_config(bool is_type_1, std::uint32_t address) const;
  Reply port_config(std::size_t index, std::uint32_t offset, unsigned byte_enables, std::optional<std::uint32_t> value);
  Reply card_config(std::uint32_t offset, unsigned byte_enables, std::optional<std::uint32_t> value);
  std::optional<Place> route_memory(std::uint64_t address, std::uint64_t size) const;

  Card& card_;
  std::vector<Port> ports_;
};

} // namespace baregpu::mock
