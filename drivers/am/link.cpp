#include "drivers/am/link.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/amd/discovery.hpp"

#include <linux/pci_regs.h>

namespace baregpu::am {
namespace {

constexpr std::uint32_t amd_vendor = 0x1002;
constexpr std::uint32_t all_ones = 0xffffffff;
constexpr std::string_view link_down = "the PCI link is down: configuration space reads as all ones";

/// A list of capabilities that is longer than this has a loop.
constexpr int most_capabilities = 64;

std::optional<std::uint32_t> find_express_capability(bus::PciFunction& function) {
  std::uint32_t offset = function.read_config(PCI_CAPABILITY_LIST, 1) & ~3U;
  for (int count = 0; count < most_capabilities && offset >= PCI_STD_HEADER_SIZEOF; ++count) {
    const std::uint32_t header = function.read_config(offset, 2);
    if ((header & 0xff) == PCI_CAP_ID_EXP) return offset;
    offset = (header >> 8) & ~3U;
  }
  return std::nullopt;
}

std::optional<std::uint32_t> find_resizable_bar_capability(bus::PciFunction& function) {
  std::uint32_t offset = PCI_CFG_SPACE_SIZE;
  for (int count = 0; count < most_capabilities && offset >= PCI_CFG_SPACE_SIZE; ++count) {
    const std::uint32_t header = function.read_config(offset, 4);
    if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_REBAR) return offset;
    offset = PCI_EXT_CAP_NEXT(header);
  }
  return std::nullopt;
}

} // namespace

Link::Link(bus::PciFunction& function) : function_(function) {
  const std::uint32_t identity = function.read_config(PCI_VENDOR_ID, 4);
  if (identity == all_ones) fail(ErrorKind::device_lost, "device lost: {}", link_down);
  if ((identity & 0xffff) != amd_vendor) {
    fail(ErrorKind::unreachable, "not an AMD GPU, or one that is still in reset: its PCI id reads {:04x}:{:04x}",
         identity & 0xffff, identity >> 16);
  }
  device_id_ = static_cast<std::uint16_t>(identity >> 16);
  revision_ = static_cast<std::uint8_t>(function.read_config(PCI_REVISION_ID, 1));

  // A refusal only leaves less VRAM within the host's reach.
  function.resize_bar(vram_bar);
  for (const unsigned index : {vram_bar, doorbell_bar, register_bar}) {
    const bus::BarInfo bar = function.bar(index);
    if (bar.size != 0 && bar.address.value != 0) continue;
    if (function.read_config(PCI_VENDOR_ID, 4) == all_ones) fail(ErrorKind::device_lost, "device lost: {}", link_down);
    fail(ErrorKind::unreachable,
         "the card answers, but BAR {} is unassigned: enable above-4G decoding, or boot with pci=realloc", index);
  }

  const std::uint32_t command = function.read_config(PCI_COMMAND, 2);
  if ((command & PCI_COMMAND_MEMORY) == 0) {
    function.write_config(PCI_COMMAND, 2, command | PCI_COMMAND_MEMORY);
    if ((function.read_config(PCI_COMMAND, 2) & PCI_COMMAND_MEMORY) == 0) {
      fail(ErrorKind::unreachable, "the card answers, but its memory decoding is off and cannot be turned on");
    }
  }
  // A link that dozes across a retimer, as in a Thunderbolt enclosure, now and then reads as all ones.
  if (const auto express = find_express_capability(function)) {
    const std::uint32_t control = function.read_config(*express + PCI_EXP_LNKCTL, 2);
    if ((control & PCI_EXP_LNKCTL_ASPMC) != 0)
      function.write_config(*express + PCI_EXP_LNKCTL, 2, control & ~PCI_EXP_LNKCTL_ASPMC);
  }
  registers_ = function.map_bar(register_bar);
}

std::string Link::diagnose() {
  if (function_.read_config(PCI_VENDOR_ID, 4) == all_ones) return std::string(link_down);
  if ((function_.read_config(PCI_COMMAND, 2) & PCI_COMMAND_MEMORY) == 0) {
    return "the link is up, but memory decoding has been turned off";
  }
  if ((function_.read_config(PCI_BASE_ADDRESS_5, 4) & PCI_BASE_ADDRESS_MEM_MASK) == 0) {
    return "the link is up, but the register BAR is unassigned";
  }
  return "configuration space answers, but every register reads as all ones";
}

std::uint32_t Link::read_memory_size() {
  if (loss_.empty()) {
    const std::uint32_t size = registers_.read32(std::uint64_t{hw::amd::discovery::mmRCC_CONFIG_MEMSIZE} * 4);
    if (size != all_ones) return size;
    loss_ = diagnose();
  }
  fail(ErrorKind::device_lost, "device lost: {}", loss_);
}

