#pragma once

#include "drivers/bus/pci_function.hpp"
#include "hw/bits.hpp"

namespace baregpu::nv {

/// A 64-bit BAR takes two indices, and Hopper's first BAR is one.
struct BarIndices {
  unsigned registers = 0;
  unsigned vram = 1;
  unsigned instance = 3;
};

/// The PCI function and its registers.
class Card : Pinned {
public:
  /// ErrorKind::unreachable if it is no NVIDIA GPU, or its BARs have no addresses.
  explicit Card(std::unique_ptr<bus::PciFunction> function);

  bus::PciFunction& function() const { return *function_; }
  Clock& clock() const { return function_->clock(); }
  const BarIndices& bars() const { return bars_; }
  /// What NVIDIA calls BAR1, whatever its index.
  const bus::Window& vram() const { return vram_; }

  /// A read of all ones is ErrorKind::device_lost, unless the card still answers.
  std::uint32_t read(std::uint32_t address) const;
  std::uint32_t read(std::uint32_t address, hw::Bits field) const { return field.get(read(address)); }
  /// Like read, but a poison value is ErrorKind::device_fault.
  std::uint32_t read_valid(std::uint32_t address, std::string_view what) const;
  void write(std::uint32_t address, std::uint32_t value) const { registers_.write32(address, value); }
  void update(std::uint32_t address, hw::Bits field, std::uint32_t value) const;
  bool has_register(std::uint64_t address) const { return address % 4 == 0 && address < registers_.size(); }
  /// Fills `out` from BAR0 with aligned 32-bit reads.
  void read_block(std::uint32_t address, MutableBytes out) const;

  /// Polls until a field has a value. Poison never counts, and a timeout gives the last value read.
  void wait_for(std::uint32_t address, hw::Bits field, std::uint32_t value, Duration timeout,
                std::string_view what) const;
  /// ErrorKind::device_lost unless the card answers. Earlier writes have reached it afterwards.
  void check_link() const;

  void enable_memory() const;
  void set_bus_master(bool enabled) const;

  /// What a register reads as while its unit is locked, asleep or absent.
  static bool is_poison(std::uint32_t value) { return (value >> 20) == 0xbad; }

private:
  std::uint16_t command() const;

  std::unique_ptr<bus::PciFunction> function_;
  BarIndices bars_;
  bus::Window registers_;
  bus::Window vram_;
};

/// The time that NVIDIA's driver allows a step of the hardware by default.
inline constexpr Duration step_timeout = 4s;

/// Host memory that firmware reads as one run of addresses.
class BootBuffer {
public:
  BootBuffer(const Card& card, std::uint64_t size);
  BootBuffer(const Card& card, ByteView contents);

  std::uint64_t address() const { return buffer_->segments().front().address.value; }
  bus::Window window() const { return buffer_->window(); }

private:
  std::unique_ptr<bus::DmaBuffer> buffer_;
};

/// The bus address of each 4 KiB page.
std::vector<std::uint64_t> page_addresses(const bus::DmaBuffer& buffer);

} // namespace baregpu::nv
