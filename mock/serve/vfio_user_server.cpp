#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/mapping.hpp"
#include "base/socket.hpp"
#include "mock/serve/served_card.hpp"

#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

// The server's side of QEMU's "vfio-user Protocol Specification", version 0.0. The bodies that have a VFIO ioctl
// of the same name use its structure.
namespace baregpu::mock {
namespace {

enum class VfioCommand : std::uint16_t {
  version = 1,
  dma_map = 2,
  dma_unmap = 3,
  device_info = 4,
  region_info = 5,
  irq_info = 7,
  set_irqs = 8,
  region_read = 9,
  region_write = 10,
};

struct Header {
  std::uint16_t id;
  VfioCommand command = VfioCommand::version;
  std::uint32_t size;
  std::uint32_t flags;
  std::uint32_t error;
};
constexpr std::uint32_t flag_reply = 0x1;
constexpr std::uint32_t flag_no_reply = 0x10;
constexpr std::uint32_t flag_error = 0x20;

struct DmaMap {
  std::uint32_t argsz, flags;
  std::uint64_t offset, address, size;
};

struct DmaUnmap {
  std::uint32_t argsz, flags;
  std::uint64_t address, size;
};

struct RegionAccess {
  std::uint64_t offset;
  std::uint32_t region, count;
};

constexpr std::uint64_t longest_transfer = 1_MiB;
constexpr std::size_t most_descriptors = 8;
constexpr std::size_t most_memory_files = 256;
constexpr Duration patience = 5s;

template <typename T> Bytes body_of(const T& value) { return copy_bytes(object_bytes(value)); }

/// One virtual machine's hold on the card.
class Guest : Pinned {
public:
  Guest(ServedCard& served, FileDescriptor socket) : served_(served), card_(served.card), socket_(std::move(socket)) {
    // The client cannot resize a BAR, so it finds them as firmware with resizing turned on leaves them.
    for (const BarDescription& bar : card_.description().bars) {
      card_.resize_bar(bar.index);
      bar_sizes_.at(bar.index) = card_.bar(bar.index).size;
    }
  }

  ~Guest() {
    card_.host().revoke(this);
    card_.release();
  }

  int socket() const { return socket_.get(); }

  /// Lets the card catch up with the host's time, which is all that the guest knows.
  void pass_time() {
    card_.host().clock().sleep(host_clock().now() - last_active_);
    send_interrupt();
    last_active_ = host_clock().now();
  }

  /// False if the client has closed the connection.
  bool serve_message() {
    Header header{};
    descriptors_.clear();
    if (!receive(writable_object_bytes(header))) return false;
    if (header.size < sizeof header || header.size > longest_transfer + 4_KiB) {
      fail(ErrorKind::bad_input, "a message claims {} bytes", header.size);
    }
    Bytes body(header.size - sizeof header);
    if (!receive(body)) return false;

    Header reply{header.id, header.command, 0, flag_reply, 0};
    try {
      body = execute(header.command, body);
    } catch (const Error& error) {
      log(LogLevel::info, "vfio-user command {}: {}", static_cast<unsigned>(header.command), error.what());
      body.clear();
      reply.flags |= flag_error;
      reply.error = error.kind() == ErrorKind::unsupported ? ENOTSUP : EINVAL;
    }
    send_interrupt();
    if ((header.flags & flag_no_reply) != 0) return true;
    reply.size = sizeof reply + body.size();
    Bytes message = body_of(reply);
    append(message, body);
    send(message);
    return true;
  }

private:
  void await(short event) {
    if (errno != EAGAIN && errno != EINTR) fail(ErrorKind::io, "{}", describe_errno(errno));
    if (!wait_for_descriptor(socket(), event, patience)) fail_timeout(patience, "the rest of a message");
  }

  bool receive(MutableBytes out) {
    while (!out.empty()) {
      alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
      iovec piece{out.data(), out.size()};
      msghdr message{.msg_iov = &piece, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
      const ssize_t count = ::recvmsg(socket(), &message, MSG_CMSG_CLOEXEC);
      if (count == 0) return false;
      if (count < 0) {
        await(POLLIN);
        continue;
      }
      out = out.subspan(count);
      const cmsghdr* rights = CMSG_FIRSTHDR(&message);
      if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) continue;
      for (std::size_t offset = CMSG_LEN(0); offset < rights->cmsg_len; offset += sizeof(int)) {
        descriptors_.emplace_back(load<int>(control, offset));
      }
      if (descriptors_.size() > most_descriptors) fail(ErrorKind::bad_input, "a message has too many descriptors");
    }
    return true;
  }

  void send(ByteView data) {
    while (!data.empty()) {
      const ssize_t count = ::send(socket(), data.data(), data.size(), MSG_NOSIGNAL);
      if (count < 0) await(POLLOUT);
      data = data.subspan(std::max<ssize_t>(count, 0));
    }
  }

  void send_interrupt() {
    if (card_.take_interrupts() != 0 && interrupt_ && wait_for_descriptor(interrupt_.get(), POLLOUT, {})) {
      ::eventfd_write(interrupt_.get(), 1);
    }
  }