void Link::check() { read_memory_size(); }

std::uint32_t Link::read(std::uint64_t address) {
  if (address * 4 >= registers_.size()) return read_indirect(address * 4);
  const std::uint32_t value = registers_.read32(address * 4);
  if (value == all_ones) check();
  return value;
}

void Link::write(std::uint64_t address, std::uint32_t value) {
  if (address * 4 >= registers_.size()) {
    write_indirect(address * 4, value);
  } else {
    registers_.write32(address * 4, value);
  }
}

void Link::point_port_at(std::uint64_t byte_address) {
  if (!port_ || (high32(byte_address) != 0 && !port_->index_high)) {
    fail(ErrorKind::device_fault, "register address {:#x} is out of reach", byte_address);
  }
  // Each index is read back so that it has settled before the data register is used.
  registers_.write32(port_->index * 4, low32(byte_address));
  registers_.read32(port_->index * 4);
  if (high32(byte_address) != 0) {
    registers_.write32(*port_->index_high * 4, high32(byte_address));
    registers_.read32(*port_->index_high * 4);
  }
}

void Link::release_port(std::uint64_t byte_address) {
  if (high32(byte_address) == 0) return;
  registers_.write32(*port_->index_high * 4, 0);
  registers_.read32(*port_->index_high * 4);
}

std::uint32_t Link::read_indirect(std::uint64_t byte_address) {
  point_port_at(byte_address);
  const std::uint32_t value = registers_.read32(port_->data * 4);
  release_port(byte_address);
  if (value == all_ones) check();
  return value;
}

void Link::write_indirect(std::uint64_t byte_address, std::uint32_t value) {
  point_port_at(byte_address);
  registers_.write32(port_->data * 4, value);
  release_port(byte_address);
}

void Link::wait(Duration timeout, std::string_view what, FunctionRef<bool()> done) {
  if (try_poll(clock(), timeout, done)) return;
  check();
  fail_timeout(timeout, what);
}

void Link::delay(Duration duration) {
  check();
  clock().sleep(duration);
}

void Link::set_bus_master(bool enabled) {
  const std::uint32_t command = function_.read_config(PCI_COMMAND, 2);
  if (command == 0xffff) check();
  function_.write_config(PCI_COMMAND, 2, enabled ? command | PCI_COMMAND_MASTER : command & ~PCI_COMMAND_MASTER);
}

std::vector<Link::ConfigWord> Link::save_config() {
  std::vector<ConfigWord> saved;
  const auto save = [&](std::uint32_t offset, unsigned size) {
    saved.push_back({offset, size, function_.read_config(offset, size)});
  };
  // In the order of restoring: a BAR's size before its address, and decoding last.
  if (const auto express = find_express_capability(function_)) {
    save(*express + PCI_EXP_DEVCTL, 2);
    save(*express + PCI_EXP_LNKCTL, 2);
    if (const auto resizable = find_resizable_bar_capability(function_)) {
      const std::uint32_t first = function_.read_config(*resizable + PCI_REBAR_CTRL, 4);
      const std::uint32_t count = (first & PCI_REBAR_CTRL_NBAR_MASK) >> PCI_REBAR_CTRL_NBAR_SHIFT;
      for (std::uint32_t index = 0; index < count; ++index) save(*resizable + PCI_REBAR_CTRL + (8 * index), 4);
    }
  }
  for (std::uint32_t offset = PCI_BASE_ADDRESS_0; offset <= PCI_BASE_ADDRESS_5; offset += 4) save(offset, 4);
  save(PCI_COMMAND, 2);
  check();
  return saved;
}

void Link::restore_config(const std::vector<ConfigWord>& saved) {
  // A card that is not ready yet answers with the vendor id 0x0001 or 0xffff.
  if (!try_poll(clock(), 10s, [&] { return function_.read_config(PCI_VENDOR_ID, 2) == amd_vendor; })) {
    loss_ = "the card did not come back on the PCI link within 10 s of its reset";
    check();
  }
  for (const ConfigWord& word : saved) {
    if (function_.read_config(word.offset, word.size) != word.value) {
      function_.write_config(word.offset, word.size, word.value);
    }
  }
  const auto registers_answer = [&] {
    return registers_.read32(std::uint64_t{hw::amd::discovery::mmRCC_CONFIG_MEMSIZE} * 4) != all_ones;
  };
  wait(10s, "the card's registers to answer after its reset", registers_answer);
}

} // namespace baregpu::am
