// Puts the mock bridge behind a fake usbfs device, so that a program reaches it through the real libusb.
//
//   umockdev-wrapper usbfs_server CHIP FIRMWARE_DIR|- COMMAND...
//
// It runs the command, prints one line of JSON about the bridge, and exits with the command's status.
#include "base/fail.hpp"
#include "mock/usb/bridge.hpp"
#include "runtime/target.hpp"

#include <linux/usbdevice_fs.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <umockdev.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <list>
#include <mutex>

using namespace baregpu;
using bus::UsbStatus;

namespace {

constexpr const char* device_node = "/dev/bus/usb/002/005";
constexpr std::size_t setup_size = 8;

/// The device and configuration descriptors of the open firmware at SuperSpeed, without its second setting.
std::string device_description(const bus::UsbIdentity& identity) {
  const std::string descriptors =
      fmt::format("1201200300000009{:02X}{:02X}{:02X}{:02X}010001020301", identity.vendor & 0xff, identity.vendor >> 8,
                  identity.product & 0xff, identity.product >> 8) +
      "09022C00010100C000"
      "0904000002FFFFFF00"
      "07058102000400"
      "06300F000000"
      "07050202000400"
      "06300F000000";
  return fmt::format("P: /devices/usb2/2-1\nN: bus/usb/002/005={0}\nE: SUBSYSTEM=usb\nE: DEVTYPE=usb_device\n"
                     "E: DEVNAME={1}\nE: BUSNUM=002\nE: DEVNUM=005\nA: dev=189:132\nA: busnum=2\\n\nA: devnum=5\\n\n"
                     "A: speed={2}\\n\nA: bConfigurationValue=1\\n\nH: descriptors={0}\n",
                     descriptors, device_node, identity.megabits);
}

struct Unref {
  void operator()(void* object) const { g_object_unref(object); }
};
using ClientMemory = std::unique_ptr<UMockdevIoctlData, Unref>;

ClientMemory resolve(UMockdevIoctlData* holder, std::size_t pointer_offset, std::size_t size) {
  return ClientMemory(umockdev_ioctl_data_resolve(holder, pointer_offset, size, nullptr));
}

int errno_of(UsbStatus status) {
  switch (status) {
  case UsbStatus::done: return 0;
  case UsbStatus::stalled: return EPIPE;
  case UsbStatus::cancelled: return ENOENT;
  case UsbStatus::gone: return ESHUTDOWN;
  default: return EPROTO;
  }
}

class Usbfs {
public:
  explicit Usbfs(mock::UsbBridge& bridge) : device_(bridge.connect()), product_(device_->open().value_or("")) {}

  bus::UsbIdentity identity() const { return device_->identity(); }

  /// Returns an errno value.
  int handle(unsigned long request, UMockdevIoctlData* argument) {
    const std::lock_guard guard(mutex);
    // The client's own sleeps must pass for the card too.
    const Duration now = host_clock().now();
    if (urbs_.empty()) device_->clock().sleep(now - last_call_);
    last_call_ = now;

    switch (request) {
    case USBDEVFS_GET_CAPABILITIES:
      store<std::uint32_t>(bytes_of(*resolve(argument, 0, 4)), 0,
                           USBDEVFS_CAP_NO_PACKET_SIZE_LIM | USBDEVFS_CAP_BULK_SCATTER_GATHER);
      return 0;
    case USBDEVFS_GETDRIVER: return ENODATA;
    case USBDEVFS_CLAIMINTERFACE:
    case USBDEVFS_RELEASEINTERFACE: return 0;
    case USBDEVFS_SETCONFIGURATION:
    case USBDEVFS_SETINTERFACE:
    case USBDEVFS_CLEAR_HALT: return device_->clear_halt(0) ? 0 : ENODEV;
    case USBDEVFS_SUBMITURB: return submit(argument);
    case USBDEVFS_REAPURBNDELAY: return reap(argument);
    case USBDEVFS_DISCARDURB: return discard(load<unsigned long>(bytes_of(*argument)));
    default: return ENOTTY;
    }
  }

  std::mutex mutex;

private:
  struct Urb {
    ClientMemory header;
    ClientMemory buffer;
    bus::UsbTransfer transfer;
  };

  static MutableBytes bytes_of(const UMockdevIoctlData& data) {
    return {reinterpret_cast<std::byte*>(data.data), static_cast<std::size_t>(data.data_len)};
  }

