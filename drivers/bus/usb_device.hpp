#pragma once

#include "base/bytes.hpp"
#include "base/clock.hpp"

#include <optional>

namespace baregpu::bus {

enum class UsbStatus { pending, done, stalled, timed_out, failed, cancelled, gone };

/// One USB transfer. It and its data stay in place from submit() until it is no longer pending.
struct UsbTransfer {
  /// 0 for a control transfer; else a bulk endpoint's address, whose top bit means "to the host".
  std::uint8_t endpoint = 0;
  /// The setup packet of a control transfer, whose length is that of `data`.
  std::uint8_t request_type = 0;
  std::uint8_t request = 0;
  std::uint16_t value = 0;
  std::uint16_t index = 0;
  MutableBytes data;
  Duration timeout = 1s;

  UsbStatus status = UsbStatus::pending;
  std::size_t transferred = 0;

  bool is_to_host() const { return ((endpoint == 0 ? request_type : endpoint) & 0x80) != 0; }
  bool is_whole() const { return status == UsbStatus::done && transferred == data.size(); }
};

struct UsbIdentity {
  std::uint16_t vendor = 0;
  std::uint16_t product = 0;
  /// Of the negotiated link; 0 if the host does not say.
  unsigned megabits = 0;
};

/// A device on USB: all that the bridge driver knows of the outside. Transfers on one endpoint keep their order.
class UsbDevice : Pinned {
public:
  virtual ~UsbDevice() = default;

  virtual UsbIdentity identity() const = 0;
  virtual Clock& clock() = 0;

  /// Opens the device and gives its product string. Nothing if this user may not.
  virtual std::optional<std::string> open() = 0;
  /// Takes interface 0 of configuration 1 for this process alone, which also resets its endpoints.
  virtual void claim() = 0;

  virtual void submit(UsbTransfer& transfer) = 0;
  /// Returns once the transfer is no longer pending, which its timeout ensures.
  virtual void wait(UsbTransfer& transfer) = 0;
  /// Ends a transfer early if it is still pending, and waits for that.
  virtual void cancel(UsbTransfer& transfer) noexcept = 0;
  virtual bool clear_halt(std::uint8_t endpoint) = 0;
};

} // namespace baregpu::bus
