#include "base/bits.hpp"
#include "drivers/pci/remote_function.hpp"
#include "mock/serve/report_codec.hpp"
#include "mock/serve/session.hpp"
#include "tests/mock/toy_card.hpp"
#include "tests/support/support.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

namespace baregpu::test {
namespace {

using bus::remote::Command;
using bus::remote::Reply;
using bus::remote::Request;

class RunningServer {
public:
  explicit RunningServer(bool over_tcp)
      : server_(over_tcp ? serve_tcp(served_, "127.0.0.1:0")
                         : serve_shared_memory(served_, "test-" + std::to_string(::getpid()))),
        address_(server_->address()), thread_([this] { server_->run(stop_.get()); }) {}
  ~RunningServer() { stop(); }

  void stop() {
    ::eventfd_write(stop_.get(), 1);
    if (thread_.joinable()) thread_.join();
    server_.reset();
  }

  std::unique_ptr<pci::RemoteFunction> connect() const {
    const std::string rest = address_.substr(address_.find(':') + 1);
    return std::make_unique<pci::RemoteFunction>(
        address_, address_.starts_with("shm:") ? pci::open_shared_memory_channel(rest) : pci::open_tcp_channel(rest));
  }

private:
  ToyCard card_;
  mock::ServedCard served_{card_, "toy"};
  FileDescriptor stop_{::eventfd(0, EFD_CLOEXEC)};
  std::unique_ptr<mock::Server> server_;
  std::string address_;
  std::thread thread_;
};

void on_both_fronts(FunctionRef<void(RunningServer&)> test) {
  for (const bool over_tcp : {true, false}) {
    CAPTURE(over_tcp);
    RunningServer server(over_tcp);
    test(server);
  }
}

/// A server with none of baregpu's commands, as tinygrad's is.
class PlainChannel final : public pci::Channel {
public:
  explicit PlainChannel(mock::ServedCard& served) : session_(served, "a test") {}

