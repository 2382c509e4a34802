#include "fuzz/exercise.hpp"

#include "fuzz/target.hpp"

#include <linux/pci_regs.h>

#include <optional>

namespace baregpu::fuzz {
namespace {

void use_config(bus::PciFunction& function) {
  function.write_config(PCI_COMMAND, 2, function.read_config(PCI_COMMAND, 2) | PCI_COMMAND_MASTER);
}

void use_window(const bus::Window& window) {
  Bytes bytes(12, std::byte{1});
  window.write(16, bytes);
  window.read(16, bytes);
  window.write32(0, window.read32(16));
}

void use_bar(bus::PciFunction& function) {
  function.resize_bar(0);
  function.bar(0);
  use_window(function.map_bar(0));
  function.flush();
}

void use_buffers(bus::PciFunction& function) {
  constexpr std::uint64_t size = 2 * bus::dma_page_size;
  for (const bus::DmaLayout layout : {bus::DmaLayout::contiguous, bus::DmaLayout::scattered}) {
    const auto buffer = function.allocate_dma(size, layout);
    std::uint64_t covered = 0;
    for (const bus::DmaSegment& segment : buffer->segments()) {
      if ((segment.address.value | segment.size) % bus::dma_page_size != 0)
        report_finding("a segment is not whole pages");
      covered += segment.size;
    }
    if (covered < size || covered != buffer->window().size()) report_finding("the segments do not cover their buffer");
    if (layout == bus::DmaLayout::contiguous && buffer->segments().size() != 1) {
      report_finding("a contiguous buffer has several segments");
    }
    use_window(buffer->window());
  }
}

/// The waits are short because one kind of function takes them on the host's clock.
void use_time(bus::PciFunction& function) {
  Clock& clock = function.clock();
  const Duration start = clock.now();
  function.enable_interrupts();
  function.wait_for_interrupt(1ns);
  clock.sleep(1ns);
  clock.idle({}, 1ns);
  if (clock.now() < start) report_finding("the clock has gone back");
}

void use_resets(bus::PciFunction& function) {
  function.reset(bus::ResetMethod::function_level);
  function.reset(bus::ResetMethod::secondary_bus);
}

} // namespace

void exercise(bus::PciFunction& function) {
  std::optional<Error> first;
  for (const auto step : {use_config, use_bar, use_buffers, use_time, use_resets}) {
    try {
      step(function);
    } catch (const Error& error) {
      if (!first) first = error;
    }
  }
  if (first) throw Error(*first);
}

} // namespace baregpu::fuzz
