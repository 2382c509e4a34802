#include "base/fail.hpp"
#include "drivers/usb/usb.hpp"
#include "hw/asm2464.hpp"

#include <libusb.h>

#include <algorithm>
#include <array>
#include <list>

namespace baregpu::usb {
namespace {

using bus::UsbStatus;
using bus::UsbTransfer;
using Context = std::shared_ptr<libusb_context>;

UsbStatus status_of(libusb_transfer_status status) {
  switch (status) {
  case LIBUSB_TRANSFER_COMPLETED: return UsbStatus::done;
  case LIBUSB_TRANSFER_STALL: return UsbStatus::stalled;
  case LIBUSB_TRANSFER_TIMED_OUT: return UsbStatus::timed_out;
  case LIBUSB_TRANSFER_CANCELLED: return UsbStatus::cancelled;
  case LIBUSB_TRANSFER_NO_DEVICE: return UsbStatus::gone;
  default: return UsbStatus::failed;
  }
}

unsigned megabits_of(int speed) {
  constexpr std::array<unsigned, 7> by_speed{0, 1, 12, 480, 5000, 10000, 20000};
  return by_speed[std::min<std::size_t>(speed, by_speed.size() - 1)];
}

class LibusbDevice final : public bus::UsbDevice {
public:
  LibusbDevice(Context context, libusb_device* device, const libusb_device_descriptor& descriptor)
      : context_(std::move(context)), device_(libusb_ref_device(device)), descriptor_(descriptor) {}

  ~LibusbDevice() override {
    for (Slot& slot : slots_) {
      if (slot.user != nullptr) cancel(*slot.user);
      libusb_free_transfer(slot.native);
    }
    if (handle_ != nullptr) libusb_close(handle_);
    libusb_unref_device(device_);
  }

  bus::UsbIdentity identity() const override {
    return {descriptor_.idVendor, descriptor_.idProduct, megabits_of(libusb_get_device_speed(device_))};
  }
  Clock& clock() override { return host_clock(); }

  std::optional<std::string> open() override {
    const int result = libusb_open(device_, &handle_);
    if (result == LIBUSB_ERROR_ACCESS) return std::nullopt;
    check(result, "open the bridge");
    std::array<unsigned char, 256> text{};
    const int length = libusb_get_string_descriptor_ascii(handle_, descriptor_.iProduct, text.data(), text.size());
    check(length, "read the bridge's name");
    return std::string(text.begin(), text.begin() + length);
  }

  void claim() override {
    // The kernel refuses both while another process holds the interface, so that one is not disturbed.
    int result = libusb_set_configuration(handle_, 1);
    if (result == 0) result = libusb_claim_interface(handle_, 0);
    if (result == LIBUSB_ERROR_BUSY)
      fail(ErrorKind::unreachable, "another process or a kernel driver holds the bridge");
    check(result, "claim the bridge");
    check(libusb_set_interface_alt_setting(handle_, 0, 0), "reset the bridge's endpoints");
  }

  void submit(UsbTransfer& transfer) override {
    Slot& slot = free_slot();
    const auto timeout = static_cast<unsigned>(std::chrono::ceil<std::chrono::milliseconds>(transfer.timeout).count());
    auto* data = reinterpret_cast<unsigned char*>(transfer.data.data());
    if (transfer.endpoint == 0) {
      slot.control.resize(LIBUSB_CONTROL_SETUP_SIZE + transfer.data.size());
      libusb_fill_control_setup(slot.control.data(), transfer.request_type, transfer.request, transfer.value,
                                transfer.index, static_cast<std::uint16_t>(transfer.data.size()));
      std::copy_n(data, transfer.data.size(), slot.control.begin() + LIBUSB_CONTROL_SETUP_SIZE);
      libusb_fill_control_transfer(slot.native, handle_, slot.control.data(), on_end, &slot, timeout);
    } else {
      libusb_fill_bulk_transfer(slot.native, handle_, transfer.endpoint, data, static_cast<int>(transfer.data.size()),
                                on_end, &slot, timeout);
    }
    transfer.status = UsbStatus::pending;
    transfer.transferred = 0;
    if (const int result = libusb_submit_transfer(slot.native); result == 0) {
      slot.user = &transfer;
    } else {
      transfer.status = result == LIBUSB_ERROR_NO_DEVICE ? UsbStatus::gone : UsbStatus::failed;
    }
  }

