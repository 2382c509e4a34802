#pragma once

#include "base/bits.hpp"
#include "base/random.hpp"
#include "mock/ptx/page_cache.hpp"
#include "mock/ptx/shared_checker.hpp"

#include <set>
#include <utility>

/// The state of a launch in progress.
namespace baregpu::mock::ptx {

inline constexpr u64 window_size = 16_MiB;

/// The lanes of a mask, for a range-based loop.
struct LanesOf {
  u32 mask;

  LanesOf begin() const { return *this; }
  static LanesOf end() { return {0}; }
  bool operator==(const LanesOf&) const = default;
  unsigned operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
};

/// What all the blocks of a launch share.
struct Machine {
  const Syntax& syntax;
  const Program& program;
  Launch launch;
  std::map<const Declaration*, u64> addresses; ///< Of .global and .const variables.
  std::vector<bool>& texts_used;               ///< Beside Program::texts.
  Random random;
  u32 shared_bytes = 0;
  u64 clock = 0;
  Traffic traffic;
  Patterns patterns{program.address_sites};
  SharedChecker checker{shared_bytes};
  std::vector<Finding> findings;
  std::set<std::pair<const Instruction*, std::string_view>> reported;
  PageCache pages;

  bool has_reported(const Step& step, std::string_view rule) const {
    return reported.contains({step.instruction, rule});
  }
  u64 window(Space space) const {
    if (space == Space::shared) return launch.shared_window;
    if (space == Space::local) return launch.local_window;
    return space == Space::param ? parameter_window : 0;
  }
};

/// Lanes that are at the same place, and not running.
struct Path {
  enum State : u8 { ready, sleeping, converging, at_barrier };
  u32 lanes = 0;
  u32 pc = 0;
  u32 depth = 0; ///< Of calls.
  State state = ready;
};

struct CallFrame {
  const Routine* callee = nullptr;
  u32 call_pc = 0;
  u32 frame = 0;
  u32 stack_top = 0;
  std::vector<u32> saved; ///< The callee's registers, if the thread was already inside it.
};

/// A cp.async that has read its source. It reaches shared memory only once it is waited for.
struct PendingCopy {
  const Step* step = nullptr;
  u32 lane = 0;
  u32 group = 0;
  u32 address = 0;
  std::array<std::byte, 16> bytes{};
};

struct Block;

struct Warp {
  u32* words = nullptr; ///< Of `registers`.
  u32 active = 0;       ///< The lanes that are running, at `pc` and `depth`.
  u32 pc = 0;
  u32 depth = 0;
  u32 alive = 0;
  u32 polls = 0; ///< Reads in this turn that may be waiting for another thread.
  u32 long_turns = 0;
  u64 rival = UINT64_MAX; ///< The best priority of the ready paths.
  Machine* machine = nullptr;
  Block* block = nullptr;
  u32 index = 0;
  std::vector<Path> paths;
  std::vector<AddressSite> sites;
  u32 have_written = 0; ///< The lanes that wrote global memory since their last barrier.

  u32 barrier_votes = 0;  ///< Threads whose predicate was true at a reducing barrier.
  u32 barrier_result = 0; ///< For the barrier step's handler.
  bool has_arrived = false;

  std::array<Row, 2> staging{};   ///< Results wait here when not every lane is to be written.
  std::array<Row, 2> exchanged{}; ///< What the lanes at an exchange show each other.
  std::vector<Row> registers;
  Bytes local;
  u32 local_stride = 0;
  std::array<std::vector<CallFrame>, warp_size> calls;
  std::vector<PendingCopy> copies;
  std::array<u32, warp_size> copy_groups{};

  u32* at(Reg reg) const { return words + reg; }
  u64 read64(Reg reg, unsigned lane) const { return join32(words[reg + row + lane], words[reg + lane]); }
  void write64(Reg reg, unsigned lane, u64 value) const {
    words[reg + lane] = low32(value);
    words[reg + row + lane] = high32(value);
  }
  void write_predicate(Reg reg, u32 value) const { words[reg] = (words[reg] & ~active) | (value & active); }
  std::byte* local_of(unsigned lane) { return local.data() + (std::size_t{lane} * local_stride); }
};

struct Barrier {
  u32 warps = 0;    ///< Those that wait, as a mask.
  u32 arrivals = 0; ///< Also counts warps that went on.
  u32 expected = 0; ///< In threads, or 0 for all.
  u32 threads = 0;
  u32 votes = 0;
  const Step* step = nullptr; ///< Where the first warp waits.
};

struct Block {
  Dim3 id{};
  std::vector<Warp> warps;
  u32 live_warps = 0; ///< A mask.
  u32 turn = 0;
  std::array<Barrier, 16> barriers{};
  Bytes shared;
  SharedLog log;
  bool has_lost_threads = false; ///< Some have exited.
};

/// Thrown by steps, and caught by the grid.
struct Stopped {
  Fault fault;
};

[[noreturn]] void stop(const Warp& warp, const Step& step, unsigned lane, FaultCause cause, std::string_view why,
                       u64 address = 0);
void report(const Warp& warp, const Step& step, unsigned lane, std::string_view rule, std::string_view why,
            bool is_error = true);
/// Such as " (kernel.cu:12)", or nothing.
std::string source_of(const Machine& machine, const Step& step);
Dim3 thread_id(const Warp& warp, unsigned lane);

enum class Turn : u8 {
  blocked, ///< At a barrier, or finished.
  polling,
  out_of_time,
};

/// Runs a warp until it cannot go on or should let others run, and takes what it ran from `budget`.
Turn run_warp(Warp& warp, s64& budget);
/// Lets a warp that arrived at a barrier go on.
void leave_barrier(Warp& warp);

void create_block(Block& block, Machine& machine);
void start_block(Block& block, Dim3 id);
/// Turn::blocked means that it has finished.
Turn run_block(Block& block, s64& budget);
/// Every live lane of the warp is at a barrier step.
void arrive_at_barrier(Warp& warp);
void retire(Warp& warp);

/// These move the running lanes to ready paths, at the callee and after the call.
void call_function(Warp& warp, const Step& step);
void leave_function(Warp& warp);
void add_path(Warp& warp, const Path& path);
/// Makes local memory reach `top` for this lane, or faults.
void set_stack_top(Warp& warp, const Step& step, unsigned lane, u64 top);

} // namespace baregpu::mock::ptx
