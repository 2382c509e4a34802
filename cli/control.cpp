// The commands that talk to a card's firmware: msg, smi and reset.
#include "base/bits.hpp"
#include "base/fail.hpp"
#include "cli/inspect_command.hpp"
#include "cli/inspect_output.hpp"
#include "workbench/guard.hpp"

#include <nlohmann/json.hpp>

#include <csignal>

namespace baregpu::cli {
namespace {

using namespace workbench;

class Msg final : public InspectCommand {
  void declare_own(Arguments& arguments) override {
    arguments.required("processor", processor_text_, "psp, smu or gsp");
    arguments.optional("message", message_, "A name or a number. Without one, the names are listed.");
    arguments.repeated("words", words_, "The payload, as numbers of 32 bits");
    arguments.optional("--size", size_text_,
                       "Pad the payload with zeros to this many bytes (default: as its name says)");
  }

  std::string_view change() const override { return message_ ? "a message" : ""; }

  void prepare() override {
    InspectCommand::prepare();
    processor_ = parse_processor(processor_text_);
    for (const std::string& word : words_)
      append(payload_, object_bytes(low32(number_argument("a word", word, UINT32_MAX))));
    if (size_text_) {
      const std::uint64_t size = number_argument("--size", *size_text_, 64_KiB);
      if (size < payload_.size()) fail(ErrorKind::usage, "--size is less than the {} bytes given", payload_.size());
      payload_.resize(size);
    }
  }

  bool needs_boot(Session& session) override {
    known_ = session.probe().messages(processor_);
    if (known_.empty()) {
      fail(ErrorKind::usage, "{} has no {}: AMD cards have psp and smu, and NVIDIA cards have gsp",
           session.probe().identity().chip, to_string(processor_));
    }
    if (!message_) return false;
    kind_ = find_message(known_, *message_);
    if (!size_text_) payload_.resize(std::max<std::size_t>(payload_.size(), kind_.payload_size));
    return session.state() == CardState::cold || session.probe().mailbox(processor_) == nullptr;
  }

  void inspect(Session& session, Output& output) override {
    output.fields()["processor"] = to_string(processor_);
    if (!message_) return list(output);
    const std::string name = kind_.name.empty() ? "message" : std::string(kind_.name);
    output.fields()["message"] = {{"name", kind_.name}, {"id", kind_.id}, {"size", payload_.size()}};
    output.say("send   {} ({:#x}) to the {}, with {} bytes", name, kind_.id, to_string(processor_), payload_.size());
    const Reply reply = session.mailbox(processor_)->send(kind_.id, payload_);

    std::vector<std::uint32_t> words(ceil_div(reply.payload.size(), 4));
    std::ranges::copy(reply.payload, std::as_writable_bytes(std::span(words)).begin());
    output.fields()["reply"] = {{"accepted", reply.accepted},
                                {"status", reply.status},
                                {"status_name", reply.status_name},
                                {"size", reply.payload.size()},
                                {"words", words}};
    const std::size_t count = words.size();
    while (words.size() > 1 && words.back() == 0) words.pop_back();
    output.say("reply  {}, with {} bytes{}", reply.status_name, reply.payload.size(),
               words.size() < count ? ", of which those after these are zeros" : "");
    show_words(output, 0, words);
    if (!reply.accepted) {
      fail(ErrorKind::device_fault, "the {} refused {} {:#x}: {}", to_string(processor_), name, kind_.id,
           reply.status_name);
    }
  }

  void list(Output& output) const {
    Json messages = Json::array();
    for (const MessageKind& kind : known_) {
      messages.push_back({{"name", kind.name}, {"id", kind.id}});
      output.say("  {:#10x}  {}", kind.id, kind.name);
    }
    output.fields()["messages"] = std::move(messages);
  }

  std::string processor_text_;
  std::optional<std::string> message_;
  std::vector<std::string> words_;
  std::optional<std::string> size_text_;
  Processor processor_ = Processor::smu;
  Bytes payload_;
  std::vector<MessageKind> known_;
  MessageKind kind_;
};

volatile std::sig_atomic_t is_interrupted = 0;

/// Lets both the card's time, which may be virtual, and the host's pass. False if interrupted.
bool pause_for(Clock& card, Duration interval) {
  constexpr Duration slice = 50ms;
  const Duration end = host_clock().now() + interval;
  for (Duration left = interval; left > 0ns && is_interrupted == 0; left -= slice) card.sleep(std::min(left, slice));
  while (is_interrupted == 0 && host_clock().now() < end) host_clock().sleep(std::min(end - host_clock().now(), slice));
  return is_interrupted == 0;
}

class Smi final : public InspectCommand {
  void declare_own(Arguments& arguments) override {
    arguments.flag("--live", live_, "Go on until interrupted");
    arguments.optional("--count", count_text_, "Take this many samples");
    arguments.number("--interval", milliseconds_, "Milliseconds between two samples");
  }

  std::string_view change() const override { return may_boot() ? "the boot that its sensors need" : ""; }

  void prepare() override {
    InspectCommand::prepare();
    count_ = count_text_ ? number_argument("--count", *count_text_) : live_ ? UINT64_MAX : 1;
    if (count_ == 0) fail(ErrorKind::usage, "--count is at least 1");
    if (milliseconds_ == 0 || milliseconds_ > 3'600'000) fail(ErrorKind::usage, "--interval is from 1 to 3600000");
  }

  bool needs_boot(Session& session) override {
    return session.state() != CardState::dirty && session.state() != CardState::foreign;
  }

  void inspect(Session& session, Output& output) override {
    if (session.device() == nullptr) output.say("the sensors need a whole boot, which --boot would do");
    if (count_ > 1) {
      // The card is then closed as usual.
      for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { is_interrupted = 1; });
    }
    output.fields()["samples"] = Json::array();
    for (std::uint64_t taken = 0; taken < count_; ++taken) {
      if (taken != 0 && !pause_for(session.function().clock(), std::chrono::milliseconds(milliseconds_))) break;
      const Readings readings = session.probe().readings(session.device());
      if (output.is_json()) output.fields()["samples"].push_back(json_of(readings));
      if (count_ == 1) {
        show_readings(output, readings);
      } else {
        show_readings_row(output, readings, taken == 0);
      }
    }
  }

  bool live_ = false;
  std::optional<std::string> count_text_;
  std::uint64_t count_ = 1;
  std::uint64_t milliseconds_ = 1000;
};

class Reset final : public DeviceCommand {
  void declare_more(Arguments& arguments) override {
    arguments.flag(allow_writes_flag, allow_writes_, allow_writes_help);
  }

  void run_on(runtime::Target& target, Output& output) override {
    require_writes_allowed(target, allow_writes_, "a reset");
    Session session(target, true);
    show_card(session, output);
    const std::string method = session.reset();
    output.fields()["method"] = method;
    output.fields()["verified"] = true;
    output.say("reset  by a {}; the card answers, and {}", method, describe(session.state()));
  }

  bool allow_writes_ = false;
};

} // namespace

std::unique_ptr<Command> make_msg() { return std::make_unique<Msg>(); }
std::unique_ptr<Command> make_smi() { return std::make_unique<Smi>(); }
std::unique_ptr<Command> make_reset() { return std::make_unique<Reset>(); }

} // namespace baregpu::cli