  void wait(UsbTransfer& transfer) override {
    // An error here is a signal or a passing shortage. The transfer is still libusb's, and ends by its timeout.
    while (transfer.status == UsbStatus::pending) libusb_handle_events(context_.get());
  }

  void cancel(UsbTransfer& transfer) noexcept override {
    const auto slot = std::ranges::find(slots_, &transfer, &Slot::user);
    if (slot == slots_.end()) return;
    libusb_cancel_transfer(slot->native);
    wait(transfer);
  }

  bool clear_halt(std::uint8_t endpoint) override { return libusb_clear_halt(handle_, endpoint) == 0; }

private:
  struct Slot {
    libusb_transfer* native;
    UsbTransfer* user = nullptr;
    std::vector<unsigned char> control;
  };

  static void check(int result, std::string_view action) {
    if (result < 0) fail(ErrorKind::unreachable, "cannot {}: {}", action, libusb_strerror(result));
  }

  static void LIBUSB_CALL on_end(libusb_transfer* native) {
    Slot& slot = *static_cast<Slot*>(native->user_data);
    UsbTransfer& transfer = *std::exchange(slot.user, nullptr);
    transfer.transferred = std::min<std::size_t>(native->actual_length, transfer.data.size());
    if (transfer.endpoint == 0 && transfer.is_to_host() && transfer.transferred > 0) {
      std::memcpy(transfer.data.data(), libusb_control_transfer_get_data(native), transfer.transferred);
    }
    transfer.status = status_of(native->status);
  }

  Slot& free_slot() {
    if (const auto slot = std::ranges::find(slots_, nullptr, &Slot::user); slot != slots_.end()) return *slot;
    libusb_transfer* native = libusb_alloc_transfer(0);
    if (native == nullptr) throw std::bad_alloc();
    return slots_.emplace_back(Slot{native});
  }

  Context context_;
  libusb_device* device_;
  libusb_device_descriptor descriptor_;
  libusb_device_handle* handle_ = nullptr;
  std::list<Slot> slots_;
};

std::string port_of(libusb_device* device) {
  std::array<std::uint8_t, 8> ports{};
  const int depth = libusb_get_port_numbers(device, ports.data(), ports.size());
  std::string text = std::to_string(libusb_get_bus_number(device));
  for (int level = 0; level < depth; ++level) text += fmt::format("{}{}", level == 0 ? '-' : '.', ports[level]);
  return text;
}

bool is_bridge(const libusb_device_descriptor& descriptor) {
  using namespace hw::asm2464;
  if (descriptor.idVendor == stock_vendor_id)
    return descriptor.idProduct == stock_product_id || descriptor.idProduct == other_stock_product_id;
  return (descriptor.idVendor == vendor_id || descriptor.idVendor == other_vendor_id) &&
         descriptor.idProduct == product_id;
}

} // namespace

std::vector<FoundBridge> find_bridges() {
  libusb_context* raw = nullptr;
  // A machine with no USB at all, such as most containers, has no bridges either.
  if (libusb_init(&raw) != 0) return {};
  const Context context(raw, libusb_exit);
  libusb_device** devices = nullptr;
  const auto count = libusb_get_device_list(raw, &devices);
  if (count < 0) fail(ErrorKind::unreachable, "cannot list USB devices: {}", libusb_strerror(static_cast<int>(count)));

  std::vector<FoundBridge> bridges;
  for (libusb_device* device : std::span(devices, count)) {
    libusb_device_descriptor descriptor{};
    if (libusb_get_device_descriptor(device, &descriptor) != 0 || !is_bridge(descriptor)) continue;
    bridges.push_back({std::make_unique<LibusbDevice>(context, device, descriptor), port_of(device)});
  }
  libusb_free_device_list(devices, 1);
  std::ranges::sort(bridges, {}, [](const FoundBridge& bridge) {
    return std::pair(bridge.device->identity().vendor == hw::asm2464::stock_vendor_id, bridge.port);
  });
  return bridges;
}

} // namespace baregpu::usb
