#pragma once

#include "mock/nv/falcon.hpp"

namespace baregpu::mock::nv {

/// The errand on which GSP sends the driver as it starts, on Ampere and Ada: to run a program on GSP's falcon core
/// and then have SEC2 bring GSP back. The real commands come from the firmware; these use every opcode once.
class Sequencer {
public:
  Sequencer(Board board, Falcon& falcon) : board_(board), falcon_(falcon) {}

  /// The payload of GSP_RUN_CPU_SEQUENCER. It fills more than one queue element.
  static Bytes commands();

  /// Told of each access to GSP's registers, by its address in BAR0.
  void observe(std::uint32_t address, bool is_write);
  /// The falcon core was started: checks the commands before that.
  void run_program();
  /// SEC2 was started again: checks the commands since.
  void check_resume() const;

private:
  Board board_;
  Falcon& falcon_;
  std::optional<Duration> delay_began_;
  bool has_stored_ = false;
  bool has_run_ = false;
};

} // namespace baregpu::mock::nv
