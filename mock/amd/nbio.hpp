#pragma once

#include "mock/amd/asic.hpp"

namespace baregpu::mock::amd {

/// A write to the doorbell BAR.
struct Doorbell {
  std::uint32_t index = 0; ///< In dwords.
  std::uint64_t value = 0;
  bool is_64_bit = true;

  /// The value, with the upper half of a 32-bit write taken from the queue's last write pointer.
  std::uint64_t after(std::uint64_t previous) const;
};

/// The chip's face to the bus: the VRAM aperture, indirect registers, HDP flushes and doorbell routing.
class Nbio : Pinned {
public:
  explicit Nbio(Asic& asic);

  void finish_board_boot();
  void leave_as_amdgpu_does();

  void read_vram(std::uint64_t offset, MutableBytes out);
  void write_vram(std::uint64_t offset, ByteView data);
  void write_doorbell(std::uint64_t offset, ByteView data);
  /// Follows the remapping of the HDP flush register.
  void write_register(std::uint32_t address, std::uint32_t value);

  /// Whether a doorbell gets as far as a block. If not, reports why.
  bool routes_to_compute(std::uint32_t index, unsigned die);
  bool routes_to_sdma(std::uint32_t index, unsigned engine);
  bool routes_to_interrupts(std::uint32_t index);

private:
  struct Port {
    Cell* control = nullptr;
    hw::Bits enable, offset, size;
  };

  void define_vram_window();
  void define_indirect(const Register& index, const Register* index_high, const Register& data);
  void define_flushes();
  bool reaches_vram(std::uint64_t offset, std::uint64_t size, const Field& enable);
  bool reaches_die(std::uint32_t route);
  bool port_passes(unsigned port, std::optional<std::uint32_t> index);
  bool entry_passes(unsigned entry, std::uint32_t index);
  bool refuse(std::uint32_t index, std::string_view reason);

  Asic& asic_;
  Unit& unit_;
  Cell& flush_remap_;
  std::array<Port, 7> ports_;
  /// Registers of the other I/O dies that have been written, with the die in the upper half.
  std::map<std::uint64_t, std::uint32_t> remote_registers_;
  unsigned indirect_depth_ = 0;
};

} // namespace baregpu::mock::amd
