#pragma once

#include "mock/amd/nbio.hpp"

namespace baregpu::mock::amd {

/// An interrupt vector.
struct Interrupt {
  std::uint32_t client = 0;
  std::uint32_t source = 0;
  std::uint32_t ring = 0;
  std::uint32_t vmid = 0;
  bool from_memory_hub = false;
  std::uint32_t node = 0;
  std::array<std::uint32_t, 4> data{};
};

/// Each I/O die has four nodes, of which the second and third are its compute dies.
constexpr std::uint32_t compute_die_node(unsigned die) { return (die / 2 * 4) + (die % 2) + 1; }

/// The interrupt handler block (IH). Only its first ring receives anything.
class InterruptRing : Pinned {
public:
  explicit InterruptRing(Asic& asic);

  void raise(const Interrupt& interrupt);
  bool is_enabled();
  bool has_doorbell(std::uint32_t index);
  /// False if the doorbell is another's.
  bool ring(const Doorbell& doorbell);

private:
  void write(std::uint64_t address, ByteView data);
  void move_read_pointer(std::uint32_t offset);
  void signal();

  Asic& asic_;
  Unit& unit_;
  bool is_armed_ = true;
  bool is_writing_ = false;
};

} // namespace baregpu::mock::amd