  int submit(UMockdevIoctlData* argument) {
    Urb& urb = urbs_.emplace_back(Urb{resolve(argument, 0, sizeof(usbdevfs_urb))});
    const auto header = load<usbdevfs_urb>(bytes_of(*urb.header));
    urb.buffer = resolve(urb.header.get(), offsetof(usbdevfs_urb, buffer), header.buffer_length);
    const MutableBytes bytes = bytes_of(*urb.buffer);
    // libusb keeps the time, and discards what is late.
    urb.transfer = {.endpoint = header.endpoint, .data = bytes, .timeout = 1h};
    if (header.type == USBDEVFS_URB_TYPE_CONTROL) {
      urb.transfer = {0,
                      load<std::uint8_t>(bytes, 0),
                      load<std::uint8_t>(bytes, 1),
                      load<std::uint16_t>(bytes, 2),
                      load<std::uint16_t>(bytes, 4),
                      bytes.subspan(setup_size),
                      1h};
    }
    if (!answer_string_request(urb.transfer)) device_->submit(urb.transfer);
    return 0;
  }

  bool answer_string_request(bus::UsbTransfer& transfer) const {
    constexpr std::uint8_t get_descriptor = 6;
    constexpr std::uint8_t string_type = 3;
    if (transfer.request_type != 0x80 || transfer.request != get_descriptor || transfer.value >> 8 != string_type)
      return false;
    // String 0 lists the languages.
    std::u16string text = (transfer.value & 0xff) == 0 ? u"\x409" : std::u16string(product_.begin(), product_.end());
    text.insert(text.begin(), static_cast<char16_t>((string_type << 8) | (2 * (text.size() + 1))));
    transfer.transferred = std::min(transfer.data.size(), 2 * text.size());
    std::memcpy(transfer.data.data(), text.data(), transfer.transferred);
    transfer.status = UsbStatus::done;
    return true;
  }

  int reap(UMockdevIoctlData* argument) {
    const auto has_ended = [](const Urb& urb) { return urb.transfer.status != UsbStatus::pending; };
    // libusb asks until it is told to wait. Time passes only at its next call, so that it can act on what it got.
    if (!urbs_.empty() && !std::exchange(just_reaped_, false)) {
      static_cast<void>(try_poll(device_->clock(), 5ms, [&] { return std::ranges::any_of(urbs_, has_ended); }));
    }
    const auto urb = std::ranges::find_if(urbs_, has_ended);
    if (urb == urbs_.end()) return EAGAIN;
    store<int>(bytes_of(*urb->header), offsetof(usbdevfs_urb, status), -errno_of(urb->transfer.status));
    store<int>(bytes_of(*urb->header), offsetof(usbdevfs_urb, actual_length),
               static_cast<int>(urb->transfer.transferred));
    umockdev_ioctl_data_set_ptr(resolve(argument, 0, sizeof(void*)).get(), 0, urb->header.get());
    urbs_.erase(urb);
    just_reaped_ = true;
    return 0;
  }

  int discard(unsigned long address) {
    const auto urb = std::ranges::find(urbs_, address, [](const Urb& each) { return each.header->client_addr; });
    if (urb == urbs_.end() || urb->transfer.status != UsbStatus::pending) return EINVAL;
    device_->cancel(urb->transfer);
    return 0;
  }

  std::list<Urb> urbs_;
  std::unique_ptr<bus::UsbDevice> device_;
  std::string product_;
  Duration last_call_ = host_clock().now();
  bool just_reaped_ = false;
};

gboolean on_ioctl(UMockdevIoctlBase* /*handler*/, UMockdevIoctlClient* client, void* usbfs) {
  const int code = static_cast<Usbfs*>(usbfs)->handle(umockdev_ioctl_client_get_request(client),
                                                      umockdev_ioctl_client_get_arg(client));
  umockdev_ioctl_client_complete(client, code == 0 ? 0 : -1, code);
  return TRUE;
}

} // namespace

int main(int argc, char** argv) {
  if (argc < 4) fail(ErrorKind::usage, "usage: usbfs_server CHIP FIRMWARE_DIR|- COMMAND...");
  OpenOptions options;
  if (std::string_view(argv[2]) != "-") options.firmware_directory = argv[2];
  const auto target = runtime::Target::find(std::string("mock-usb:") + argv[1], options);
  Usbfs usbfs(*target->bridge());

  const std::unique_ptr<UMockdevTestbed, Unref> testbed(umockdev_testbed_new());
  const std::unique_ptr<UMockdevIoctlBase, Unref> handler(umockdev_ioctl_base_new());
  g_signal_connect(handler.get(), "handle-ioctl", G_CALLBACK(on_ioctl), &usbfs);
  GError* error = nullptr;
  int status = 0;
  if (!umockdev_testbed_add_from_string(testbed.get(), device_description(usbfs.identity()).c_str(), &error) ||
      !umockdev_testbed_attach_ioctl(testbed.get(), device_node, handler.get(), &error) ||
      !g_spawn_sync(nullptr, argv + 3, nullptr, G_SPAWN_SEARCH_PATH, nullptr, nullptr, nullptr, nullptr, &status,
                    &error)) {
    fail(ErrorKind::io, "{}", error->message);
  }

  const std::lock_guard guard(usbfs.mutex);
  const nlohmann::json report{{"transfers", target->bridge()->transfer_count()},
                              {"violations", target->report()->describe_violations()}};
  fmt::print("{}\n", report.dump());
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
