#pragma once

#include "base/bytes.hpp"
#include "base/pinned.hpp"
#include "mock/core/complaint.hpp"

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Runs PTX kernels. It knows nothing of a card: memory comes through GlobalMemory, and launches as plain values.
namespace baregpu::mock::ptx {

inline constexpr std::uint64_t page_size = 4096;

enum class Access { read, write };

/// Addresses that are all alike to a kernel, such as those of one buffer.
struct Region {
  std::uint64_t start = 0;
  std::uint64_t end = UINT64_MAX;
  /// It may be mapped, but a kernel has no business there.
  bool is_flawed = false;
  /// If not null, a mark for each byte from `start`, which is 0 until that byte is written. Kernels' writes set them.
  std::uint8_t* written = nullptr;
};

using Dim3 = std::array<std::uint32_t, 3>;

/// Where in a launch something happened. The texts last as long as the Module.
struct Site {
  std::string_view instruction;
  std::uint32_t line = 0; ///< In the PTX text, from 1.
  Dim3 block{};
  Dim3 thread{};
  std::string_view source_file; ///< Empty if the PTX does not say.
  std::uint32_t source_line = 0;
};

/// The GPU's virtual memory, a page at a time.
class GlobalMemory : Pinned {
public:
  virtual ~GlobalMemory() = default;

  /// The start of the page that holds `address`; null if that access faults. The pointer lasts
  /// until Grid::run returns. One given for reading is never written through, and may differ from the one that a
  /// later write to that page is given, which then serves reads too.
  virtual std::byte* page(std::uint64_t address, Access access) = 0;

  /// A sample of a kernel's accesses, with at least the first to each page that page() gives.
  virtual void note_access(std::uint64_t /*address*/, Access /*access*/, const Site& /*site*/) {}

  /// The region that holds `address`. It lasts until Grid::run returns.
  virtual Region region(std::uint64_t /*address*/) { return {}; }
  /// What is wrong with an access to a flawed region, or with a read of unwritten bytes.
  virtual Complaint explain(std::uint64_t /*address*/, Access /*access*/) { return {}; }
};

/// A .global or .const variable, which the loader has placed in global memory and given its initial value.
struct Variable {
  std::string name;
  std::uint64_t address = 0;

  bool operator==(const Variable&) const = default;
};

struct Launch {
  std::string kernel;
  /// The constant buffer from the first parameter on. It may go on past the last.
  Bytes parameters;
  Dim3 grid{1, 1, 1}; ///< In blocks.
  Dim3 block{1, 1, 1};
  /// Static and dynamic together. An access past it faults.
  std::uint32_t shared_bytes = 0;
  /// Where generic addresses reach shared and local memory. Each window is 16 MiB.
  std::uint64_t shared_window = 0x7294'0000'0000;
  std::uint64_t local_window = 0x7293'0000'0000;
  /// The assembler drops unused variables and folds constant ones, so the PTX may declare more than these.
  std::vector<Variable> variables;
  /// Chooses the order of blocks and warps, and what shared and local memory hold at first.
  std::uint64_t seed = 0;
};

enum class FaultCause {
  unmapped_read,  ///< GlobalMemory::page refused.
  unmapped_write, ///< GlobalMemory::page refused a store or an atomic.
  misaligned,
  out_of_range, ///< Outside the shared, local, parameter or constant memory that there is.
  trap,
  deadlock,    ///< Every thread left waits at a barrier that cannot complete.
  unsupported, ///< An instruction that the engine, or the chip, does not have.
};

struct Fault {
  FaultCause cause = FaultCause::trap;
  std::uint64_t address = 0; ///< For the causes that concern memory.
  std::uint32_t line = 0;    ///< In the PTX text, from 1.
  Dim3 block{};
  Dim3 thread{};
  std::string message; ///< The cause in words, with the instruction.
};

/// A bug in a kernel that a card would hide, or show only now and then. The grid goes on.
struct Finding {
  std::string_view rule; ///< A constant, such as "shared-memory-race".
  /// False for what CUDA leaves undefined but PTX allows.
  bool is_error = true;
  std::uint32_t line = 0;
  Dim3 block{};
  Dim3 thread{};
  std::string message; ///< With the instruction, and the source line if the PTX gives it.
};

/// Bytes that threads asked for, before any cache or coalescing.
struct Traffic {
  std::uint64_t global_read = 0;
  std::uint64_t global_written = 0;
  std::uint64_t shared_read = 0;
  std::uint64_t shared_written = 0;
  std::uint64_t local = 0;
  std::uint64_t matrix_instructions = 0;
};

struct Progress {
  bool finished = false;          ///< Every thread has exited.
  std::uint64_t instructions = 0; ///< Warp instructions that this call ran.
  std::optional<Fault> fault;     ///< The grid cannot go on after one.
  std::vector<Finding> findings;  ///< New ones. A launch reports each instruction once for each rule.
  Traffic traffic;                ///< Of the whole launch so far.
};

/// One launch in progress. It must not outlive its Module.
class Grid : Pinned {
public:
  virtual ~Grid() = default;

  /// Runs until the grid ends or faults, or for about `budget` warp instructions; the next call goes on from there.
  virtual Progress run(GlobalMemory& memory, std::uint64_t budget) = 0;
};

/// What a kernel needs of its launch.
struct KernelNeeds {
  std::uint32_t parameter_bytes = 0;
};

class Module : Pinned {
public:
  virtual ~Module() = default;

  /// Nothing if the module has no such kernel. ErrorKind::bad_input, with the line, if it has a malformed instruction.
  virtual std::optional<KernelNeeds> find_kernel(std::string_view name) const = 0;
  /// ErrorKind::bad_input if there is no such kernel, or the launch does not give it what it needs.
  virtual std::unique_ptr<Grid> start(Launch launch) = 0;
  /// The instructions run so far whose results a card may round differently, such as "ex2.approx.f32".
  virtual std::vector<std::string> approximated() const = 0;
};

/// ErrorKind::bad_input, with the line, if the text is malformed. An instruction that the engine lacks faults only
/// when a thread reaches it, so that it does not keep the rest of the module from running.
std::unique_ptr<Module> load_module(std::string_view text);

} // namespace baregpu::mock::ptx
