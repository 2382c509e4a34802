#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/socket.hpp"
#include "mock/serve/session.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace baregpu::mock {
namespace {

constexpr std::size_t most_connections = 16;

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

class Connection {
public:
  Connection(ServedCard& served, FileDescriptor socket)
      : socket_(std::move(socket)), client_("the client at " + peer_address(socket_.get())), session_(served, client_) {
  }

  const std::string& client() const { return client_; }

  pollfd interest() const {
    const int events = (session_.wants_input() ? POLLIN | POLLRDHUP : 0) | (session_.output().empty() ? 0 : POLLOUT);
    return {socket_.get(), static_cast<short>(events), 0};
  }

  /// Moves what it can without waiting. False once the connection is over.
  bool exchange(MutableBytes scratch) {
    if (session_.wants_input()) {
      const ssize_t count = ::recv(socket_.get(), scratch.data(), scratch.size(), 0);
      if (count > 0) session_.receive(scratch.first(count));
      if (count < 0 && !should_retry()) return false;
      if (count == 0 && session_.output().empty()) return false;
    }
    if (const ByteView output = session_.output(); !output.empty()) {
      const ssize_t count = ::send(socket_.get(), output.data(), output.size(), MSG_NOSIGNAL);
      if (count < 0) return should_retry();
      session_.consume_output(count);
    }
    return !session_.has_ended() || !session_.output().empty();
  }

private:
  FileDescriptor socket_;
  std::string client_;
  Session session_;
};

class TcpServer final : public Server {
public:
  TcpServer(ServedCard& served, std::string_view address) : served_(served), listener_(listen_tcp(address)) {
    const std::string local = local_address(listener_.get());
    if (!local.starts_with("127.") && !local.starts_with("[::1]")) {
      log(LogLevel::warning, "{} is not loopback, and the protocol has no authentication", local);
    }
  }

  std::string address() const override { return "remote:" + local_address(listener_.get()); }

  void run(int stop) override {
    Bytes scratch(1 << 20);
    while (true) {
      std::vector<pollfd> watched{{stop, POLLIN, 0}, {listener_.get(), POLLIN, 0}};
      for (const auto& connection : connections_) watched.push_back(connection->interest());
      if (::poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR) {
        fail(ErrorKind::io, "cannot wait for clients: {}", describe_errno(errno));
      }
      if (watched[0].revents != 0) break;
      serve_ready(std::span(watched).subspan(2), scratch);
      if (watched[1].revents != 0) admit();
    }
    connections_.clear();
  }

private:
  void serve_ready(std::span<const pollfd> watched, MutableBytes scratch) {
    // Finish with a client that has gone before its successor asks for the card.
    const auto is_leaving = [](const pollfd& each) {
      return (each.revents & (POLLRDHUP | POLLHUP | POLLERR)) != 0 && (each.events & POLLOUT) == 0;
    };
    const bool one_is_leaving = std::ranges::any_of(watched, is_leaving);
    for (std::size_t index = 0; index < watched.size(); ++index) {
      const bool is_due = one_is_leaving ? is_leaving(watched[index]) : watched[index].revents != 0;
      if (is_due && !connections_[index]->exchange(scratch)) connections_[index].reset();
    }
    std::erase(connections_, nullptr);
  }

  void admit() {
    FileDescriptor socket = accept_connection(listener_.get());
    if (!socket) return;
    if (connections_.size() == most_connections) {
      const auto is_bystander = [&](const auto& each) { return each->client() != served_.owner; };
      connections_.erase(std::ranges::find_if(connections_, is_bystander));
    }
    connections_.push_back(std::make_unique<Connection>(served_, std::move(socket)));
  }

  ServedCard& served_;
  FileDescriptor listener_;
  std::vector<std::unique_ptr<Connection>> connections_;
};

} // namespace

std::unique_ptr<Server> serve_tcp(ServedCard& served, std::string_view address) {
  return std::make_unique<TcpServer>(served, address);
}

} // namespace baregpu::mock
