#include "tests/mock/toy_card.hpp"

#include "base/bits.hpp"

#include <linux/pci_regs.h>

#include <algorithm>

namespace baregpu::test {

ToyCard::ToyCard(std::string_view options, std::shared_ptr<mock::Host> host)
    : Card({.vendor = 0x1002, .device = 0x744c, .bars = {{0, 256_MiB, true, 32_GiB}, {5, 4_KiB}}},
           {std::move(host), mock::parse_options(options)}),
      vram_(32_GiB), registers_(4_KiB) {}

void ToyCard::on_read(unsigned bar, std::uint64_t offset, MutableBytes out) {
  std::ranges::copy(memory_of(bar).subspan(offset, out.size()), out.begin());
}

void ToyCard::on_write(unsigned bar, std::uint64_t offset, ByteView data) {
  std::ranges::copy(data, &memory_of(bar)[offset]);
  if (bar != 5 || offset != length) return;
  store<std::uint64_t>(registers_, done, 0);
  after(1ms, 50ms, [this] {
    Bytes moved(load<std::uint64_t>(registers_, length));
    if (dma_read({load<std::uint64_t>(registers_, source)}, moved, "the toy")) {
      dma_write({load<std::uint64_t>(registers_, destination)}, moved, "the toy");
    }
    store<std::uint64_t>(registers_, done, 1);
    raise_interrupt();
  });
}

void ToyCard::on_reset(bus::ResetMethod /*method*/) { ++resets; }

void enable_bus_master(bus::PciFunction& function) {
  function.write_config(PCI_COMMAND, 2, function.read_config(PCI_COMMAND, 2) | PCI_COMMAND_MASTER);
}

void start_copy(bus::PciFunction& function, bus::BusAddress from, bus::BusAddress to, std::uint64_t size) {
  const bus::Window registers = function.map_bar(5);
  registers.write64(ToyCard::source, from.value);
  registers.write64(ToyCard::destination, to.value);
  registers.write64(ToyCard::length, size);
  function.flush();
}

void copy_and_wait(bus::PciFunction& function, bus::BusAddress from, bus::BusAddress to, std::uint64_t size) {
  start_copy(function, from, to, size);
  const bus::Window registers = function.map_bar(5);
  poll(function.clock(), 10s, "the toy's copy", [&] { return registers.read32(ToyCard::done) == 1; });
}

Bytes round_trip(bus::PciFunction& function, ByteView page) {
  enable_bus_master(function);
  const auto buffer = function.allocate_dma(8_KiB, bus::DmaLayout::scattered);
  const bus::BusAddress vram = function.bar(0).address + 1_MiB;
  buffer->window().write(0, page);
  copy_and_wait(function, buffer->segments()[0].address, vram, page.size());
  copy_and_wait(function, vram, buffer->segments()[1].address, page.size());
  Bytes arrived(page.size());
  buffer->window().read(4_KiB, arrived);
  return arrived;
}

} // namespace baregpu::test
