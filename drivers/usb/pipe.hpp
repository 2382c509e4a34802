#pragma once

#include "drivers/bus/usb_device.hpp"
#include "hw/asm2464.hpp"

#include <baregpu/error.hpp>

#include <array>
#include <deque>

namespace baregpu::usb {

namespace asm2464 = hw::asm2464;

/// A vendor request, with room for the little data that the bridge's have.
struct Request {
  static Request out(std::uint8_t number, std::uint16_t value, std::uint16_t index, ByteView data = {});
  static Request in(std::uint8_t number, std::uint16_t value, std::size_t size);

  std::uint8_t type = 0;
  std::uint8_t number = 0;
  std::uint16_t value = 0;
  std::uint16_t index = 0;
  std::size_t size = 0;
  std::array<std::byte, asm2464::tlp_request_size> data{};
  Duration timeout = 5s;
};

/// Transfers to the bridge, several in flight at once, and what to do when one fails. A failed transfer may or may
/// not have taken effect, so it is sent again only where that does no harm. Otherwise the bridge counts as lost.
class Pipe : Pinned {
public:
  /// A transfer in flight, which is cancelled if it is dropped.
  class Flight : Pinned {
  public:
    Flight(Pipe& pipe, const Request& request);
    Flight(Pipe& pipe, std::uint8_t endpoint, MutableBytes data, Duration timeout);
    ~Flight() { pipe_.device_->cancel(transfer_); }

    /// Waits, and says whether all of it was transferred.
    [[nodiscard]] bool land();
    ByteView data() const { return transfer_.data; }

  private:
    friend class Pipe;
    void start();

    Pipe& pipe_;
    Request request_;
    bus::UsbTransfer transfer_;
  };

  Pipe(std::unique_ptr<bus::UsbDevice> device, std::string name);
  ~Pipe();

  const std::string& name() const { return name_; }
  Clock& clock() { return device_->clock(); }

  /// Sends a request that must not be repeated, and goes on without waiting.
  void post(const Request& request);
  /// Waits for the posted requests.
  void drain();

  /// Calls `attempt`, which makes transfers and says whether they landed, until it succeeds. `what` is for errors.
  void perform(std::string_view what, bool safe_to_repeat, FunctionRef<bool()> attempt);
  /// A request that is safe to repeat. The result holds what was read.
  Request exchange(std::string_view what, const Request& request);
  /// A request that makes the bridge ready for a bulk transfer, and then that transfer.
  /// `meanwhile` runs once the bridge is armed, and may reach the controller's memory but not the card.
  [[nodiscard]] bool armed_bulk(
      const Request& arm, std::uint8_t endpoint, MutableBytes data, Duration timeout,
      FunctionRef<void()> meanwhile = [] {});

  /// Throws ErrorKind::device_lost, now and at every later transfer.
  [[noreturn]] void lose(std::string_view cause);

private:
  bool wait(Flight& flight);

  std::unique_ptr<bus::UsbDevice> device_;
  std::string name_;
  std::deque<Flight> posted_;
  std::optional<Error> loss_;
  std::string last_failure_;
  std::uint64_t repeats_ = 0;
};

} // namespace baregpu::usb
