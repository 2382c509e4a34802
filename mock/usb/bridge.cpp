#include "mock/usb/bridge.hpp"

#include "base/fail.hpp"

#include <algorithm>

namespace baregpu::mock {
namespace {

using bus::UsbStatus;
using bus::UsbTransfer;
namespace asm2464 = hw::asm2464;

/// From the host's call to the wire, and from the wire back to the host: an estimate for a desktop's controller.
constexpr Duration one_way_latency = 20us;

} // namespace

std::span<const Scenario> bridge_faults() {
  static constexpr auto faults = std::to_array<Scenario>({
      {"usb-unplug", "The cable is pulled", "the first transfer that is lost, from 1"},
      {"usb-stall", "An endpoint stalls", "the transfer"},
      {"usb-short", "A transfer moves only part of its data", "the transfer"},
      {"usb-timeout", "A transfer gets no answer", "the transfer"},
      {"usb-error", "A transfer has an I/O error, before or after it takes effect, as the seed says", "the transfer"},
      {"usb-flaky", "Transfers have such errors at seeded moments", "one in how many"},
      {"tlp-glitch", "The bridge reports an error instead of sending a request", "which request that has a completion"},
      {"usb2", "The link has fallen back to USB 2"},
      {"stock-firmware", "The bridge has ASMedia's firmware"},
      {"no-permission", "The user may not open the bridge"},
      {"no-card", "The slot is empty"},
      {"pcie-off", "The bridge is found with the card's power off"},
  });
  return faults;
}

class UsbBridge::Connection final : public bus::UsbDevice {
public:
  explicit Connection(UsbBridge& bridge) : bridge_(bridge), options_(bridge.card_.options()) {}
  ~Connection() override { bridge_.kill_connection(); }

  bus::UsbIdentity identity() const override {
    const unsigned megabits = options_.has_fault("usb2") ? 480 : 10000;
    if (options_.has_fault("stock-firmware")) return {asm2464::stock_vendor_id, asm2464::stock_product_id, megabits};
    return {asm2464::vendor_id, asm2464::product_id, megabits};
  }
  Clock& clock() override { return bridge_.clock_; }

  std::optional<std::string> open() override {
    if (options_.has_fault("no-permission")) return std::nullopt;
    return options_.has_fault("stock-firmware") ? "ASM246X series" : "custom v0.1";
  }
  void claim() override {
    if (!bridge_.reset_endpoints()) fail(ErrorKind::unreachable, "cannot claim the bridge: it does not answer");
  }

