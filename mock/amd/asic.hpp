#pragma once

#include "mock/amd/firmware.hpp"
#include "mock/amd/registers.hpp"
#include "mock/amd/vram.hpp"
#include "mock/core/buffer_checker.hpp"
#include "mock/core/queue_order.hpp"

namespace baregpu::mock::amd {

class ComputeDie;
class Hub;
class InterruptRing;
class Nbio;
class Psp;
class SdmaEngine;
class Smu;

struct Asic;

/// Cards joined by XGMI, each of whose VRAM is one segment of a common physical address space.
struct Hive {
  unsigned size = 1;
  unsigned node = 0;
  std::uint64_t segment_size = 0;
};

/// What a reset leaves alone.
struct Board {
  Card& card;
  BufferChecker& buffers;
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
  Hive hive;
  /// The chip at a node of the hive, or null.
  std::function<Asic*(unsigned node)> find_node;
  /// The chip behind another card, or null if that is not an AMD GPU.
  Asic* (*asic_of)(Card& card) = nullptr;
};

/// The MC address of VRAM.
inline constexpr std::uint64_t vram_base = 0x80'0000'0000;

/// How much of the address space from there on is VRAM, the rest of the hive's included.
inline std::uint64_t hive_span(const Board& board) {
  return board.hive.size > 1 ? board.hive.size * board.hive.segment_size : board.vram.size();
}

/// The chip from one reset to the next. Its blocks reach each other through it.
struct Asic : Pinned {
  explicit Asic(Board& on);
  ~Asic();

  /// RDNA's graphics block has no power until its firmware has started it.
  bool is_graphics_powered() const;
  bool has_active_queue() const;
  bool has_running_work() const;
  /// The 100 MHz counter behind timestamps.
  std::uint64_t timestamp() const;

  Board& board;
  Card& card;
  Report& report;
  const Spec& spec;
  const Generation& generation;
  Vram& vram;
  RegisterFile registers;
  QueueOrder order{report, board.buffers};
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
