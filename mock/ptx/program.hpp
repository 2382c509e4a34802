#pragma once

#include "mock/ptx/float_format.hpp"
#include "mock/ptx/syntax.hpp"

#include <array>
#include <string>

/// A kernel, and the functions that it can call, decoded into steps that each act on a whole warp.
namespace baregpu::mock::ptx {

inline constexpr unsigned warp_size = 32;
inline constexpr u32 all_lanes = UINT32_MAX;

/// A register, as the index of its first word in a warp's register file. A row holds 32 bits for each lane, and
/// wider registers take consecutive rows, low bits first. Above a narrower value lie bits of no meaning. A predicate
/// is a mask of lanes in its row's first word.
using Reg = u32;
inline constexpr Reg row = warp_size;

/// The registers that every program has.
namespace fixed {
inline constexpr Reg zero = 0;        ///< Two rows.
inline constexpr Reg frame = 2 * row; ///< The local address of the running function's variables; two rows.
inline constexpr Reg stack_top = 4 * row;
inline constexpr Reg carry = 5 * row;
inline constexpr Reg end = 6 * row;
} // namespace fixed

// Addresses beyond those of any card, for what only the engine holds.
inline constexpr u64 function_window = 0xffd0'0000'0000'0000;
inline constexpr u64 private_window = 0xffe0'0000'0000'0000;
inline constexpr u64 parameter_window = 0xfff0'0000'0000'0000;

inline constexpr u32 max_local_bytes = 512 << 10;

struct Warp;
struct Step;

/// The modifiers of an instruction, for the code that serves several.
struct Mode {
  Type type;
  Type from;
  Rounding rounding = Rounding::nearest_even;
  u8 variant = 0;
  bool ftz : 1 = false;
  bool sat : 1 = false;
  bool relu : 1 = false;
  bool satfinite : 1 = false;
};

using Handler = void (*)(Warp&, const Step&);
/// One thread's result from its operands: slower than a Handler, but small.
using Scalar = u64 (*)(u64 a, u64 b, u64 c, u64 d, const Mode& mode);

/// What the scheduler does at a step.
enum class Flow : u8 {
  next,         ///< Only runs it.
  join,         ///< Paths may meet here.
  branch,       ///< To `target`, for the lanes of the predicate in[0] XOR `immediate`.
  branch_table, ///< To list[in[0]].
  call,         ///< Program::calls[target]
  leave,        ///< Returns from a function.
  exit,
  barrier,  ///< Barrier in[0], for in[1] threads or all if 0; .aligned if `immediate`. Any handler runs after.
  exchange, ///< Waits for the lanes in in[3], which may be at other steps of its kind, and shows them in[0].
  aligned,  ///< Waits for the whole warp.
};

struct Step {
  Handler run = nullptr;
  Flow flow = Flow::next;
  Space space = Space::generic;
  u8 count = 0; ///< Of `data`.
  u8 wide = 0;  ///< Bit N: in[N] has 64 bits. Bit 4: `out` has.
  Reg out = 0;
  std::array<Reg, 4> in{};
  u64 immediate = 0;
  u32 target = 0;
  u32 rank = 0; ///< Of the paths of a warp, the one at the lowest rank runs first.
  /// What a memory instruction moves, or a second result.
  std::array<Reg, 8> data{};
  Mode mode;
  Scalar scalar = nullptr;
  const std::vector<u32>* list = nullptr;
  const Instruction* instruction = nullptr;
};

/// The variants of a barrier step.
enum class BarrierKind : u8 { sync, arrive, count, all, any };

/// A register that is filled before a warp starts, and never written by it.
struct Preset {
  enum Kind : u8 {
    constant,
    variable,  ///< Its address, plus `value`.
    thread_id, ///< For this and the next three, `value` is the axis.
    block_id,
    block_size,
    grid_size,
    lane_id,
    warp_id,
    lane_mask, ///< Bits 0, 1 and 2 of `value` choose the lanes below, at and above.
    shared_size,
    dynamic_shared_size,
    window, ///< The generic address of Space `value`.
  };
  Kind kind = constant;
  u64 value = 0;
  const Declaration* declaration = nullptr;
  unsigned words = 2;
  Reg reg = 0;
};

/// Where an argument or a result of a call is.
struct Slot {
  bool is_register = false;
  u32 position = 0; ///< A Reg, or an offset in the frame.
  u32 size = 0;
};

struct Routine {
  u32 entry = 0;
  u32 frame_size = 0;
  u32 frame_alignment = 16;
  std::vector<Slot> parameters;
  std::vector<Slot> results;
  /// What must be saved when a thread enters it while already inside it.
  std::vector<Reg> rows;
  std::vector<Reg> predicates;
};

struct Call {
  Reg callee = 0; ///< Holds function_window plus an index into Syntax::functions.
  std::vector<Slot> arguments;
  std::vector<Slot> results;
};

struct Program {
  std::vector<Step> steps; ///< The kernel's come first.
  std::deque<std::vector<u32>> lists;
  std::vector<Preset> presets;
  std::map<u64, Routine> routines; ///< By address.
  std::vector<Call> calls;
  std::map<const Declaration*, u32> shared_offsets;
  std::vector<std::string> texts; ///< Names of approximate instructions, and why others cannot run.
  u32 register_words = fixed::end;
  u32 address_sites = 0; ///< Loads and stores, counting once those in a row with the same base.
  u32 frame_size = 0;
  u32 parameter_bytes = 0;
  u32 static_shared_bytes = 0;
  u32 reserved_shared_bytes = 0; ///< The part of the static bytes that CUDA's own headers use.
  u32 dynamic_shared_offset = 0;
};

/// ErrorKind::bad_input if an instruction is malformed. One that the engine lacks becomes a step that faults.
Program decode_kernel(const Syntax& syntax, const Function& kernel);

/// Ranks the steps from `first` on, which are one function's, so that diverged lanes meet again as early as they can.
void rank_steps(std::vector<Step>& steps, u32 first);

} // namespace baregpu::mock::ptx
