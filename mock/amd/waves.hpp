#pragma once

#include "mock/amd/port.hpp"

namespace baregpu::mock::amd {

/// The dispatches that one queue has in flight. They run only when something has to wait for them, and in any order.
class Waves : Pinned {
public:
  Waves(Asic& asic, ComputeDie& die) : asic_(asic), die_(die) {}

  void launch(const amdgcn::Dispatch& dispatch, unsigned vmid);
  bool are_idle() const { return waiting_.empty() && !running_; }
  /// Stopped by a fault, or running for ever.
  bool are_hung() const { return has_faulted_ || is_endless(); }
  bool have_faulted() const { return has_faulted_; }

  /// Runs for a while, and gives the time that a card would have taken. Throws Halt after a fault.
  Duration run();
  void kill();

private:
  /// What a scenario does to a dispatch in place of running it.
  enum class Injected { nothing, hang, vm_fault, illegal_instruction };

  struct Launch {
    amdgcn::Dispatch dispatch;
    unsigned vmid = 0;
    Injected injected = Injected::nothing;
  };

  bool is_endless() const;
  void start_next();
  void note_progress(std::uint64_t instructions);
  void note_finished();
  /// "kernel NAME at FILE:LINE: WHAT", as far as that is known.
  std::string describe(const amdgcn::Site& site, std::string_view what) const;
  void report_injected(std::string_view what);
  void report(const amdgcn::Fault& fault);
  [[noreturn]] void stop(const amdgcn::Fault& fault);
  [[noreturn]] void stop_with_error(std::uint32_t type);

  Asic& asic_;
  ComputeDie& die_;
  std::vector<Launch> waiting_;
  std::optional<Launch> running_;
  std::unique_ptr<amdgcn::Execution> execution_;
  std::array<std::uint32_t, 3> group_{};
  std::uint64_t instructions_in_group_ = 0;
  std::uint64_t endless_after_ = 0;
  bool has_faulted_ = false;
};

} // namespace baregpu::mock::amd
