#pragma once

#include "base/function_ref.hpp"
#include "drivers/bus/pci_function.hpp"
#include "workbench/probe.hpp"

#include <baregpu/device.hpp>

namespace baregpu::runtime {
class Target;
}

namespace baregpu::workbench {

/// A hold on one card, for looking at it as it was found or while a driver of this process has it.
class Session : Pinned {
public:
  /// Opens the function, and no more. `writes_allowed` is the user's permission, which only a real card needs.
  Session(runtime::Target& target, bool writes_allowed);

  runtime::Target& target() const { return target_; }
  bool may_write() const { return may_write_; }
  bus::PciFunction& function() const;
  /// Identifies the card on the first call.
  Probe& probe();
  CardState state();
  /// Null unless a boot has finished.
  const Device* device() const { return device_ ? &*device_ : nullptr; }

  /// Boots, all the way or as boot_until() does. `last_look` is called if the boot stops or fails, before the driver
  /// would reset the card. For a failure it need not be called, and must not throw.
  void boot(const std::optional<std::string>& until, const bus::StageObserver& observer,
            FunctionRef<void(bool has_failed)> last_look);
  /// Closes the device, if there is one.
  void close();

  /// Resets the card, checks that it is cold, and says how it was done. There must have been no boot.
  std::string reset();
  /// ErrorKind::usage if that processor needs a boot that has not been done.
  std::unique_ptr<Mailbox> mailbox(Processor processor);

private:
  runtime::Target& target_;
  bool may_write_;
  std::shared_ptr<SharedFunction> function_;
  /// It may own memory that the firmware writes to, and so outlasts the device.
  std::unique_ptr<Probe> probe_;
  std::optional<CardState> state_;
  std::optional<Device> device_;
};

} // namespace baregpu::workbench
