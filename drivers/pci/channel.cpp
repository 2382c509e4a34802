#include "drivers/pci/channel.hpp"

#include "base/fail.hpp"
#include "base/socket.hpp"
#include "drivers/bus/shared_segment.hpp"

#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

namespace baregpu::pci {
namespace {

namespace ipc = boost::interprocess;
using bus::remote::SharedSegment;

[[noreturn]] void fail_silent(Duration timeout) {
  fail(ErrorKind::device_lost, "the server did not answer for {} s", timeout / 1s);
}

class TcpChannel final : public Channel {
public:
  explicit TcpChannel(std::string_view address) : socket_(connect_tcp(address, 5s)) {}

  void send(ByteView data) override {
    while (!data.empty()) {
      data = data.subspan(progress(::send(socket_.get(), data.data(), data.size(), MSG_NOSIGNAL), POLLOUT, patience));
    }
  }

  void receive(MutableBytes out, Duration timeout) override {
    while (!out.empty()) out = out.subspan(progress(::recv(socket_.get(), out.data(), out.size(), 0), POLLIN, timeout));
  }

private:
  std::size_t progress(ssize_t result, short event, Duration timeout) {
    if (result > 0) return result;
    if (result == 0) fail(ErrorKind::device_lost, "the server closed the connection");
    if (errno != EAGAIN && errno != EINTR) {
      fail(ErrorKind::device_lost, "the connection to the server broke: {}", describe_errno(errno));
    }
    if (!wait_for_descriptor(socket_.get(), event, timeout)) fail_silent(timeout);
    return 0;
  }

  FileDescriptor socket_;
};

bool has_ended(const FileDescriptor& process) { return !process || wait_for_descriptor(process.get(), POLLIN, {}); }

ipc::mapped_region map_segment(std::string_view name) {
  try {
    const ipc::shared_memory_object object(ipc::open_only, bus::remote::segment_name(name).c_str(), ipc::read_write);
    bus::remote::require_private(object.get_mapping_handle().handle, name);
    // A server that has only just started may not have sized it yet.
    const auto is_sized = [&] {
      ipc::offset_t size = 0;
      return object.get_size(size) && size == sizeof(SharedSegment);
    };
    if (!try_poll(host_clock(), 1s, is_sized)) fail(ErrorKind::unreachable, "shm:{} is not a server's memory", name);
    return {object, ipc::read_write};
  } catch (const ipc::interprocess_exception& error) {
    fail(ErrorKind::unreachable, "nothing is served as shm:{}: {}", name, error.what());
  }
}

class SharedMemoryChannel final : public Channel {
public:
  explicit SharedMemoryChannel(std::string_view name)
      : region_(map_segment(name)), segment_(*static_cast<SharedSegment*>(region_.get_address())) {
    if (!try_poll(host_clock(), 1s, [&] { return segment_.version == SharedSegment::current_version; })) {
      fail(ErrorKind::unreachable, "shm:{} is served by another version of baregpu", name);
    }
    server_id_ = segment_.server;
    server_ = watch_process(server_id_);
    poll(host_clock(), patience, "the server to clean up after its last client", [&] { return try_claim(name); });
    epoch_ = segment_.epoch;
  }

  ~SharedMemoryChannel() override {
    if (::getpid() != client_id_) return;
    segment_.client_has_left = 1;
    segment_.server_bell.ring();
  }

  void send(ByteView data) override {
    while (!data.empty()) data = data.subspan(progress(patience, [&] { return segment_.requests.put(data); }));
    segment_.server_bell.ring();
  }

  void receive(MutableBytes out, Duration timeout) override {
    while (!out.empty()) out = out.subspan(progress(timeout, [&] { return segment_.replies.take(out); }));
  }

  std::optional<int> local_server() const override { return server_id_; }

private:
  bool try_claim(std::string_view name) {
    if (has_ended(server_)) fail(ErrorKind::unreachable, "the server of shm:{} has died", name);
    std::int32_t holder = 0;
    if (segment_.client.compare_exchange_strong(holder, client_id_)) return true;
    // A process that has just been killed takes a moment to go.
    const FileDescriptor process = watch_process(holder);
    if (!process || segment_.client_has_left != 0 || wait_for_descriptor(process.get(), POLLIN, 200ms)) return false;
    if (segment_.client_has_left != 0 || segment_.client != holder) return false;
    fail(ErrorKind::unreachable, "shm:{} is held by {}", name, describe_process(holder));
  }

  std::size_t progress(Duration timeout, FunctionRef<std::size_t()> move) {
    const Duration start = host_clock().now();
    while (true) {
      const std::uint32_t rings = segment_.client_bell.rings();
      const bool is_dismissed = segment_.epoch != epoch_;
      if (const std::size_t count = move()) return count;
      if (is_dismissed) fail(ErrorKind::device_lost, "the server ended the session");
      const Duration waited = host_clock().now() - start;
      if (waited >= check_interval && has_ended(server_)) fail(ErrorKind::device_lost, "the server has died");
      if (waited > timeout) fail_silent(timeout);
      segment_.server_bell.ring();
      segment_.client_bell.wait(rings, check_interval);
    }
  }

  static constexpr Duration check_interval = 10ms;

  ipc::mapped_region region_;
  SharedSegment& segment_;
  int client_id_ = ::getpid();
  int server_id_ = 0;
  FileDescriptor server_;
  std::uint32_t epoch_ = 0;
};

} // namespace

std::unique_ptr<Channel> open_tcp_channel(std::string_view address) { return std::make_unique<TcpChannel>(address); }

std::unique_ptr<Channel> open_shared_memory_channel(std::string_view name) {
  return std::make_unique<SharedMemoryChannel>(name);
}

} // namespace baregpu::pci
