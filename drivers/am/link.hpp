#pragma once

#include "drivers/bus/pci_function.hpp"

#include <optional>
#include <vector>

namespace baregpu::am {

inline constexpr unsigned vram_bar = 0;
inline constexpr unsigned doorbell_bar = 2;
inline constexpr unsigned register_bar = 5;

/// The card as a PCI function: configuration space, raw register access, and telling why it does not answer.
/// Register addresses count dwords.
class Link : Pinned {
public:
  /// Checks the BARs, asks for the largest VRAM BAR, and turns memory decoding on and link power saving off.
  explicit Link(bus::PciFunction& function);

  bus::PciFunction& function() const { return function_; }
  Clock& clock() const { return function_.clock(); }
  std::uint16_t device_id() const { return device_id_; }
  std::uint8_t revision() const { return revision_; }

  /// A read of all ones is checked, so that a dead link is never decoded as a value.
  std::uint32_t read(std::uint64_t address);
  void write(std::uint64_t address, std::uint32_t value);

  /// The window to registers that lie past the BAR. `index_high` is for addresses above 32 bits.
  struct IndirectPort {
    std::uint64_t index = 0;
    std::uint64_t data = 0;
    std::optional<std::uint64_t> index_high;
  };
  void set_indirect_port(const IndirectPort& port) { port_ = port; }
  /// By byte address on the chip's management network.
  std::uint32_t read_indirect(std::uint64_t byte_address);
  void write_indirect(std::uint64_t byte_address, std::uint32_t value);

  /// In MiB. Also serves to push posted writes through.
  std::uint32_t read_memory_size();
  /// ErrorKind::device_lost, with the cause, unless the card answers. The loss is sticky.
  void check();
  /// Like poll(), but a timeout on a dead link is reported as the loss that it is.
  void wait(Duration timeout, std::string_view what, FunctionRef<bool()> done);
  /// Lets time pass, counted from when the earlier writes arrived.
  void delay(Duration duration);

  void set_bus_master(bool enabled);

  /// What a reset of the whole chip clears in configuration space.
  struct ConfigWord {
    std::uint32_t offset;
    unsigned size;
    std::uint32_t value;
  };
  std::vector<ConfigWord> save_config();
  /// Waits until the card is back on the bus first.
  void restore_config(const std::vector<ConfigWord>& saved);

private:
  std::string diagnose();
  void point_port_at(std::uint64_t byte_address);
  void release_port(std::uint64_t byte_address);

  bus::PciFunction& function_;
  bus::Window registers_;
  std::optional<IndirectPort> port_;
  std::uint16_t device_id_ = 0;
  std::uint8_t revision_ = 0;
  std::string loss_;
};

} // namespace baregpu::am
