#include "mock/usb/fabric.hpp"

#include "base/bits.hpp"

#include <linux/pci_regs.h>

#include <algorithm>

namespace baregpu::mock {
namespace {

using hw::asm2464::CompletionStatus;

constexpr std::uint32_t bridge_identity = 0x2463'1b21;
constexpr std::uint32_t amd_vendor = 0x1002;
constexpr std::size_t bridge_ports = 2;
constexpr std::uint32_t pci_bridge_class = 0x060400;

std::uint32_t writable_bits(std::uint32_t offset) {
  switch (offset) {
  case PCI_COMMAND: return PCI_COMMAND_IO | PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER;
  case PCI_PRIMARY_BUS: return 0x00ffffff;
  case PCI_MEMORY_BASE:
  case PCI_PREF_MEMORY_BASE: return 0xfff0fff0;
  case PCI_PREF_BASE_UPPER32:
  case PCI_PREF_LIMIT_UPPER32: return UINT32_MAX;
  default: return 0;
  }
}

std::uint32_t mask_of(unsigned byte_enables) {
  std::uint32_t mask = 0;
  for (unsigned byte = 0; byte < 4; ++byte) mask |= low32(extract_bits(byte_enables, byte, 1)) * 0xff << (8 * byte);
  return mask;
}

bool window_holds(std::uint32_t bounds, std::uint32_t base_high, std::uint32_t limit_high, std::uint64_t address) {
  return address >= join32(base_high, (bounds & 0xfff0) << 16) && address <= join32(limit_high, bounds | 0xfffff);
}

} // namespace

unsigned Fabric::Port::secondary_bus() const { return extract_bits(header[PCI_PRIMARY_BUS / 4], 8, 8); }
unsigned Fabric::Port::subordinate_bus() const { return extract_bits(header[PCI_PRIMARY_BUS / 4], 16, 8); }
bool Fabric::Port::has_command(std::uint32_t bit) const { return (header[PCI_COMMAND / 4] & bit) != 0; }

bool Fabric::Port::claims(std::uint64_t address) const {
  return window_holds(header[PCI_MEMORY_BASE / 4], 0, 0, address) ||
         window_holds(header[PCI_PREF_MEMORY_BASE / 4], header[PCI_PREF_BASE_UPPER32 / 4],
                      header[PCI_PREF_LIMIT_UPPER32 / 4], address);
}

Fabric::Fabric(Card& card) : card_(card), ports_(card.description().vendor == amd_vendor ? 4 : bridge_ports) {
  for (std::size_t index = 0; index < ports_.size(); ++index) {
    auto& header = ports_[index].header;
    // Navi cards put an upstream and a downstream port before the GPU.
    header[PCI_VENDOR_ID / 4] =
        index < bridge_ports ? bridge_identity : amd_vendor | low32((0x1478 + index - bridge_ports) << 16);
    header[PCI_CLASS_REVISION / 4] = pci_bridge_class << 8;
    header[PCI_HEADER_TYPE / 4] = PCI_HEADER_TYPE_BRIDGE << 16;
    header[PCI_PREF_MEMORY_BASE / 4] = PCI_PREF_RANGE_TYPE_64 | (PCI_PREF_RANGE_TYPE_64 << 16);
  }
  // No firmware has enumerated this bus.
  card_.config() = ConfigSpace(card_.description());
}

std::optional<std::size_t> Fabric::route_config(bool is_type_1, std::uint32_t address) const {
  if (extract_bits(address, hw::asm2464::config_function_shift, 8) != 0) return std::nullopt;
  if (!is_type_1) return 0;
  const unsigned bus = address >> hw::asm2464::config_bus_shift;
  for (std::size_t index = 0; index < ports_.size(); ++index) {
    const Port& port = ports_[index];
    if (port.secondary_bus() == 0 || bus < port.secondary_bus() || bus > port.subordinate_bus()) break;
    if (bus == port.secondary_bus()) return index + 1;
  }
  return std::nullopt;
}

Fabric::Reply Fabric::config(bool is_type_1, std::uint32_t address, unsigned byte_enables,
                             std::optional<std::uint32_t> value) {
  const auto index = route_config(is_type_1, address);
  if (!index || (*index >= bridge_ports && !card_.is_link_up())) return {CompletionStatus::unsupported};
  const std::uint32_t offset = address & (ConfigSpace::size - 4);
  return *index < ports_.size() ? port_config(*index, offset, byte_enables, value)
                                : card_config(offset, byte_enables, value);
}

Fabric::Reply Fabric::port_config(std::size_t index, std::uint32_t offset, unsigned byte_enables,
                                  std::optional<std::uint32_t> value) {
  auto& header = ports_[index].header;
  if (offset / 4 >= header.size()) return {};
  std::uint32_t& word = header[offset / 4];
  if (!value) return {.data = word};
  if (offset == PCI_PRIMARY_BUS && index < bridge_ports && byte_enables != 0xf) {
    card_.report().violation("usb-bus-numbers-split",
                             "the bridge's ports take their bus numbers only as a whole dword");
    return {};
  }
  const std::uint32_t mask = writable_bits(offset) & mask_of(byte_enables);
  word = (word & ~mask) | (*value & mask);
  return {};
}

Fabric::Reply Fabric::card_config(std::uint32_t offset, unsigned byte_enables, std::optional<std::uint32_t> value) {
  const unsigned first = std::countr_zero(byte_enables) % 4;
  const unsigned size = std::popcount(byte_enables);
  if (value) {
    card_.write_config(offset + first, size, *value >> (8 * first));
    return {};
  }
  const std::uint32_t data = card_.read_config(offset + first, size) << (8 * first);
  if (!card_.is_link_up()) return {CompletionStatus::unsupported};
  // The vendor ID 1 is how a root port shows this status.
  if (offset + first == PCI_VENDOR_ID && size > 1 && (data & 0xffff) == 1) return {CompletionStatus::retry};
  return {.data = data};
}

std::optional<Fabric::Place> Fabric::route_memory(std::uint64_t address, std::uint64_t size) const {
  const auto forwards = [&](const Port& port) { return port.has_command(PCI_COMMAND_MEMORY) && port.claims(address); };
  if (!card_.is_link_up() || !std::ranges::all_of(ports_, forwards)) return std::nullopt;
  for (const BarDescription& bar : card_.description().bars) {
    const bus::BarInfo info = card_.bar(bar.index);
    if (address >= info.address.value && fits_within(address - info.address.value, size, info.size)) {
      return Place{bar.index, address - info.address.value, bar.largest_size != 0};
    }
  }
  return std::nullopt;
}

// The controller sends a dword a packet. Only VRAM cannot tell that from one long access, and gets it in one call.

bool Fabric::read(std::uint64_t address, MutableBytes out) {
  const auto place = route_memory(address, out.size());
  if (!place) return false;
  const std::size_t step = place->is_vram ? out.size() : std::min<std::size_t>(4, out.size());
  for (std::size_t at = 0; at < out.size(); at += step)
    card_.read_bar(place->bar, place->offset + at, out.subspan(at, step));
  return card_.is_link_up();
}

void Fabric::write(std::uint64_t address, ByteView data) {
  const auto place = route_memory(address, data.size());
  if (!place) {
    if (card_.is_link_up()) card_.report().violation("usb-unrouted-write", "no port or BAR claims {:#x}", address);
    return;
  }
  const std::size_t step = place->is_vram ? data.size() : std::min<std::size_t>(4, data.size());
  for (std::size_t at = 0; at < data.size(); at += step)
    card_.write_bar(place->bar, place->offset + at, data.subspan(at, step));
}

bool Fabric::passes_dma(std::uint64_t address) const {
  return std::ranges::all_of(
      ports_, [&](const Port& port) { return port.has_command(PCI_COMMAND_MASTER) && !port.claims(address); });
}

} // namespace baregpu::mock