  Bytes execute(VfioCommand command, ByteView body) {
    switch (command) {
    case VfioCommand::version: return version(body);
    case VfioCommand::dma_map: map(load<DmaMap>(body)); return {};
    case VfioCommand::dma_unmap: return unmap(load<DmaUnmap>(body));
    case VfioCommand::device_info:
      // No reset is offered: QEMU would use it as it starts, and wipe the start state. The guest has FLR.
      return body_of(std::array<std::uint32_t, 4>{16, VFIO_DEVICE_FLAGS_PCI, VFIO_PCI_NUM_REGIONS, VFIO_PCI_NUM_IRQS});
    case VfioCommand::region_info: return region_info(load<vfio_region_info>(body).index);
    case VfioCommand::irq_info: return irq_info(load<vfio_irq_info>(body).index);
    case VfioCommand::set_irqs: set_irqs(load<vfio_irq_set>(body)); return {};
    case VfioCommand::region_read: return read(load<RegionAccess>(body));
    case VfioCommand::region_write: return write(body);
    }
    fail(ErrorKind::unsupported, "unknown command");
  }

  static Bytes version(ByteView body) {
    if (load<std::uint16_t>(body) != 0) fail(ErrorKind::unsupported, "only major version 0 is spoken");
    Bytes reply(4);
    append(reply, text_bytes(fmt::format(R"({{"capabilities":{{"max_msg_fds":{},"max_data_xfer_size":{}}}}})",
                                         most_descriptors, longest_transfer)));
    reply.push_back(std::byte{});
    return reply;
  }

  /// Behind an IOMMU each page arrives by itself, so a file is mapped once, whole.
  MutableBytes memory_of(int descriptor) {
    struct stat status{};
    if (::fstat(descriptor, &status) != 0) fail(ErrorKind::bad_input, "{}", describe_errno(errno));
    const std::tuple identity{status.st_dev, status.st_ino, status.st_size};
    if (!files_.contains(identity)) {
      if (files_.size() == most_memory_files) fail(ErrorKind::out_of_memory, "too many memory files");
      SharedMapping memory(descriptor, 0, status.st_size);
      if (!memory) fail(ErrorKind::bad_input, "cannot map the guest's memory: {}", describe_errno(errno));
      files_.emplace(identity, std::move(memory));
    }
    return files_.at(identity).bytes();
  }

  void map(const DmaMap& request) {
    // Such a range is a ROM, a BAR, or RAM that QEMU was not told to share. DMA to it is reported if it comes.
    if (descriptors_.empty()) return;
    const Host::Mapping mapping{
        .memory = slice(memory_of(descriptors_.front().get()), request.offset, request.size),
        .readable = (request.flags & VFIO_DMA_MAP_FLAG_READ) != 0,
        .writable = (request.flags & VFIO_DMA_MAP_FLAG_WRITE) != 0 && !card_.options().has_fault("dma-read-only"),
        .owner = this,
    };
    if (!card_.host().map_at({request.address}, mapping)) fail(ErrorKind::bad_input, "the range is taken or unaligned");
  }

  Bytes unmap(const DmaUnmap& request) {
    if ((request.flags & ~VFIO_DMA_UNMAP_FLAG_ALL) != 0) fail(ErrorKind::unsupported, "dirty pages are not tracked");
    card_.host().unmap({request.address}, request.flags != 0 ? UINT64_MAX : request.size);
    return body_of(request);
  }

  std::uint64_t region_size(std::uint32_t index) const {
    if (index == VFIO_PCI_CONFIG_REGION_INDEX) return ConfigSpace::size;
    return index < bar_sizes_.size() ? bar_sizes_[index] : 0;
  }

  /// No BAR can be mapped, so that the model sees every access.
  Bytes region_info(std::uint32_t index) const {
    const std::uint64_t size = region_size(index);
    const std::uint32_t flags = size != 0 ? VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE : 0;
    return body_of(vfio_region_info{.argsz = sizeof(vfio_region_info), .flags = flags, .index = index, .size = size});
  }

  static Bytes irq_info(std::uint32_t index) {
    const bool is_msi = index == VFIO_PCI_MSI_IRQ_INDEX;
    return body_of(vfio_irq_info{sizeof(vfio_irq_info), VFIO_IRQ_INFO_EVENTFD, index, is_msi});
  }

  void set_irqs(const vfio_irq_set& request) {
    if (request.index != VFIO_PCI_MSI_IRQ_INDEX || (request.flags & VFIO_IRQ_SET_ACTION_TRIGGER) == 0) return;
    interrupt_ = descriptors_.empty() ? FileDescriptor() : std::move(descriptors_.front());
  }

  void check(const RegionAccess& access) const {
    if (access.count > longest_transfer || !fits_within(access.offset, access.count, region_size(access.region))) {
      fail(ErrorKind::bad_input, "{} bytes at {:#x} are not in region {}", access.count, access.offset, access.region);
    }
  }

