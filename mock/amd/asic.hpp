#pragma once

#include "mock/amd/firmware.hpp"
#include "mock/amd/registers.hpp"
#include "mock/amd/vram.hpp"

namespace baregpu::mock::amd {

class ComputeDie;
class Hub;
class InterruptRing;
class Nbio;
class Psp;
class SdmaEngine;
class Smu;

/// What a reset leaves alone.
struct Board {
  Card& card;
  const Spec& spec;
  std::vector<Instance> instances;
  Catalog catalog;
  Vram vram;
  /// The top of VRAM, which the on-board firmware keeps.
  Range firmware_area;
  /// Rises whenever bus mastering goes off, as it does when a driver leaves.
  std::uint64_t owner = 0;
  std::uint64_t dispatches = 0;
  /// Begins a mode-1 reset.
  std::function<void()> reset;
};

/// The MC address of VRAM.
inline constexpr std::uint64_t vram_base = 0x80'0000'0000;

/// The chip from one reset to the next. Its blocks reach each other through it.
struct Asic : Pinned {
  explicit Asic(Board& on);
  ~Asic();

  /// RDNA's graphics block has no power until its firmware has started it.
  bool is_graphics_powered() const;
  bool has_active_queue() const;
  bool has_running_work() const;
  /// The 100 MHz counter behind timestamps.
  std::uint64_t timestamp() const { return static_cast<std::uint64_t>(card.now().count() / 10); }

  Board& board;
  Card& card;
  Report& report;
  const Spec& spec;
  const Generation& generation;
  Vram& vram;
  RegisterFile registers;
  amdgcn::Emulator emulator;
  std::unique_ptr<Nbio> nbio;
  /// Harvested instances are left out of these lists.
  std::vector<std::unique_ptr<Hub>> memory_hubs;
  std::unique_ptr<InterruptRing> interrupts;
  std::unique_ptr<Psp> psp;
  std::unique_ptr<Smu> smu;
  std::vector<std::unique_ptr<ComputeDie>> dies;
  std::vector<std::unique_ptr<SdmaEngine>> copy_engines;
};

} // namespace baregpu::mock::amd
