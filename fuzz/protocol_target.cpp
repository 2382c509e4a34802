// An input is a party to one of the protocols, a byte of choices, and what that party is sent.
#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/bus/shared_segment.hpp"
#include "drivers/pci/remote_function.hpp"
#include "fuzz/exercise.hpp"
#include "fuzz/input.hpp"
#include "fuzz/parser_targets.hpp"
#include "fuzz/vfio_user_guest.hpp"
#include "mock/chips.hpp"
#include "mock/serve/report_codec.hpp"
#include "mock/serve/session.hpp"

namespace baregpu::fuzz {
namespace {

using bus::remote::Command;
using bus::remote::Reply;
using bus::remote::Request;

enum Party : std::uint8_t { remote_server, remote_client, vfio_user_server, shared_ring, party_count };
enum Choice : std::uint8_t { on_nvidia = 1, shares_memory = 2, is_traced = 4, in_small_pieces = 8 };

/// A fresh card, with the firmware built only once.
class Served : Pinned {
public:
  explicit Served(std::uint8_t choices)
      : card_(make_card((choices & on_nvidia) != 0 ? "ga102" : "gfx1100")), served_{*card_, "chip"} {
    if ((choices & is_traced) != 0) served_.trace = [](const bus::TraceRecord& /*record*/) {};
  }

  mock::ServedCard& get() { return served_; }

private:
  static std::unique_ptr<mock::Card> make_card(std::string_view name) {
    static std::map<std::string_view, std::shared_ptr<const mock::FirmwareFiles>> firmware;
    const mock::ChipChoice choice = mock::choose_chip(name);
    auto& files = firmware[name];
    if (!files) files = std::make_shared<const mock::FirmwareFiles>(choice.chip.build_stand_in_firmware());
    return choice.chip.make_card({.options = choice.options, .firmware = files});
  }

  std::unique_ptr<mock::Card> card_;
  mock::ServedCard served_;
};

/// A server rightly moves hundreds of megabytes for one request. Sizes that it must refuse stay as they are.
Request shortened(Request request) {
  constexpr std::uint64_t longest = 16_KiB;
  const Command command = request.command;
  const bool reads = command == Command::bar_read || command == Command::memory_read;
  const bool allocates = command == Command::allocate || command == Command::allocate_shared;
  if (reads && request.second <= bus::remote::longest_transfer) request.second %= longest;
  if (allocates && request.first <= bus::remote::largest_buffer) request.first %= longest;
  return request;
}

void run_server(Input& input, std::uint8_t choices) {
  Served served(choices);
  mock::Session session(served.get(), "the input", (choices & shares_memory) != 0);
  const auto send = [&](ByteView bytes) {
    const std::size_t piece = (choices & in_small_pieces) != 0 ? 7 : bytes.size();
    for (Input pieces(bytes); !pieces.empty() && session.wants_input();) {
      session.receive(pieces.take_bytes(piece));
      session.consume_output(session.output().size());
    }
  };
  while (!input.empty() && !session.has_ended()) {
    const Request request = shortened(input.take<Request>());
    send(object_bytes(request));
    const Command command = request.command;
    if (command == Command::bar_write || command == Command::memory_write || command == Command::probe) {
      send(input.take_bytes(request.second));
    }
  }
}

/// A server that says what the input holds, whatever it is asked.
class ScriptedChannel final : public pci::Channel {
public:
  explicit ScriptedChannel(Input& input) : input_(input) {}

