#include "drivers/nv/card.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/nv/registers.hpp"

#include <algorithm>
#include <linux/pci_regs.h>

namespace baregpu::nv {
namespace {

constexpr std::uint32_t nvidia_vendor_id = 0x10de;

[[noreturn]] void fail_link_down() {
  fail(ErrorKind::device_lost, "the link is down: the card's config space reads as all ones");
}

std::string describe_value(std::uint32_t value) {
  return fmt::format("{}{:#010x}", Card::is_poison(value) ? "the poison value " : "", value);
}

} // namespace

Card::Card(std::unique_ptr<bus::PciFunction> function) : function_(std::move(function)) {
  const std::uint32_t vendor = function_->read_config(PCI_VENDOR_ID, 2);
  if (vendor == 0xffff) fail_link_down();
  if (vendor != nvidia_vendor_id) fail(ErrorKind::unreachable, "the vendor {:#06x} is not NVIDIA", vendor);
  if ((function_->read_config(PCI_BASE_ADDRESS_0, 4) & PCI_BASE_ADDRESS_MEM_TYPE_MASK) ==
      PCI_BASE_ADDRESS_MEM_TYPE_64) {
    bars_ = {.vram = 2, .instance = 4};
  }
  // A host that refuses leaves a small BAR, which is enough.
  function_->resize_bar(bars_.vram);
  for (const unsigned index : {bars_.registers, bars_.vram}) {
    if (function_->bar(index).address.value != 0) continue;
    command();
    fail(ErrorKind::unreachable, "BAR {} is unassigned: the host found no address for it", index);
  }
  enable_memory();
  registers_ = function_->map_bar(bars_.registers);
  vram_ = function_->map_bar(bars_.vram);
}

std::uint16_t Card::command() const {
  const std::uint16_t value = function_->read_config(PCI_COMMAND, 2);
  if (value == 0xffff) fail_link_down();
  return value;
}

void Card::enable_memory() const {
  const std::uint16_t value = command();
  if ((value & PCI_COMMAND_MEMORY) == 0) function_->write_config(PCI_COMMAND, 2, value | PCI_COMMAND_MEMORY);
}

void Card::set_bus_master(bool enabled) const {
  const std::uint16_t value = command();
  function_->write_config(PCI_COMMAND, 2, enabled ? value | PCI_COMMAND_MASTER : value & ~PCI_COMMAND_MASTER);
}

void Card::check_link() const {
  if (registers_.read32(hw::nv::NV_PMC_BOOT_0) != UINT32_MAX) return;
  if ((command() & PCI_COMMAND_MEMORY) == 0) {
    fail(ErrorKind::device_lost, "the card's memory decoding is off: config space answers, but the registers do not");
  }
  fail(ErrorKind::device_lost,
       "config space answers, but the registers read as all ones: a bridge does not route the card's BARs");
}

std::uint32_t Card::read(std::uint32_t address) const {
  const std::uint32_t value = registers_.read32(address);
  if (value == UINT32_MAX) check_link();
  return value;
}

std::uint32_t Card::read_valid(std::uint32_t address, std::string_view what) const {
  const std::uint32_t value = read(address);
  if (is_poison(value)) fail(ErrorKind::device_fault, "{} reads as {}", what, describe_value(value));
  return value;
}

void Card::update(std::uint32_t address, hw::Bits field, std::uint32_t value) const {
  write(address, field.set(read(address), value));
}

void Card::read_block(std::uint32_t address, MutableBytes out) const {
  while (!out.empty()) {
    const std::uint32_t word = registers_.read32(align_down(address, 4));
    const std::size_t count = std::min<std::size_t>(4 - (address % 4), out.size());
    std::copy_n(object_bytes(word).begin() + (address % 4), count, out.begin());
    out = out.subspan(count);
    address += count;
  }
  check_link();
}

void Card::wait_for(std::uint32_t address, hw::Bits field, std::uint32_t value, Duration timeout,
                    std::string_view what) const {
  std::uint32_t last = 0;
  const bool reached = try_poll(clock(), timeout, [&] {
    last = read(address);
    return !is_poison(last) && field.get(last) == value;
  });
  if (!reached) fail_timeout(timeout, fmt::format("{}; register {:#x} reads {}", what, address, describe_value(last)));
}

BootBuffer::BootBuffer(const Card& card, std::uint64_t size)
    : buffer_(card.function().allocate_dma(size, bus::DmaLayout::contiguous)) {}

BootBuffer::BootBuffer(const Card& card, ByteView contents) : BootBuffer(card, contents.size()) {
  window().write(0, contents);
}

std::vector<std::uint64_t> page_addresses(const bus::DmaBuffer& buffer) {
  std::vector<std::uint64_t> pages;
  for (const bus::DmaSegment& segment : buffer.segments()) {
    for (std::uint64_t at = 0; at < segment.size; at += bus::dma_page_size) pages.push_back(segment.address.value + at);
  }
  return pages;
}

} // namespace baregpu::nv
