#pragma once

#include "drivers/bus/pci_function.hpp"

#include <array>
#include <vector>

namespace baregpu::mock {

struct BarDescription {
  unsigned index = 0;
  std::uint64_t size = 0; ///< At power-on.
  bool is_64_bit = false; ///< Such a BAR is also prefetchable.
  /// For the VRAM BAR alone: the largest size that it offers. The `bar` option replaces both sizes.
  std::uint64_t largest_size = 0;
};

/// What a generic PCI reset does to a card.
enum class ResetEffect {
  works,
  absent,  ///< It is not advertised.
  ignored, ///< Config space is reset, and the chip is not.
  hangs,   ///< Config reads give "retry" until a bus reset.
  kills,
};

struct CardDescription {
  std::uint16_t vendor = 0;
  std::uint16_t device = 0;
  std::uint16_t subsystem_vendor = 0;
  std::uint16_t subsystem_device = 0;
  std::uint8_t revision = 0;
  std::uint32_t class_code = 0x030000;
  std::vector<BarDescription> bars;
  std::uint8_t link_generation = 4;
  std::uint8_t link_width = 16;
  ResetEffect function_level_reset = ResetEffect::works;
  ResetEffect secondary_bus_reset = ResetEffect::works;
};

/// The 4 KiB config space of a PCI Express endpoint, with power management, MSI and resizable BAR capabilities.
class ConfigSpace {
public:
  static constexpr std::uint32_t size = 4096;
  static constexpr std::uint32_t power_capability = 0x50;
  static constexpr std::uint32_t express_capability = 0x64;
  static constexpr std::uint32_t msi_capability = 0xa0;
  static constexpr std::uint32_t resize_capability = 0x100;

  /// As after a reset: no BAR has an address, and nothing is enabled.
  explicit ConfigSpace(const CardDescription& description);

  /// Accesses are aligned, in range, and of 1, 2 or 4 bytes.
  std::uint32_t read(std::uint32_t offset, unsigned width) const;
  void write(std::uint32_t offset, unsigned width, std::uint32_t value);

  bus::BarInfo bar(unsigned index) const;
  void set_bar_address(unsigned index, bus::BusAddress address);
  void set_bar_size(const BarDescription& bar, std::uint64_t bytes);
  void set_command(std::uint16_t bits, bool on);

  bool decodes_memory() const;
  bool is_bus_master() const;
  bool has_msi_enabled() const;

private:
  void define(std::uint32_t offset, unsigned width, std::uint32_t value, std::uint32_t writable = 0);
  void define_capabilities(const CardDescription& description);

  std::array<std::uint32_t, size / 4> words_{};
  std::array<std::uint32_t, size / 4> writable_{};
  std::array<std::uint64_t, 6> bar_sizes_{};
  BarDescription resizable_;
};

} // namespace baregpu::mock
