#pragma once

#include "drivers/bus/replay_function.hpp"
#include "drivers/bus/tracing_function.hpp"
#include "drivers/bus/usb_device.hpp"
#include "fw/source.hpp"
#include "mock/core/card.hpp"

#include <baregpu/open.hpp>

namespace baregpu::mock {
class UsbBridge;
}

namespace baregpu::runtime {

class ServerLink;

/// A linux-firmware tree, or else the system's. It also takes the mocks' stand-in files, byte for byte, as genuine.
fw::Source firmware_source(const std::optional<std::string>& directory);

/// What a device name stands for, before any driver has touched it. It outlives the drivers that boot it, so a
/// mock's findings can be read even after a boot that failed.
class Target : public std::enable_shared_from_this<Target>, Pinned {
public:
  /// An empty name means BAREGPU_DEVICE, or else "cpu". Mocks that are given one host can reach each other.
  static std::shared_ptr<Target> find(std::string_view name, const OpenOptions& options = {},
                                      std::shared_ptr<mock::Host> host = nullptr);

  const std::string& name() const { return name_; }
  const fw::Source& firmware() const { return *firmware_; }
  bool has_stand_in_firmware() const { return !stand_in_chip_.empty(); }
  /// Null unless it is a mock in this process.
  mock::Card* card() const { return card_.get(); }
  /// Null unless it is a recorded trace.
  bus::ReplayFunction* replay() const { return replay_.get(); }
  /// Null unless it is a mock behind the mock bridge.
  mock::UsbBridge* bridge() const { return bridge_.get(); }
  /// Null unless it is a mock whose findings can be had.
  const mock::Report* report() const;

  /// ErrorKind::check_failed, with the list, if a mock has seen any.
  void require_no_violation() const;

  /// Tells `sink` of every access through the functions that are opened from now on, and of each boot stage.
  void trace_to(bus::TraceSink sink);

  /// Takes hold of the card. One function may exist at a time.
  std::unique_ptr<bus::PciFunction> open_function();
  /// Closing the device is ErrorKind::check_failed if a mock has seen a violation.
  Device boot(const bus::StageObserver& observer = {});
  /// Boots through a function from open_function(), or a wrapper around one.
  Device boot(std::unique_ptr<bus::PciFunction> function, const bus::StageObserver& observer = {});

private:
  Target() = default;
  /// The name's parts before and after its first colon.
  std::string_view kind() const;
  std::string_view address() const;
  void make_mock(const OpenOptions& options, std::shared_ptr<mock::Host> host);
  void leave_as_last_owner(bool cleanly);
  void open_trace(const OpenOptions& options);
  void use_stand_in_firmware(std::string_view chip);
  void connect_to_server(const OpenOptions& options);
  std::unique_ptr<bus::PciFunction> open_untraced();
  /// Null unless the card is behind a USB bridge.
  std::unique_ptr<bus::UsbDevice> open_bridge();

  std::string name_;
  std::optional<fw::Source> firmware_;
  std::string stand_in_chip_;
  std::unique_ptr<mock::Card> card_;
  std::shared_ptr<mock::UsbBridge> bridge_;
  std::shared_ptr<ServerLink> server_;
  std::shared_ptr<bus::ReplayFunction> replay_;
  bus::TraceSink trace_;
  std::weak_ptr<bus::TracingFunction> tracer_;
};

} // namespace baregpu::runtime
