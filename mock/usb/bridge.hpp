#pragma once

#include "mock/usb/firmware.hpp"

#include <deque>

namespace baregpu::mock {

/// The faults that a card has behind the bridge, besides its own.
std::span<const Scenario> bridge_faults();

/// An ASM2464PD in front of a mock card, as its host's USB controller sees it: endpoints, latency and bandwidth in
/// the card's virtual time, and transfers that fail. It keeps its state from one connection to the next.
class UsbBridge : Pinned {
public:
  /// The card must have a host of its own, and outlive the bridge.
  explicit UsbBridge(Card& card);
  ~UsbBridge();

  /// One at a time. It must not outlive the bridge.
  std::unique_ptr<bus::UsbDevice> connect();
  /// As if the connected process died: its later transfers find no device.
  void kill_connection();

  std::uint64_t transfer_count() const { return transfers_; }

private:
  class Connection;
  enum class Mishap { none, stall, cut_short, silence, error_before, error_after };

  struct Queued {
    bus::UsbTransfer* transfer;
    Mishap mishap;
    bool arrived = false;
  };

  struct Endpoint {
    std::deque<Queued> queue;
    bool halted = false;
  };

  Endpoint& endpoint(std::uint8_t address);
  Mishap next_mishap();
  void submit(bus::UsbTransfer& transfer);
  /// Takes a transfer off its endpoint. The host learns of it a little later, unless `at_once`.
  void end(bus::UsbTransfer& transfer, bus::UsbStatus status, bool at_once = false);
  void end_all(bus::UsbStatus status);
  void time_out(bus::UsbTransfer& transfer);
  bool reset_endpoints();

  void pump();
  bool ends_before_effect(Endpoint& endpoint);
  void pump_control();
  void pump_bulk(std::uint8_t address);
  void after(bus::UsbTransfer& transfer, bool on_processor, Duration delay, std::function<void()> action);

  Card& card_;
  VirtualClock& clock_;
  BridgeFirmware firmware_;
  Random random_;
  std::array<Endpoint, 3> endpoints_;
  /// The transfers that the processor and the SRAM engine are busy with.
  bus::UsbTransfer* processor_ = nullptr;
  bus::UsbTransfer* engine_ = nullptr;
  std::uint64_t transfers_ = 0;
  bool watching_ = false;
  bool unplugged_ = false;
  bool killed_ = false;
  bool wedged_ = false;
};

} // namespace baregpu::mock