  /// Config space takes aligned words, so any other access is made a byte at a time.
  static unsigned config_width(const RegionAccess& access) {
    for (const unsigned width : {4, 2}) {
      if (access.offset % width == 0 && access.count % width == 0) return width;
    }
    return 1;
  }

  void trace(bus::TraceKind on_bar, bus::TraceKind on_config, const RegionAccess& access, ByteView data) {
    if (!served_.trace) return;
    const bool is_config = access.region == VFIO_PCI_CONFIG_REGION_INDEX;
    auto record = transfer_record(is_config ? on_config : on_bar, is_config ? 0 : access.region, access.offset, data);
    record.time = card_.now();
    served_.trace(record);
  }

  Bytes read(const RegionAccess& access) {
    check(access);
    Bytes reply = body_of(access);
    reply.resize(sizeof access + access.count);
    const MutableBytes out = MutableBytes(reply).subspan(sizeof access);
    if (access.region == VFIO_PCI_CONFIG_REGION_INDEX) {
      for (unsigned width = config_width(access), done = 0; done < access.count; done += width) {
        const std::uint32_t value = card_.read_config(access.offset + done, width);
        std::memcpy(&out[done], &value, width);
      }
    } else {
      card_.read_bar(access.region, access.offset, out);
    }
    trace(bus::TraceKind::bar_read, bus::TraceKind::config_read, access, out);
    return reply;
  }

  Bytes write(ByteView body) {
    const auto access = load<RegionAccess>(body);
    check(access);
    const ByteView data = slice(body, sizeof access, access.count);
    trace(bus::TraceKind::bar_write, bus::TraceKind::config_write, access, data);
    if (access.region != VFIO_PCI_CONFIG_REGION_INDEX) {
      card_.write_bar(access.region, access.offset, data);
      return body_of(access);
    }
    for (unsigned width = config_width(access), done = 0; done < access.count; done += width) {
      std::uint32_t value = 0;
      std::memcpy(&value, &data[done], width);
      write_config(access.offset + done, width, value);
    }
    return body_of(access);
  }

  /// A function-level reset clears the BARs, unseen by the guest: QEMU answers for them, and leaves it to the host to
  /// put them back.
  void write_config(std::uint32_t offset, unsigned width, std::uint32_t value) {
    const ConfigSpace before = card_.config();
    card_.write_config(offset, width, value);
    if (offset >= PCI_BASE_ADDRESS_0 && offset < PCI_BASE_ADDRESS_5 + 4) return;
    for (const BarDescription& bar : card_.description().bars) {
      card_.config().set_bar_size(bar, before.bar(bar.index).size);
      card_.config().set_bar_address(bar.index, before.bar(bar.index).address);
    }
  }

  ServedCard& served_;
  Card& card_;
  FileDescriptor socket_;
  FileDescriptor interrupt_;
  std::vector<FileDescriptor> descriptors_;
  std::array<std::uint64_t, 6> bar_sizes_{};
  std::map<std::tuple<dev_t, ino_t, off_t>, SharedMapping> files_;
  Duration last_active_ = host_clock().now();
};

class VfioUserServer final : public Server {
public:
  VfioUserServer(ServedCard& served, const std::string& path)
      : served_(served), path_(path), listener_(listen_unix(path)) {}
  ~VfioUserServer() override { ::unlink(path_.c_str()); }

  std::string address() const override { return path_; }

  void run(int stop) override {
    while (wait(stop, listener_.get(), 1h) != Woken::to_stop) {
      FileDescriptor socket = accept_connection(listener_.get());
      if (!socket) continue;
      try {
        Guest guest(served_, std::move(socket));
        serve(guest, stop);
      } catch (const Error& error) {
        log(LogLevel::warning, "dropped the vfio-user client: {}", error.what());
      }
    }
  }

private:
  enum class Woken { to_stop, by_socket, by_time };

  static Woken wait(int stop, int socket, Duration timeout) {
    std::array watched{pollfd{stop, POLLIN, 0}, pollfd{socket, POLLIN, 0}};
    const timespec limit{timeout / 1s, (timeout % 1s).count()};
    ::ppoll(watched.data(), watched.size(), &limit, nullptr);
    if (watched[0].revents != 0) return Woken::to_stop;
    return watched[1].revents != 0 ? Woken::by_socket : Woken::by_time;
  }

  void serve(Guest& guest, int stop) {
    while (true) {
      // A guest that polls its own memory sends nothing, so wake for the card's events and look again now and then.
      const Duration next_event = served_.card.host().clock().until_next_event().value_or(1s);
      const Woken woken = wait(stop, guest.socket(), std::clamp<Duration>(next_event, 100us, 5ms));
      if (woken == Woken::to_stop) return;
      guest.pass_time();
      if (woken == Woken::by_socket && !guest.serve_message()) return;
    }
  }

  ServedCard& served_;
  std::string path_;
  FileDescriptor listener_;
};

} // namespace

std::unique_ptr<Server> serve_vfio_user(ServedCard& served, const std::string& socket_path) {
  return std::make_unique<VfioUserServer>(served, socket_path);
}

} // namespace baregpu::mock
