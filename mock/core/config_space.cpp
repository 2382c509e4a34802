#include "mock/core/config_space.hpp"

#include "base/bits.hpp"

#include <linux/pci_regs.h>

namespace baregpu::mock {
namespace {

constexpr std::uint32_t bar_register(unsigned index) { return PCI_BASE_ADDRESS_0 + (4 * index); }
constexpr std::uint32_t resize_control = ConfigSpace::resize_capability + PCI_REBAR_CTRL;

void replace_bits(std::uint32_t& word, std::uint32_t mask, std::uint32_t bits) {
  word = (word & ~mask) | (bits & mask);
}

} // namespace

ConfigSpace::ConfigSpace(const CardDescription& description) {
  define(PCI_VENDOR_ID, 2, description.vendor);
  define(PCI_DEVICE_ID, 2, description.device);
  define(PCI_COMMAND, 2, 0,
         PCI_COMMAND_IO | PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_PARITY | PCI_COMMAND_SERR |
             PCI_COMMAND_INTX_DISABLE);
  define(PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
  define(PCI_CLASS_REVISION, 4, (description.class_code << 8) | description.revision);
  define(PCI_CACHE_LINE_SIZE, 1, 0, 0xff);
  define(PCI_SUBSYSTEM_VENDOR_ID, 2, description.subsystem_vendor);
  define(PCI_SUBSYSTEM_ID, 2, description.subsystem_device);
  define(PCI_INTERRUPT_LINE, 1, 0, 0xff);
  define_capabilities(description);

  for (const BarDescription& bar : description.bars) {
    if (bar.largest_size != 0) {
      resizable_ = bar;
      const std::uint64_t smallest = std::min(bar.size, 256_MiB);
      const std::uint64_t offered = ((2 * bar.largest_size) - smallest) / 1_MiB;
      define(resize_capability, 4, PCI_EXT_CAP_ID_REBAR | (1 << 16));
      define(resize_capability + PCI_REBAR_CAP, 4, low32(offered << 4));
    }
    set_bar_size(bar, bar.size);
  }
}

void ConfigSpace::define_capabilities(const CardDescription& description) {
  define(PCI_CAPABILITY_LIST, 1, power_capability);
  define(power_capability, 2, PCI_CAP_ID_PM | (express_capability << 8));
  define(power_capability + PCI_PM_PMC, 2, 3);
  define(power_capability + PCI_PM_CTRL, 2, PCI_PM_CTRL_NO_SOFT_RESET, PCI_PM_CTRL_STATE_MASK);

  const std::uint32_t link = description.link_generation | (description.link_width << PCI_EXP_LNKSTA_NLW_SHIFT);
  const bool has_flr = description.function_level_reset != ResetEffect::absent;
  define(express_capability, 2, PCI_CAP_ID_EXP | (msi_capability << 8));
  define(express_capability + PCI_EXP_FLAGS, 2, 2 | (PCI_EXP_TYPE_ENDPOINT << 4));
  define(express_capability + PCI_EXP_DEVCAP, 4, 1 | PCI_EXP_DEVCAP_EXT_TAG | (has_flr ? PCI_EXP_DEVCAP_FLR : 0));
  define(express_capability + PCI_EXP_DEVCTL, 2,
         PCI_EXP_DEVCTL_RELAX_EN | PCI_EXP_DEVCTL_NOSNOOP_EN | PCI_EXP_DEVCTL_READRQ_512B, 0x7fff);
  define(express_capability + PCI_EXP_LNKCAP, 4, link | PCI_EXP_LNKCAP_ASPM_L1);
  define(express_capability + PCI_EXP_LNKCTL, 2, 0, PCI_EXP_LNKCTL_ASPMC | PCI_EXP_LNKCTL_CCC | PCI_EXP_LNKCTL_ES);
  define(express_capability + PCI_EXP_LNKSTA, 2, link);
  define(express_capability + PCI_EXP_DEVCTL2, 2, 0, 0xffff);
  define(express_capability + PCI_EXP_LNKCAP2, 4, low32(low_mask(description.link_generation) << 1));
  define(express_capability + PCI_EXP_LNKCTL2, 2, description.link_generation, PCI_EXP_LNKCTL2_TLS);

  define(msi_capability, 2, PCI_CAP_ID_MSI);
  define(msi_capability + PCI_MSI_FLAGS, 2, PCI_MSI_FLAGS_64BIT, PCI_MSI_FLAGS_ENABLE);
  define(msi_capability + PCI_MSI_ADDRESS_LO, 4, 0, ~3U);
  define(msi_capability + PCI_MSI_ADDRESS_HI, 4, 0, ~0U);
  define(msi_capability + PCI_MSI_DATA_64, 2, 0, 0xffff);
}

void ConfigSpace::define(std::uint32_t offset, unsigned width, std::uint32_t value, std::uint32_t writable) {
  const unsigned shift = offset % 4 * 8;
  const std::uint32_t mask = low32(low_mask(width * 8) << shift);
  replace_bits(words_.at(offset / 4), mask, value << shift);
  replace_bits(writable_.at(offset / 4), mask, writable << shift);
}

std::uint32_t ConfigSpace::read(std::uint32_t offset, unsigned width) const {
  return low32(extract_bits(words_.at(offset / 4), offset % 4 * 8, width * 8));
}

void ConfigSpace::write(std::uint32_t offset, unsigned width, std::uint32_t value) {
  const unsigned shift = offset % 4 * 8;
  const std::uint32_t mask = low32(low_mask(width * 8) << shift) & writable_.at(offset / 4);
  replace_bits(words_.at(offset / 4), mask, value << shift);
  if (offset / 4 != resize_control / 4 || mask == 0) return;

  const std::uint64_t code = (read(resize_control, 4) & PCI_REBAR_CTRL_BAR_SIZE) >> PCI_REBAR_CTRL_BAR_SHIFT;
  const bool offered = extract_bits(read(resize_capability + PCI_REBAR_CAP, 4), 4 + code, 1) != 0;
  set_bar_size(resizable_, offered ? 1_MiB << code : bar_sizes_.at(resizable_.index));
}

bus::BarInfo ConfigSpace::bar(unsigned index) const {
  if (index >= bar_sizes_.size() || bar_sizes_[index] == 0) return {};
  const std::uint32_t low = read(bar_register(index), 4);
  const std::uint32_t high = (low & PCI_BASE_ADDRESS_MEM_TYPE_64) != 0 ? read(bar_register(index + 1), 4) : 0;
  return {{join32(high, low) & PCI_BASE_ADDRESS_MEM_MASK}, bar_sizes_[index]};
}

void ConfigSpace::set_bar_address(unsigned index, bus::BusAddress address) {
  write(bar_register(index), 4, low32(address.value));
  if ((read(bar_register(index), 4) & PCI_BASE_ADDRESS_MEM_TYPE_64) != 0) {
    write(bar_register(index + 1), 4, high32(address.value));
  }
}

void ConfigSpace::set_bar_size(const BarDescription& bar, std::uint64_t bytes) {
  const std::uint64_t mask = ~(bytes - 1);
  const std::uint64_t address = this->bar(bar.index).address.value & mask;
  const std::uint32_t type = bar.is_64_bit ? PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH : 0;
  bar_sizes_.at(bar.index) = bytes;
  define(bar_register(bar.index), 4, low32(address) | type, low32(mask));
  if (bar.is_64_bit) define(bar_register(bar.index + 1), 4, high32(address), high32(mask));
  if (bar.largest_size != 0) {
    const std::uint32_t code = std::countr_zero(bytes / 1_MiB);
    define(resize_control, 4, bar.index | (1 << PCI_REBAR_CTRL_NBAR_SHIFT) | (code << PCI_REBAR_CTRL_BAR_SHIFT),
           PCI_REBAR_CTRL_BAR_SIZE);
  }
}

void ConfigSpace::set_command(std::uint16_t bits, bool on) {
  replace_bits(words_[PCI_COMMAND / 4], bits, on ? bits : 0);
}

bool ConfigSpace::decodes_memory() const {
  const bool is_awake = (read(power_capability + PCI_PM_CTRL, 2) & PCI_PM_CTRL_STATE_MASK) == 0;
  return is_awake && (read(PCI_COMMAND, 2) & PCI_COMMAND_MEMORY) != 0;
}

bool ConfigSpace::is_bus_master() const { return (read(PCI_COMMAND, 2) & PCI_COMMAND_MASTER) != 0; }

bool ConfigSpace::has_msi_enabled() const {
  return (read(msi_capability + PCI_MSI_FLAGS, 2) & PCI_MSI_FLAGS_ENABLE) != 0;
}

} // namespace baregpu::mock