  void send(ByteView /*data*/) override {}
  void receive(MutableBytes out, Duration /*timeout*/) override {
    const ByteView taken = input_.take_bytes(out.size());
    if (taken.size() < out.size()) fail(ErrorKind::device_lost, "the input has ended");
    std::ranges::copy(taken, out.begin());
  }

private:
  Input& input_;
};

void run_client(std::unique_ptr<pci::Channel> channel) {
  pci::RemoteFunction function("remote", std::move(channel));
  if (const std::optional<Bytes> report = function.fetch_report()) mock::decode_report(*report);
  exercise(function);
}

/// The other process may put anything in the two counters that a ring starts with.
void run_ring(Input& input) {
  static const auto ring = std::make_unique<bus::remote::ByteRing>();
  while (!input.empty()) {
    std::ranges::copy(object_bytes(input.take<std::array<std::uint64_t, 2>>()), writable_object_bytes(*ring).begin());
    Bytes bytes(input.take<std::uint16_t>());
    if (ring->put(bytes) > bytes.size() || ring->take(bytes) > bytes.size()) report_finding("a ring moves too much");
  }
}

void run_protocol(ByteView bytes) {
  Input input(bytes);
  const auto [party, choices] = input.take<std::array<std::uint8_t, 2>>();
  switch (party % party_count) {
  case remote_server: return run_server(input, choices);
  case remote_client: return run_client(std::make_unique<ScriptedChannel>(input));
  case vfio_user_server: return act_as_guest(Served(choices).get(), input);
  default: return run_ring(input);
  }
}

struct Conversation {
  Bytes requests;
  Bytes replies;
};

/// Joins the real client to the real server, and keeps what they say.
class RecordingChannel final : public pci::Channel {
public:
  RecordingChannel(mock::Session& session, Conversation& kept) : session_(session), kept_(kept) {}

  void send(ByteView data) override {
    append(kept_.requests, data);
    session_.receive(data);
  }
  void receive(MutableBytes out, Duration /*timeout*/) override {
    std::ranges::copy(slice(session_.output(), 0, out.size()), out.begin());
    session_.consume_output(out.size());
    append(kept_.replies, out);
  }

private:
  mock::Session& session_;
  Conversation& kept_;
};

Conversation record_conversation() {
  Conversation kept;
  Served served(0);
  mock::Session session(served.get(), "the seed");
  run_client(std::make_unique<RecordingChannel>(session, kept));
  return kept;
}

/// What the real client never sends here: the requests of tinygrad's, and one for shared memory.
Bytes other_requests() {
  Bytes stream = copy_bytes(object_bytes(Request{Command::probe, 0, 0, 3, 8, 0x10de}));
  append(stream, Bytes(8));
  for (const Request& request : {Request{Command::bar_read, 0, 0, 0, 4},
                                 {Command::bar_read, 0, 0, 0, 4},
                                 {Command::allocate_shared, 0, 0, 8_KiB},
                                 {Command::memory_read, 0, 0, 4_KiB - 4, 8},
                                 {Command::reset},
                                 {Command::report}}) {
    append(stream, object_bytes(request));
  }
  return stream;
}

/// A server without the extensions, which fails once.
Bytes plain_replies() {
  Bytes stream;
  const auto add = [&](const Reply& reply, ByteView payload = {}) {
    append(stream, object_bytes(reply));
    append(stream, payload);
  };
  add({});
  add({0, 5, 1}, text_bytes("gpu:0"));
  add({1, 4}, text_bytes("busy"));
  for (int call = 0; call < 3; ++call) add({0, 0, 4_KiB});
  add({0, 12}, Bytes(12));
  add({0, 4}, Bytes(4));
  add({0, 16}, object_bytes(std::array{4_KiB, 8_KiB}));
  append(stream, Bytes(10 * sizeof(Reply)));
  return stream;
}

std::vector<Bytes> protocol_seeds() {
  const Conversation conversation = record_conversation();
  Bytes ring_use = copy_bytes(object_bytes(std::array{256_KiB - 8, 256_KiB - 16}));
  append(ring_use, object_bytes(std::uint16_t{64}));
  return {make_seed({remote_server, 0}, conversation.requests),
          make_seed({remote_server, on_nvidia | is_traced | in_small_pieces}, conversation.requests),
          make_seed({remote_server, on_nvidia | shares_memory}, other_requests()),
          make_seed({remote_client, 0}, conversation.replies),
          make_seed({remote_client, 0}, plain_replies()),
          make_seed({vfio_user_server, is_traced}, guest_seed()),
          make_seed({vfio_user_server, on_nvidia}, guest_seed()),
          make_seed({shared_ring, 0}, ring_use)};
}

} // namespace

Target protocol_target() {
  return {"protocol",
          "Requests to the TCP, shared-memory and vfio-user servers, and replies to their client",
          protocol_seeds,
          run_protocol,
          {ErrorKind::bad_input, ErrorKind::out_of_memory, ErrorKind::timeout, ErrorKind::device_fault,
           ErrorKind::device_lost, ErrorKind::unreachable},
          2_KiB};
}

} // namespace baregpu::fuzz