  void submit(UsbTransfer& transfer) override { bridge_.submit(transfer); }
  void wait(UsbTransfer& transfer) override {
    // Its timeout is an event, so there always is one.
    while (transfer.status == UsbStatus::pending) bridge_.clock_.sleep(bridge_.clock_.until_next_event().value());
  }
  void cancel(UsbTransfer& transfer) noexcept override {
    if (transfer.status == UsbStatus::pending) bridge_.end(transfer, UsbStatus::cancelled, true);
  }
  bool clear_halt(std::uint8_t /*endpoint*/) override { return bridge_.reset_endpoints(); }

private:
  UsbBridge& bridge_;
  const Options& options_;
};

UsbBridge::UsbBridge(Card& card)
    : card_(card), clock_(card.host().clock()), firmware_(card), random_(card.options().seed) {}
UsbBridge::~UsbBridge() { clock_.cancel(this); }

std::unique_ptr<bus::UsbDevice> UsbBridge::connect() {
  killed_ = false;
  return std::make_unique<Connection>(*this);
}

void UsbBridge::kill_connection() {
  killed_ = true;
  end_all(UsbStatus::gone);
}

bool UsbBridge::reset_endpoints() {
  clock_.sleep(3 * one_way_latency);
  if (unplugged_ || killed_ || wedged_) return false;
  for (Endpoint& each : endpoints_) each.halted = false;
  firmware_.reset_endpoints();
  return true;
}

UsbBridge::Endpoint& UsbBridge::endpoint(std::uint8_t address) {
  return endpoints_[address == asm2464::bulk_in ? 1 : address == asm2464::bulk_out ? 2 : 0];
}

UsbBridge::Mishap UsbBridge::next_mishap() {
  const Options& options = card_.options();
  if (options.faults.empty()) return Mishap::none;
  const auto is_now = [&](std::string_view fault) { return options.fault_number(fault, 1) == transfers_; };
  unplugged_ |= is_now("usb-unplug");
  if (is_now("usb-stall")) return Mishap::stall;
  if (is_now("usb-short")) return Mishap::cut_short;
  if (is_now("usb-timeout")) return Mishap::silence;
  const auto one_in = options.fault_number("usb-flaky", 1000);
  if (!is_now("usb-error") && (!one_in || random_.below(std::max<std::uint64_t>(*one_in, 1)) != 0)) return Mishap::none;
  return random_.below(2) == 0 ? Mishap::error_before : Mishap::error_after;
}

void UsbBridge::submit(UsbTransfer& transfer) {
  transfer.status = UsbStatus::pending;
  transfer.transferred = 0;
  ++transfers_;
  card_.count_access();
  Endpoint& target = endpoint(transfer.endpoint);
  target.queue.push_back({&transfer, next_mishap()});
  if (unplugged_ || killed_) return end_all(UsbStatus::gone);
  if (transfer.endpoint != 0 && &target == endpoints_.data()) {
    card_.report().violation("usb-unknown-endpoint", "the bridge has no endpoint {:#04x}", transfer.endpoint);
    return end(transfer, UsbStatus::failed, true);
  }
  clock_.schedule(&transfer, transfer.timeout, [this, &transfer] { time_out(transfer); });
  clock_.schedule(&transfer, one_way_latency, [this, &transfer, &target] {
    std::ranges::find(target.queue, &transfer, &Queued::transfer)->arrived = true;
    pump();
  });
}

void UsbBridge::end(UsbTransfer& transfer, UsbStatus status, bool at_once) {
  clock_.cancel(&transfer);
  std::erase_if(endpoint(transfer.endpoint).queue, [&](const Queued& queued) { return queued.transfer == &transfer; });
  for (UsbTransfer** user : {&processor_, &engine_}) {
    if (*user == &transfer) *user = nullptr;
  }
  if (at_once) {
    transfer.status = status;
  } else {
    clock_.schedule(&transfer, one_way_latency, [&transfer, status] { transfer.status = status; });
  }
  clock_.schedule(this, {}, [this] { pump(); });
}

void UsbBridge::end_all(UsbStatus status) {
  for (Endpoint& each : endpoints_) {
    while (!each.queue.empty()) end(*each.queue.front().transfer, status, true);
  }
}

void UsbBridge::time_out(UsbTransfer& transfer) {
  if (processor_ == &transfer && transfer.endpoint != 0) {
    card_.report().violation("usb-stream-timeout", "a stream of {} bytes timed out after {}, which wedges the bridge",
                             transfer.data.size(), transfer.transferred);
    wedged_ = true;
  }
  end(transfer, UsbStatus::timed_out, true);
}

void UsbBridge::after(UsbTransfer& transfer, bool on_processor, Duration delay, std::function<void()> action) {
  UsbTransfer*& user = on_processor ? processor_ : engine_;
  user = &transfer;
  clock_.schedule(&transfer, delay, [this, &user, action = std::move(action)] {
    user = nullptr;
    action();
    pump();
  });
}

void UsbBridge::pump() {
  if (wedged_) return;
  // The firmware's interrupt handler looks at control requests first.
  pump_control();
  pump_bulk(asm2464::bulk_out);
  pump_bulk(asm2464::bulk_in);
  if (firmware_.awaits_trigger() && !endpoint(asm2464::bulk_in).queue.empty() && !std::exchange(watching_, true)) {
    clock_.watch(this, [this] {
      watching_ = false;
      pump();
    });
  }
}

/// Also true if the endpoint has nothing to work on.
bool UsbBridge::ends_before_effect(Endpoint& endpoint) {
  if (endpoint.queue.empty() || !endpoint.queue.front().arrived) return true;
  const auto [transfer, mishap, arrived] = endpoint.queue.front();
  if (mishap == Mishap::stall || endpoint.halted) {
    // A control endpoint recovers with its next setup packet.
    endpoint.halted = transfer->endpoint != 0;
    end(*transfer, UsbStatus::stalled);
  } else if (mishap == Mishap::error_before) {
    end(*transfer, UsbStatus::failed);
  } else if (mishap != Mishap::silence) {
    return false;
  }
  return true;
}

void UsbBridge::pump_control() {
  Endpoint& control = endpoint(0);
  if (processor_ != nullptr || ends_before_effect(control)) return;
  UsbTransfer& transfer = *control.queue.front().transfer;
  after(transfer, true, firmware_.time_for(transfer), [this, &transfer, &control] {
    Mishap& mishap = control.queue.front().mishap;
    const bool is_cut = mishap == Mishap::cut_short && !transfer.data.empty();
    // The firmware acts on a request only when all its data has come.
    const auto size = is_cut && !transfer.is_to_host() ? transfer.data.size() : firmware_.control(transfer);
    if (!size) {
      mishap = Mishap::silence;
      return;
    }
    transfer.transferred = is_cut ? *size / 2 : *size;
    if (transfer.is_to_host()) std::ranges::fill(transfer.data.subspan(transfer.transferred), std::byte{0});
    end(transfer, mishap == Mishap::error_after ? UsbStatus::failed : UsbStatus::done);
  });
}

void UsbBridge::pump_bulk(std::uint8_t address) {
  Endpoint& bulk = endpoint(address);
  if (bulk.queue.empty()) return;
  UsbTransfer& transfer = *bulk.queue.front().transfer;
  if (processor_ == &transfer || engine_ == &transfer || ends_before_effect(bulk)) return;
  const Mishap mishap = bulk.queue.front().mishap;
  const std::size_t goal = mishap == Mishap::cut_short ? transfer.data.size() / 8 * 4 : transfer.data.size();
  if (goal == 0) return end(transfer, UsbStatus::done);
  const BridgeFirmware::Piece piece = firmware_.next_piece(address, goal - transfer.transferred);
  if (piece.size == 0 || (piece.is_stream ? processor_ : engine_) != nullptr) return;
  after(transfer, piece.is_stream, piece.time, [=, this, &transfer] {
    bool ended = false;
    if (!firmware_.move_piece(address, transfer.data.subspan(transfer.transferred, piece.size), piece.is_stream, ended))
      return;
    transfer.transferred += piece.size;
    // Only a short packet tells the host that less is coming than it asked for.
    const bool is_short_packet = ended && transfer.is_to_host() && transfer.transferred % asm2464::packet_size != 0;
    if (transfer.transferred == goal || is_short_packet) {
      end(transfer, mishap == Mishap::error_after ? UsbStatus::failed : UsbStatus::done);
    }
  });
}

} // namespace baregpu::mock