  void send(ByteView data) override { session_.receive(data); }
  void receive(MutableBytes out, Duration /*timeout*/) override {
    std::ranges::copy(slice(session_.output(), 0, out.size()), out.begin());
    session_.consume_output(out.size());
    if (!std::exchange(has_greeted_, true)) std::ranges::fill(out, std::byte{});
  }

private:
  mock::Session session_;
  bool has_greeted_ = false;
};

Reply ask(mock::Session& session, const Request& request) {
  session.receive(object_bytes(request));
  const auto reply = load<Reply>(session.output());
  session.consume_output(session.output().size());
  return reply;
}

} // namespace

TEST_CASE("a served card does DMA, bulk transfers, interrupts and resets") {
  on_both_fronts([](RunningServer& server) {
    const auto function = server.connect();
    CHECK(function->property("chip") == "toy");
    CHECK(function->resize_bar(0));
    CHECK(!function->resize_bar(5));
    const Bytes page = Random(1).bytes(4_KiB);
    CHECK(round_trip(*function, page) == page);

    const Bytes bulk = Random(2).bytes(4_MiB + 3);
    Bytes back(bulk.size());
    function->map_bar(0).write(20_GiB, bulk);
    function->map_bar(0).read(20_GiB, back);
    CHECK(std::memcmp(back.data(), bulk.data(), bulk.size()) == 0);

    function->enable_interrupts();
    start_copy(*function, {}, {}, 0);
    CHECK(function->wait_for_interrupt(10s));
    const Duration start = function->clock().now();
    CHECK(!function->wait_for_interrupt(10s));
    CHECK(function->clock().now() - start == 10s);
    CHECK(function->reset(bus::ResetMethod::secondary_bus));
    CHECK(mock::decode_report(*function->fetch_report()).violations().empty());
  });
}

TEST_CASE("a second driver is told who holds the card, and then finds its state") {
  on_both_fronts([](RunningServer& server) {
    auto first = server.connect();
    first->map_bar(0).write32(0, 42);
    copy_and_wait(*first, {4_KiB}, {4_KiB}, 4);
    CHECK(mock::decode_report(*first->fetch_report()).has_violation("bus-master-off"));
    check_error(ErrorKind::unreachable, "held by", [&] { server.connect(); });
    first.reset();

    const auto second = server.connect();
    CHECK(second->map_bar(0).read32(0) == 42);
    CHECK(mock::decode_report(*second->fetch_report()).violations().empty());
  });
}

TEST_CASE("a server that has gone is a lost device, and then an unreachable one") {
  on_both_fronts([](RunningServer& server) {
    const auto function = server.connect();
    server.stop();
    check_error(ErrorKind::device_lost, "server", [&] { function->read_config(0, 4); });
    check_error(ErrorKind::device_lost, "server", [&] { function->map_bar(5); });
    check_error(ErrorKind::unreachable, "", [&] { server.connect(); });
  });
}

TEST_CASE("the client needs only tinygrad's commands, and reuses memory that it cannot free") {
  ToyCard card;
  mock::ServedCard served{card, "toy"};
  pci::RemoteFunction function("plain", std::make_unique<PlainChannel>(served));
  CHECK(!function.limits().interrupts);
  CHECK(!function.fetch_report());
  const Bytes page = Random(1).bytes(4_KiB);
  CHECK(round_trip(function, page) == page);
  auto buffer = function.allocate_dma(8_KiB, bus::DmaLayout::scattered);
  CHECK(buffer->window().read64(0) == 0);
  const bus::BusAddress address = buffer->segments()[0].address;
  buffer.reset();
  CHECK(function.allocate_dma(8_KiB, bus::DmaLayout::scattered)->segments()[0].address == address);
}

TEST_CASE("every length in a request is bounded") {
  ToyCard card;
  mock::ServedCard served{card, "toy"};
  mock::Session session(served, "a test");
  for (const Request& request : std::initializer_list<Request>{
           {Command::bar_read, 0, 0, 0, 1_GiB},
           {Command::bar_read, 0, 5, UINT64_MAX, 4},
           {Command::bar_read, 0, 9, 0, 4},
           {Command::memory_read, 0, 3, 0, 4},
           {Command::allocate, 0, 0, UINT64_MAX},
           {Command::allocate, 0, 0, 0},
           {Command::allocate_shared, 0, 0, 4_KiB},
           {Command::config_read, 1, 0, 0, 4},
           {Command::config_read, 0, 0, 1_GiB << 10, 4},
           {Command::config_read, 0, 0, 0, 64},
           {static_cast<Command>(2)},
       }) {
    CHECK(ask(session, request).failed == 1);
    CHECK(!session.has_ended());
  }
  // Copied, because CHECK would bind a reference to the packed member.
  CHECK(std::uint64_t{ask(session, {Command::config_read, 0, 0, 0, 2}).first} == 0x1002);
  CHECK(ask(session, {Command::bar_write, 0, 0, 0, 1_GiB}).failed == 1);
  CHECK(session.has_ended());
  CHECK(card.report().violations().empty());
}

TEST_CASE("a report survives the wire, and a cut one is refused") {
  mock::Report report;
  report.violation("rule", "two\nlines");
  const mock::Report before = report;
  report.violation("rule", "two\nlines");
  report.warning("habit", "text");
  report.used("caches", mock::Fidelity::approximate);
  const Bytes bytes = encode_report(report, before);
  const mock::Report decoded = mock::decode_report(bytes);
  CHECK(decoded.describe_violations() == "rule: two\nlines");
  CHECK(decoded.violations().at(0).count == 1);
  CHECK(decoded.has_warning("habit"));
  CHECK(decoded.features() == report.features());
  check_error(ErrorKind::bad_input, "report", [&] { mock::decode_report(ByteView(bytes).first(bytes.size() - 1)); });
}

} // namespace baregpu::test
