#pragma once

#include "mock/amdgcn/instruction.hpp"

namespace baregpu::amdgcn {

class Workgroup;
struct Wave;

/// Steps work on 32 lanes at a time. Like RDNA, a wave of 64 runs each of them twice.
constexpr unsigned row_lanes = 32;
constexpr u32 all_lanes = ~u32{0};

/// One register of 32 lanes. A 64-bit value takes two rows that follow each other.
struct alignas(32) Row {
  std::array<u32, row_lanes> lane;
};

/// Each half of a wave has this many rows for intermediate values, and then its registers.
constexpr unsigned temporary_rows = 48;

/// The scalar file goes on past the registers that instructions can name.
namespace sgpr {
constexpr u16 scc = 128;
constexpr u16 ones = 130;      ///< A mask of all lanes.
constexpr u16 apertures = 132; ///< Base and limit of shared and of private memory, 64 bits each.
constexpr u16 sink = 140;      ///< Takes what is written to NULL.
constexpr u16 temporaries = 156;
constexpr u16 count = 172;
} // namespace sgpr

/// What a slot's offset counts from, and how it moves for the upper half of a wave.
enum class Bank : u8 {
  lanes,       ///< The wave's rows; becomes upper_lanes.
  upper_lanes, ///< The rows of lanes 32 to 63.
  uniform,     ///< A row of the lower half that serves both.
  constants,   ///< A row of the block that serves both.
  tables,      ///< Rows of the block; moves to the next row.
  scalars,     ///< The scalar file.
  masks,       ///< The scalar file; moves to the next register.
  literals,    ///< Single words of the block.
};

/// Where an operand lies.
struct Slot {
  u16 offset = 0; ///< In dwords.
  Bank bank = Bank::lanes;

  constexpr Slot plus(unsigned words) const { return {static_cast<u16>(offset + words), bank}; }
  constexpr Slot row(unsigned rows) const { return plus(rows * row_lanes); }
  constexpr Slot half(unsigned upper) const {
    if (upper == 0) return *this;
    if (bank == Bank::lanes) return {offset, Bank::upper_lanes};
    return bank == Bank::tables ? row(1) : plus(bank == Bank::masks ? 1 : 0);
  }
  bool operator==(const Slot&) const = default;
};

/// The instruction that a step came from.
struct Origin {
  u64 pc;
  std::string_view name;
};

struct Step;
using Handler = void (*)(Wave&, const Step&);

/// Instructions are lowered to steps: one for the operation, and one for each modifier or conversion around it.
struct Step {
  Handler run = nullptr;
  Slot out;
  std::array<Slot, 4> in{};
  Slot flag;                ///< Where a carry or condition goes.
  u16 exec = operand::exec; ///< The scalar register that says which lanes take part.
  u8 half = 0;
  u8 option = 0;
  mutable u32 hint = 0; ///< Where a memory step last found its translation. For LDS, a PatternUse.
  i64 immediate = 0;
  const void* table = nullptr;
  const Origin* origin = nullptr;
};

/// Fields of the MODE register, and above them the state of CDNA's register indexing. Code is lowered for one value.
namespace mode {
constexpr unsigned rounding = 0;  ///< Two bits for f32, then two for f16 and f64.
constexpr unsigned denormals = 4; ///< Likewise: keep in inputs, keep in results.
constexpr unsigned ieee = 9;
constexpr unsigned f16_overflow = 23;
constexpr unsigned index = 32;          ///< Eight bits.
constexpr unsigned index_operands = 40; ///< Three sources and the destination.
} // namespace mode

enum class WaveState : u8 { running, yielded, at_barrier, ended };

struct Pending;

/// What is known of a row of LDS addresses. Kernels use one row with many offsets, so it is worked out once.
struct SharedPattern {
  Row parts; ///< Less `lowest`, and 0 in the lanes that take no part.
  u64 hash = 0;
  u64 logged_in = 0;
  u32 lanes = 0;
  u32 lowest = 0;
  u32 span = 0; ///< The largest of `parts`.
  u16 first_thread = 0;
  u16 log_index = 0;
  enum Shape : u8 { scattered, same_in_eights, rising_in_eights } shape = scattered;
};

constexpr unsigned pattern_count = 4;

/// Which of the wave's patterns an LDS step uses, and whether its row may have changed since that was last used.
struct PatternUse {
  u16 index;
  u16 is_stale;
};

struct Wave {
  std::array<u32*, 8> banks{};
  std::array<u32, sgpr::count> sgprs{};
  u64 pc = 0;
  u64 mode = 0;
  WaveState state = WaveState::running;
  unsigned size = 32;
  unsigned index = 0; ///< In the workgroup.
  u64 launched = 0;   ///< The lanes that hold a thread.
  u64 barriers_signalled = 0;
  u64 scratch = 0;
  Origin last_run{};
  const Pending* pending = nullptr;
  Workgroup* group = nullptr;
  std::array<std::array<SharedPattern, 2>, pattern_count> patterns;
  std::array<Row, 4> staging; ///< Results wait here when not all lanes take them.

  u32*& bank(Bank bank) { return banks[static_cast<unsigned>(bank)]; }
  u32* at(Slot slot) const { return banks[static_cast<unsigned>(slot.bank)] + slot.offset; }
  u32& lane(Slot slot, unsigned lane) const { return at(slot.half(lane / row_lanes))[lane % row_lanes]; }
  u64 pair(Slot slot) const { return at(slot)[0] | u64{at(slot)[1]} << 32; }
  u64 mask(u16 first) const { return sgprs[first] | (size == 64 ? u64{sgprs[first + 1]} << 32 : 0); }
};

} // namespace baregpu::amdgcn
