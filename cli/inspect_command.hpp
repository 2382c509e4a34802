#pragma once

#include "cli/device_command.hpp"
#include "workbench/session.hpp"

namespace baregpu::cli {

/// A command that looks into a card: as it was found if that will do, and otherwise after booting it.
class InspectCommand : public DeviceCommand {
protected:
  virtual void declare_own(Arguments& /*arguments*/) {}
  /// What it always changes, such as "a message". Empty if it only reads.
  virtual std::string_view change() const { return {}; }
  /// Checks the arguments against the chip, and says whether the card as it was found will not do.
  virtual bool needs_boot(workbench::Session& session) = 0;
  virtual void inspect(workbench::Session& session, Output& output) = 0;
  /// Called if the boot fails, before the driver resets the card if it is going to.
  virtual void inspect_failed_boot(workbench::Session& /*session*/, Output& /*output*/) noexcept {}

  void declare_more(Arguments& arguments) final;
  void prepare() override;
  void run_on(runtime::Target& target, Output& output) override;

  /// Refuses a real card that may not be changed, and then opens it.
  std::unique_ptr<workbench::Session> open(runtime::Target& target) const;
  /// Boots if need be, inspects and closes.
  void visit(workbench::Session& session, Output& output);
  bool may_boot() const { return !no_boot_; }

private:
  bool is_boot_asked_for() const { return boot_ || selftest_ || until_; }
  bool decide_on_boot(workbench::Session& session);
  void boot_and_inspect(workbench::Session& session, Output& output);

  bool allow_writes_ = false;
  bool boot_ = false;
  bool no_boot_ = false;
  bool selftest_ = false;
  std::optional<std::string> until_;
};

/// Whether the card has failed, which outranks a failed check.
bool is_card_failure(const Error& error);
/// Sets `vendor`, `chip` and `state`, and says what they are.
void show_card(workbench::Session& session, Output& output);
/// Parses an argument, or fails with ErrorKind::usage.
std::uint64_t number_argument(std::string_view what, std::string_view text, std::uint64_t largest = UINT64_MAX);

} // namespace baregpu::cli
