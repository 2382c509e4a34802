#pragma once

#include "mock/amdgcn/wave.hpp"

#include <deque>
#include <vector>

namespace baregpu::amdgcn {

/// What code is lowered for, apart from the MODE register.
struct Target {
  Isa isa = Isa::rdna3;
  u8 wave_size = 32;
  u16 vgprs = 256;      ///< Allocated, accumulation registers included.
  u16 first_agpr = 256; ///< Equal to `vgprs` where there are none.

  unsigned halves() const { return wave_size / row_lanes; }
  unsigned rows_per_half() const { return temporary_rows + vgprs; }
  bool operator==(const Target&) const = default;
};

/// The counters that loads are waited for on. Before RDNA4, `shared` and `scalar` are one in hardware.
enum class Counter : u8 { vector, shared, scalar };

/// What an instruction does to registers and wait counters, in program order.
struct Effect {
  enum Kind : u8 {
    read,
    read_half, ///< Sixteen bits only.
    write,
    issue,      ///< Adds one to `counter`; the registers, if any, arrive later.
    issue_half, ///< The same, into half of a register.
    issue_flat, ///< The same, from LDS or from memory.
    wait,       ///< Until `counter` is at most `count`.
  };
  Kind kind;
  Counter counter = Counter::vector;
  u16 first = 0; ///< An operand number.
  u16 count = 0;
  const Origin* origin = nullptr;
};

/// Straight-line code, lowered.
struct Block {
  u64 pc = 0;
  u64 end = 0;
  u64 mode = 0;
  Target target;
  unsigned instructions = 0;
  unsigned matrix_instructions = 0;
  unsigned transcendental_instructions = 0;
  bool has_atomics = false; ///< On memory that other workgroups see.

  std::vector<Step> steps;
  std::vector<Row> constants;
  std::vector<u32> literals;
  std::vector<std::shared_ptr<const void>> tables;
  std::deque<Origin> origins;
  std::vector<Effect> effects;
  /// While it is being built: the register that each of the wave's patterns was last made from, or 0.
  std::array<u16, pattern_count> pattern_sources{};
  unsigned next_pattern = 0;

  std::vector<u32> code; ///< What it was made from.
  u64 checked_in_run = 0;
  std::array<Block*, 2> successors{};
  /// The last two states of the wait counters that it was entered in, and what each became.
  std::array<std::pair<const Pending*, const Pending*>, 2> transitions{};
};

} // namespace baregpu::amdgcn
