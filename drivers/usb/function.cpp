#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "drivers/usb/enumeration.hpp"
#include "drivers/usb/sram_stream.hpp"
#include "drivers/usb/usb.hpp"

#include <algorithm>

namespace baregpu::usb {
namespace {

constexpr unsigned usb_3_megabits = 5000;

/// Holds writes back while they follow one another in address, since a run of any length costs two transfers.
class WriteCombiner {
public:
  explicit WriteCombiner(Controller& controller) : controller_(controller) {}

  void write(std::uint64_t address, ByteView data, Space space) {
    constexpr std::uint64_t longest_run = 256_KiB;
    if (address != address_ + run_.size() || space != space_ || run_.size() + data.size() > longest_run) flush();
    if (data.size() > longest_run) return controller_.write_memory(address, data, space);
    if (run_.empty()) address_ = address;
    space_ = space;
    append(run_, data);
  }

  void flush() {
    // Taken first, so that a run that fails is not sent again.
    sending_.clear();
    sending_.swap(run_);
    controller_.write_memory(address_, sending_, space_);
  }

private:
  Controller& controller_;
  std::uint64_t address_ = 0;
  Space space_ = Space::registers;
  Bytes run_;
  Bytes sending_;
};

class UsbFunction final : public bus::PciFunction {
public:
  UsbFunction(std::unique_ptr<bus::UsbDevice> device, std::string name) : pipe_(std::move(device), std::move(name)) {
    if (!controller_.bring_link_up()) {
      // An empty slot looks just like a card that has left it.
      fail(ErrorKind::device_lost, "the PCI link is down, and the bridge finds no card: check that it is seated, and "
                                   "that its power supply is on");
    }
    endpoint_ = enumerate(controller_, pipe_.clock());
  }

  ~UsbFunction() override {
    try {
      settle();
    } catch (const Error& error) {
      log(LogLevel::info, "the last writes were lost: {}", error.what());
    }
  }

  std::string name() const override { return pipe_.name(); }
  /// The bridge's memory is all taken by the staging stream.
  bus::BusLimits limits() const override { return {.dma_bytes = 0, .slow_round_trips = true}; }
  Clock& clock() override { return clock_; }

  std::uint32_t read_config(std::uint32_t offset, unsigned size) override {
    writes_.flush();
    return controller_.read_config(endpoint_.bus, offset, size);
  }
  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) override {
    writes_.flush();
    controller_.write_config(endpoint_.bus, offset, size, value);
  }

  bus::BarInfo bar(unsigned index) override {
    return index < bars_.size() ? endpoint_.bars[index].info : bus::BarInfo{};
  }
  bus::Window map_bar(unsigned index) override {
    if (bar(index).size == 0) fail(ErrorKind::unreachable, "{} has no BAR {}", name(), index);
    if (!bars_[index]) bars_[index].emplace(*this, endpoint_.bars[index]);
    return bus::Window::through(*bars_[index], bar(index).size);
  }
  /// Enumeration has done it.
  bool resize_bar(unsigned /*index*/) override { return true; }

  std::unique_ptr<bus::DmaBuffer> allocate_dma(std::uint64_t /*size*/, bus::DmaLayout /*layout*/) override {
    fail(ErrorKind::out_of_memory, "a card behind a USB bridge cannot reach the host's memory");
  }
  std::unique_ptr<bus::StagingStream> open_staging() override {
    return std::make_unique<SramStream>(pipe_, controller_, [this] { writes_.flush(); });
  }

  void flush() override { writes_.flush(); }
  void enable_interrupts() override {}
  bool wait_for_interrupt(Duration timeout) override {
    clock_.sleep(timeout);
    return false;
  }
  bool reset(bus::ResetMethod /*method*/) override { return false; }

private:
  class BarHandler final : public bus::WindowHandler {
  public:
    BarHandler(UsbFunction& function, const Bar& bar) : function_(function), bar_(bar) {}

    void read(std::uint64_t offset, MutableBytes out) override {
      function_.writes_.flush();
      function_.controller_.read_memory(bar_.info.address.value + offset, out, bar_.space);
    }
    void write(std::uint64_t offset, ByteView data) override {
      function_.writes_.write(bar_.info.address.value + offset, data, bar_.space);
    }

  private:
    UsbFunction& function_;
    Bar bar_;
  };

  /// A delay counts from when the writes before it have reached the card.
  class SettlingClock final : public Clock {
  public:
    explicit SettlingClock(UsbFunction& function) : function_(function) {}

    Duration now() override { return function_.pipe_.clock().now(); }
    void sleep(Duration duration) override {
      function_.settle();
      function_.pipe_.clock().sleep(duration);
    }
    /// Each try of a poll costs two transfers, so back off quickly.
    void idle(Duration waited, Duration remaining) override {
      sleep(std::min(remaining, std::clamp<Duration>(waited / 2, 20us, 5ms)));
    }

  private:
    UsbFunction& function_;
  };

  void settle() {
    writes_.flush();
    pipe_.drain();
  }

  Pipe pipe_;
  Controller controller_{pipe_};
  WriteCombiner writes_{controller_};
  SettlingClock clock_{*this};
  Endpoint endpoint_;
  std::array<std::optional<BarHandler>, 6> bars_;
};

[[noreturn]] void fail_stock_firmware() {
  fail(ErrorKind::unreachable, "the bridge has its stock firmware, which only serves disks: flash the open firmware "
                               "from github.com/tinygrad/asm2464pd-firmware");
}

void open_bridge(bus::UsbDevice& bridge) {
  const bus::UsbIdentity identity = bridge.identity();
  if (identity.vendor == asm2464::stock_vendor_id) fail_stock_firmware();
  if (identity.megabits != 0 && identity.megabits < usb_3_megabits) {
    fail(ErrorKind::unreachable,
         "the bridge's link runs at {}: plug it into a USB 3 port with a USB 3 cable, and no hub",
         describe_speed(identity));
  }
  const auto product = bridge.open();
  if (!product) {
    fail(ErrorKind::unreachable, "this user has no permission to open the bridge: copy 60-baregpu-usb.rules to "
                                 "/etc/udev/rules.d, and replug it");
  }
  // An older patch to the stock firmware took the same IDs, and speaks another protocol.
  if (!product->starts_with("custom") && !product->starts_with("AS2462")) fail_stock_firmware();
  bridge.claim();
}

} // namespace

std::string describe_speed(const bus::UsbIdentity& identity) {
  if (identity.megabits == 0) return "an unknown speed";
  if (identity.megabits < usb_3_megabits) return fmt::format("{} Mbit/s (USB 2)", identity.megabits);
  return fmt::format("{} Gbit/s (USB 3)", identity.megabits / 1000);
}

std::unique_ptr<bus::PciFunction> open_card(std::unique_ptr<bus::UsbDevice> bridge, const std::string& name) {
  try {
    open_bridge(*bridge);
    return std::make_unique<UsbFunction>(std::move(bridge), name);
  } catch (const Error& error) {
    throw error.within(error.kind() == ErrorKind::device_lost ? "enumeration" : name);
  }
}

} // namespace baregpu::usb
