#pragma once

#include "mock/nv/board.hpp"
#include "mock/nv/firmware.hpp"

namespace baregpu::mock::nv {

/// One of the chip's microcontrollers, with a falcon core and a RISC-V core: its reset, DMA engine and boot ROM.
/// What a started program does is up to the owner.
class Falcon : Pinned {
public:
  static constexpr std::uint32_t register_span = 0x2000;

  Falcon(Board board, std::string_view name, bool starts_in_riscv);

  /// Offsets count from the unit's base. Nothing, or false, if there is no such register.
  std::optional<std::uint32_t> read(std::uint32_t offset);
  bool write(std::uint32_t offset, std::uint32_t value);

  /// Called when the driver starts the falcon core. It must end in halt().
  std::function<void()> on_start;
  std::function<void()> on_reset;

  /// The boot ROM's check: which of the programs is loaded. Refuses if none is, or not with all that it needs.
  const SecureProgram& authenticate(std::span<const SecureProgram> known,
                                    FunctionRef<std::uint32_t(std::uint32_t ucode_id)> fuse_version);
  /// Whether a program has passed that check since the last reset, and is still in place.
  bool is_secure() const { return state_.is_secure; }
  void halt() { state_.is_running = false; }
  bool is_running() const { return state_.is_running; }

  /// Whether it has been reset, with the RISC-V core selected and told to fetch its own code, and not yet started.
  bool awaits_riscv_boot() const;
  void set_riscv_active(bool active);
  void set_lockdown(bool locked) { state_.is_locked_down = locked; }
  bool allows_physical_dma() const;

  ByteView data_memory() const { return state_.data; }
  /// Both, as one address.
  std::uint64_t mailboxes();
  void set_mailbox(std::uint32_t value);
  /// A register that only holds what is written.
  std::uint32_t& plain(std::uint32_t offset) { return state_.plain.at(offset); }

private:
  struct CodeBlock {
    std::uint32_t tag = 0;
    bool is_secure = false;
    Bytes bytes;
  };

  /// All that a reset clears.
  struct State {
    std::map<std::uint32_t, std::uint32_t> plain;
    std::map<std::uint32_t, CodeBlock> code; ///< By physical address.
    Bytes data;
    bool is_running = false;
    bool is_riscv_active = false;
    bool is_secure = false;
    bool is_locked_down = false;
    /// Nothing has run since the driver reset it.
    bool is_fresh = false;
  };

  static State initial_state();
  void set_reset(bool asserted);
  void select_core(std::uint32_t value);
  void transfer(std::uint32_t command);
  void start(bool through_alias);
  void check_usable(std::string_view action) const;
  bool has_code(const SecureProgram& program);
  bool is_riscv_selected() const;
  /// Makes a state last a while, with an event at its end so that a poll sees it end on time.
  void hold(Duration& until, Duration time);
  unsigned queued_transfers() const;

  Board board_;
  std::string_view name_;
  State state_ = initial_state();
  std::uint32_t core_control_;
  bool is_in_reset_ = false;
  Duration scrubbed_at_{};
  Duration switched_at_{};
  Duration transferred_at_{};
};

} // namespace baregpu::mock::nv
