#pragma once

#include "base/pinned.hpp"
#include "mock/core/complaint.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

/// Runs AMD GPU machine code on the host. See docs/amd-emulator.md.
namespace baregpu::amdgcn {

/// gfx110x, gfx120x, gfx942 and gfx950.
enum class Isa : std::uint8_t { rdna3, rdna4, cdna3, cdna4 };

enum class Access : std::uint8_t { read, write, execute };

/// A run of GPU virtual addresses that is also contiguous on the host. Larger runs make kernels faster.
struct Extent {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::byte* host = nullptr;
  /// If not null, a mark for each byte, which is 0 until that byte is written. Kernels' writes set them.
  std::uint8_t* written = nullptr;
  /// It is mapped, but a kernel has no business there.
  bool is_flawed = false;
};

struct Site;

/// The address space that a dispatch runs in.
class Memory : Pinned {
public:
  virtual ~Memory() = default;

  /// The extent that holds `address`, or nothing if the access faults. Answers are kept until Execution::run returns.
  /// Atomics ask for Access::write. Never called by two threads at once.
  virtual std::optional<Extent> translate(std::uint64_t address, Access access) = 0;

  /// A sample of a kernel's global accesses, with at least the first to each extent that translate() gives.
  virtual void note_access(std::uint64_t /*address*/, Access /*access*/, const Site& /*site*/) {}

  /// For an access to a flawed extent, or a read of unwritten bytes.
  virtual mock::Complaint explain(std::uint64_t /*address*/, Access /*access*/) { return {}; }
};

/// The compute registers as they stand when a dispatch is initiated.
struct Dispatch {
  std::uint64_t program = 0;                    ///< COMPUTE_PGM_HI:LO, shifted to a byte address.
  std::uint32_t rsrc1 = 0;                      ///< COMPUTE_PGM_RSRC1
  std::uint32_t rsrc2 = 0;                      ///< COMPUTE_PGM_RSRC2, with LDS_SIZE filled in.
  std::uint32_t rsrc3 = 0;                      ///< COMPUTE_PGM_RSRC3
  std::array<std::uint32_t, 32> user_data{};    ///< COMPUTE_USER_DATA_n; RSRC2 says how many are loaded.
  std::array<std::uint32_t, 3> groups{1, 1, 1}; ///< Workgroups, a partial last one included.
  std::array<std::uint32_t, 3> first_group{};   ///< COMPUTE_START_n: ids run from here to `groups` - 1.
  std::array<std::uint32_t, 3> block{1, 1, 1};  ///< NUM_THREAD_FULL
  std::array<std::uint32_t, 3> last_block{};    ///< NUM_THREAD_PARTIAL, or 0 where the last workgroup is full.
  unsigned wave_size = 32;                      ///< 32 with CS_W32_EN, else 64.

  /// Each resident wave takes one slot of scratch memory, which is reached through Memory like any other.
  std::uint64_t scratch_base = 0;       ///< A byte address.
  std::uint32_t scratch_wave_bytes = 0; ///< COMPUTE_TMPRING_SIZE.WAVESIZE, in bytes.
  std::uint32_t scratch_waves = 0;      ///< Slots in all shader engines together.

  std::uint32_t sh_mem_bases = 0; ///< SH_MEM_BASES of the VMID: where flat addresses reach LDS and scratch.

  /// With several compute dies, this one runs the workgroups whose ordinal modulo `die_count` is `die`.
  unsigned die = 0;
  unsigned die_count = 1;
};

enum class FaultKind : std::uint8_t {
  page_fault,          ///< Memory::translate refused `address`.
  memory_violation,    ///< An address that no page table can map, or scratch memory that was not set up.
  illegal_instruction, ///< Not an instruction of this ISA, or registers that the wave does not have.
  unsupported,         ///< A real instruction that is not emulated, such as an image access.
  trap,                ///< s_trap or s_sethalt, as from __builtin_trap().
  bad_dispatch,        ///< Register values that hardware cannot launch.
};

/// Where in a dispatch something happened.
struct Site {
  std::uint64_t pc = 0;
  std::string instruction; ///< The mnemonic.
  std::array<std::uint32_t, 3> group{};
  std::array<std::uint32_t, 3> thread{};
};

struct Fault {
  FaultKind kind = FaultKind::page_fault;
  Site site;
  std::uint64_t address = 0; ///< For the two kinds of memory fault.
  Access access = Access::read;
  std::string message; ///< One line that holds all of the above.
};

/// The instruction, its address, the workgroup and the thread. `program` is where the kernel starts.
std::string describe(const Site& site, std::uint64_t program);

/// A bug in a kernel that a card would hide, or show only now and then. The dispatch carries on.
struct Finding {
  std::string rule; ///< Such as "missing-waitcnt".
  Site site;
  std::string message;
};

/// What a dispatch has done so far. Instructions are counted once a wave.
struct Counters {
  std::uint64_t instructions = 0;
  std::uint64_t matrix_instructions = 0;
  std::uint64_t transcendental_instructions = 0; ///< A card may round these, and the last, differently.
  std::uint64_t global_read_bytes = 0;
  std::uint64_t global_written_bytes = 0;
  std::uint64_t shared_read_bytes = 0;
  std::uint64_t shared_written_bytes = 0;
  std::uint64_t scratch_bytes = 0;
};

enum class Progress : std::uint8_t { running, finished, faulted };

/// One dispatch in flight. Destroying it kills its waves.
class Execution : Pinned {
public:
  virtual ~Execution() = default;

  /// Runs about `budget` more instructions. Progress::running means that they were not enough: call again, or give
  /// the kernel up as endless. Nothing that a kernel does makes this throw.
  virtual Progress run(Memory& memory, std::uint64_t budget) = 0;

  /// Only after Progress::faulted.
  virtual const Fault& fault() const = 0;
  /// Where an unfinished wave stands, for reports of a hang.
  virtual Site position() const = 0;
  virtual const Counters& counters() const = 0;
  /// The findings since the last call. Each instruction is reported once a dispatch.
  virtual std::vector<Finding> take_findings() = 0;
};

/// The shader cores of one GPU. Keeps decoded code between dispatches, and notices when the bytes have changed.
class Emulator : Pinned {
public:
  explicit Emulator(Isa isa);
  ~Emulator();

  /// Touches no memory yet. The execution must not outlive the emulator; several may be in flight.
  std::unique_ptr<Execution> start(const Dispatch& dispatch);

private:
  struct State;
  std::unique_ptr<State> state_;
};

} // namespace baregpu::amdgcn
