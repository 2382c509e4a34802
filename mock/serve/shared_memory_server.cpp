#include "base/fail.hpp"
#include "base/socket.hpp"
#include "drivers/bus/shared_segment.hpp"
#include "mock/serve/session.hpp"

#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace baregpu::mock {
namespace {

namespace ipc = boost::interprocess;
using bus::remote::SharedSegment;

/// A futex cannot be waited on together with descriptors, so those are looked at this often.
constexpr Duration check_interval = 10ms;

bool is_readable(int descriptor) { return wait_for_descriptor(descriptor, POLLIN, {}); }

/// A new segment. Servers, and only servers, lock theirs: that tells a live one's from what a killed one left.
ipc::shared_memory_object create_segment(const std::string& name) {
  const std::string file = bus::remote::segment_name(name);
  for (int attempt = 0; attempt < 10; ++attempt) {
    ipc::shared_memory_object object(ipc::open_or_create, file.c_str(), ipc::read_write, S_IRUSR | S_IWUSR);
    const int descriptor = object.get_mapping_handle().handle;
    bus::remote::require_private(descriptor, name);
    if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0) fail(ErrorKind::io, "another server has the name shm:{}", name);
    struct stat status{};
    if (::fstat(descriptor, &status) != 0 || status.st_nlink == 0) continue;
    if (status.st_size == 0) {
      object.truncate(sizeof(SharedSegment));
      return object;
    }
    ipc::shared_memory_object::remove(file.c_str());
  }
  fail(ErrorKind::io, "cannot replace /dev/shm/{}", file);
}

class SharedMemoryServer final : public Server {
public:
  SharedMemoryServer(ServedCard& served, const std::string& name)
      : served_(served), name_(name), object_(create_segment(name)), region_(object_, ipc::read_write),
        segment_(*static_cast<SharedSegment*>(region_.get_address())) {
    segment_.server = ::getpid();
    segment_.version = SharedSegment::current_version;
  }

  ~SharedMemoryServer() override {
    ipc::shared_memory_object::remove(object_.get_name());
    segment_.server = 0;
    end_session();
  }

  std::string address() const override { return "shm:" + name_; }

  void run(int stop) override {
    Bytes scratch(256 << 10);
    Duration last_check{};
    while (true) {
      const std::uint32_t rings = segment_.server_bell.rings();
      if (!client_ && segment_.client != 0) admit(segment_.client);
      const bool has_left = segment_.client_has_left != 0;
      const bool was_busy = session_ && exchange(scratch);
      if (client_ && has_left && !was_busy) dismiss();

      if (const Duration now = host_clock().now(); now - last_check >= check_interval) {
        last_check = now;
        if (is_readable(stop)) break;
        if (client_ && !was_busy && is_readable(client_.get())) dismiss();
      }
      if (!was_busy) segment_.server_bell.wait(rings, check_interval);
    }
    end_session();
  }

private:
  void admit(int process) {
    client_ = watch_process(process);
    if (client_) {
      session_.emplace(served_, describe_process(process), true);
    } else {
      dismiss();
    }
  }

  /// Whether anything moved.
  bool exchange(MutableBytes scratch) {
    const std::size_t taken = session_->wants_input() ? segment_.requests.take(scratch) : 0;
    if (taken != 0) session_->receive(scratch.first(taken));
    const std::size_t put = segment_.replies.put(session_->output());
    if (put != 0) session_->consume_output(put);
    if (taken + put != 0) segment_.client_bell.ring();
    if (session_->has_ended() && session_->output().empty()) end_session();
    return taken + put != 0;
  }

  void end_session() {
    session_.reset();
    ++segment_.epoch;
    segment_.client_bell.ring();
  }

  /// Only once the client can no longer write to the rings.
  void dismiss() {
    end_session();
    client_ = {};
    segment_.requests.clear();
    segment_.replies.clear();
    segment_.client_has_left = 0;
    segment_.client = 0;
  }

  ServedCard& served_;
  std::string name_;
  ipc::shared_memory_object object_;
  ipc::mapped_region region_;
  SharedSegment& segment_;
  FileDescriptor client_;
  std::optional<Session> session_;
};

} // namespace

std::unique_ptr<Server> serve_shared_memory(ServedCard& served, const std::string& name) {
  try {
    return std::make_unique<SharedMemoryServer>(served, name);
  } catch (const ipc::interprocess_exception& error) {
    fail(ErrorKind::io, "cannot create shm:{}: {}", name, error.what());
  }
}

} // namespace baregpu::mock
