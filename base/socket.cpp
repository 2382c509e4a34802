#include "base/socket.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace baregpu {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int backlog = 16;

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList resolve(std::string_view address, ErrorKind failure) {
  const std::size_t colon = address.rfind(':');
  std::string host(colon == std::string_view::npos ? "" : address.substr(0, colon));
  const auto port = parse_unsigned(address.substr(colon + 1));
  if (!port || *port > UINT16_MAX) fail(ErrorKind::usage, "'{}' is not HOST:PORT", address);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty()) host = "127.0.0.1";

  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(*port).c_str(), &hints, &list)) {
    fail(failure, "cannot find the host '{}': {}", host, ::gai_strerror(error));
  }
  return {list, ::freeaddrinfo};
}

void turn_on(int socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket, level, option, &on, sizeof on);
}

std::string address_text(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (query(socket, address, &size) != 0 || ::getnameinfo(address, size, host.data(), host.size(), port.data(),
                                                          port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "an unknown address";
  }
  if (storage.ss_family == AF_INET6) return fmt::format("[{}]:{}", host.data(), port.data());
  return fmt::format("{}:{}", host.data(), port.data());
}

/// An errno value, or 0.
int finish_connecting(int socket, const addrinfo& address, Duration timeout) {
  if (::connect(socket, address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!wait_for_descriptor(socket, POLLOUT, timeout)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  return ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

} // namespace

FileDescriptor listen_tcp(std::string_view address) {
  const AddressList found = resolve(address, ErrorKind::usage);
  FileDescriptor listener(::socket(found->ai_family, SOCK_STREAM | socket_flags, 0));
  turn_on(listener.get(), SOL_SOCKET, SO_REUSEADDR);
  if (::bind(listener.get(), found->ai_addr, found->ai_addrlen) != 0 || ::listen(listener.get(), backlog) != 0) {
    fail(ErrorKind::io, "cannot listen on {}: {}", address, describe_errno(errno));
  }
  return listener;
}

FileDescriptor listen_unix(const std::string& path) {
  sockaddr_un local{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof local.sun_path) {
    fail(ErrorKind::usage, "a socket's path has from 1 to {} bytes", sizeof local.sun_path - 1);
  }
  path.copy(local.sun_path, path.size());
  const auto* address = reinterpret_cast<const sockaddr*>(&local);

  if (struct stat status{}; ::lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode)) {
    const FileDescriptor probe(::socket(AF_UNIX, SOCK_STREAM | socket_flags, 0));
    if (::connect(probe.get(), address, sizeof local) != 0 && errno == ECONNREFUSED) ::unlink(path.c_str());
  }
  FileDescriptor listener(::socket(AF_UNIX, SOCK_STREAM | socket_flags, 0));
  // Linux gives the file the mode of the socket, so there is no moment at which others can connect.
  if (::fchmod(listener.get(), S_IRUSR | S_IWUSR) != 0 || ::bind(listener.get(), address, sizeof local) != 0 ||
      ::listen(listener.get(), backlog) != 0) {
    fail(ErrorKind::io, "cannot listen on {}: {}", path, describe_errno(errno));
  }
  return listener;
}

FileDescriptor accept_connection(int listener) {
  FileDescriptor connection(::accept4(listener, nullptr, nullptr, socket_flags));
  if (connection) turn_on(connection.get(), IPPROTO_TCP, TCP_NODELAY);
  return connection;
}

FileDescriptor connect_tcp(std::string_view address, Duration timeout) {
  const AddressList found = resolve(address, ErrorKind::unreachable);
  int error = 0;
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    FileDescriptor connection(::socket(each->ai_family, SOCK_STREAM | socket_flags, 0));
    error = connection ? finish_connecting(connection.get(), *each, timeout) : errno;
    if (error != 0) continue;
    turn_on(connection.get(), IPPROTO_TCP, TCP_NODELAY);
    return connection;
  }
  fail(ErrorKind::unreachable, "cannot connect to {}: {}", address, describe_errno(error));
}

std::string local_address(int socket) { return address_text(socket, ::getsockname); }
std::string peer_address(int socket) { return address_text(socket, ::getpeername); }

bool wait_for_descriptor(int descriptor, short events, Duration timeout) {
  const Duration start = host_clock().now();
  pollfd watched{descriptor, events, 0};
  while (true) {
    const Duration left = std::max(timeout - (host_clock().now() - start), Duration{});
    const timespec limit{left / 1s, (left % 1s).count()};
    const int ready = ::ppoll(&watched, 1, &limit, nullptr);
    if (ready >= 0) return ready != 0;
    if (errno != EINTR) fail(ErrorKind::io, "cannot wait on a descriptor: {}", describe_errno(errno));
  }
}

FileDescriptor watch_process(int process_id) {
  FileDescriptor watcher(static_cast<int>(::syscall(SYS_pidfd_open, process_id, 0)));
  if (!watcher && errno != ESRCH && errno != EINVAL) {
    fail(ErrorKind::unsupported, "cannot watch a process (this needs Linux 5.3): {}", describe_errno(errno));
  }
  return watcher;
}

std::string describe_process(int process_id) {
  try {
    const Bytes name = read_file(fmt::format("/proc/{}/comm", process_id), 256);
    return fmt::format("process {} ({})", process_id, trim(as_text(name)));
  } catch (const Error&) {
    return fmt::format("process {}", process_id);
  }
}

} // namespace baregpu
