#include "drivers/usb/enumeration.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <linux/pci_regs.h>

namespace baregpu::usb {
namespace {

/// The bridge has two ports, and AMD's cards have two more of their own.
constexpr unsigned last_bus = 8;

struct Range {
  std::uint64_t next;
  std::uint64_t end;
};

/// Both lie above the bridge's DMA windows, so that a card's accesses to those go upstream.
constexpr Range low_window{256_MiB, 4_GiB};
constexpr Range prefetchable_window{512_GiB, 1024_GiB};

class Enumerator {
public:
  Enumerator(Controller& controller, Clock& clock) : controller_(controller), clock_(clock) {}

  Endpoint run() {
    for (await_function(); (read(PCI_HEADER_TYPE, 1) & PCI_HEADER_TYPE_MASK) == PCI_HEADER_TYPE_BRIDGE;
         await_function()) {
      if (bus_ == last_bus)
        fail(ErrorKind::unreachable, "there are more than {} switch ports before the card", last_bus);
      open_port();
      ++bus_;
    }
    // A card that was left running keeps its bus mastering, and must not decode while its BARs move.
    const std::uint32_t command = read(PCI_COMMAND, 2) & ~PCI_COMMAND_MEMORY;
    write(PCI_COMMAND, 2, command);
    enlarge_bars();
    Endpoint endpoint{bus_};
    for (unsigned index = 0; index < endpoint.bars.size();) index += assign_bar(index, endpoint.bars[index]);
    write(PCI_COMMAND, 2, command | PCI_COMMAND_MEMORY);
    require_link();
    return endpoint;
  }

private:
  std::uint32_t read(std::uint32_t offset, unsigned size) { return controller_.read_config(bus_, offset, size); }
  void write(std::uint32_t offset, unsigned size, std::uint32_t value) {
    controller_.write_config(bus_, offset, size, value);
  }

  void require_link() {
    if (!controller_.is_link_up())
      fail(ErrorKind::device_lost, "the PCIe link between the bridge and the card is down");
  }

  void await_function() {
    const bool answered = try_poll(clock_, 2s, [&] {
      const std::uint32_t vendor = read(PCI_VENDOR_ID, 2);
      if (vendor != 0xffff && vendor > 1) return true;
      require_link();
      clock_.sleep(20ms);
      return false;
    });
    if (!answered)
      fail(ErrorKind::unreachable, "the link is up, but nothing answers on bus {}: power the card off and on", bus_);
  }

  /// The registers hold bits 31 to 20 of a window's first and last addresses.
  static std::uint32_t base_and_limit(Range window) {
    return ((low32(window.next) >> 16) & 0xfff0) | (low32(window.end - 1) & 0xfff00000);
  }

  void open_port() {
    // The bridge's own ports take the three bus numbers only in one write.
    write(PCI_PRIMARY_BUS, 4, bus_ | ((bus_ + 1) << 8) | (last_bus << 16));
    write(PCI_MEMORY_BASE, 4, base_and_limit(low_window));
    write(PCI_PREF_MEMORY_BASE, 4, base_and_limit(prefetchable_window));
    write(PCI_PREF_BASE_UPPER32, 4, high32(prefetchable_window.next));
    write(PCI_PREF_LIMIT_UPPER32, 4, high32(prefetchable_window.end - 1));
    write(PCI_COMMAND, 2, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
  }

  std::uint32_t find_extended_capability(std::uint32_t id) {
    std::uint32_t offset = PCI_CFG_SPACE_SIZE;
    for (int hops = 0; hops < 64 && offset >= PCI_CFG_SPACE_SIZE; ++hops) {
      const std::uint32_t header = read(offset, 4);
      if (header == UINT32_MAX) break;
      if (PCI_EXT_CAP_ID(header) == id) return offset;
      offset = PCI_EXT_CAP_NEXT(header);
    }
    return 0;
  }

  /// The first resizable BAR is the VRAM's. Others, such as the doorbells', are no use larger.
  void enlarge_bars() {
    constexpr unsigned sizes_to_256_gib = 19;
    const std::uint32_t capability = find_extended_capability(PCI_EXT_CAP_ID_REBAR);
    if (capability == 0 || capability + PCI_REBAR_CTRL >= PCI_CFG_SPACE_EXP_SIZE) return;
    const std::uint64_t offered = extract_bits(read(capability + PCI_REBAR_CAP, 4), 4, sizes_to_256_gib);
    if (offered == 0) return;
    const std::uint32_t code = std::bit_width(offered) - 1;
    const std::uint32_t control = read(capability + PCI_REBAR_CTRL, 4);
    write(capability + PCI_REBAR_CTRL, 4, (control & ~PCI_REBAR_CTRL_BAR_SIZE) | (code << PCI_REBAR_CTRL_BAR_SHIFT));
  }

  std::uint32_t probe(std::uint32_t offset) {
    write(offset, 4, UINT32_MAX);
    return read(offset, 4);
  }

  /// Returns how many registers the BAR takes.
  unsigned assign_bar(unsigned index, Bar& bar) {
    const std::uint32_t offset = PCI_BASE_ADDRESS_0 + (4 * index);
    const std::uint32_t low = probe(offset);
    if (low == 0 || (low & PCI_BASE_ADDRESS_SPACE_IO) != 0) return 1;
    const bool is_wide = (low & PCI_BASE_ADDRESS_MEM_TYPE_MASK) == PCI_BASE_ADDRESS_MEM_TYPE_64;
    const bool is_prefetchable = (low & PCI_BASE_ADDRESS_MEM_PREFETCH) != 0;
    const std::uint64_t mask = join32(is_wide ? probe(offset + 4) : UINT32_MAX, low) & PCI_BASE_ADDRESS_MEM_MASK;
    const std::uint64_t size = mask & (0 - mask);

    Range& window = is_wide && is_prefetchable ? prefetchable_ : low_;
    if (size == 0 || !fits_within(align_up(window.next, size), size, window.end)) {
      require_link();
      fail(ErrorKind::unreachable, "BAR {} of the card asks for {}, which does not fit", index, format_size(size));
    }
    const std::uint64_t address = align_up(window.next, size);
    window.next = address + size;
    write(offset, 4, low32(address));
    if (is_wide) write(offset + 4, 4, high32(address));
    bar = {{{address}, size}, is_prefetchable ? Space::prefetchable : Space::registers};
    return is_wide ? 2 : 1;
  }

  Controller& controller_;
  Clock& clock_;
  unsigned bus_ = 0;
  Range low_ = low_window;
  Range prefetchable_ = prefetchable_window;
};

} // namespace

Endpoint enumerate(Controller& controller, Clock& clock) { return Enumerator(controller, clock).run(); }

} // namespace baregpu::usb
