#include "base/bits.hpp"
#include "base/fail.hpp"
#include "cli/inspect_command.hpp"
#include "cli/inspect_output.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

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

} // namespace

std::unique_ptr<Command> make_msg() { return std::make_unique<Msg>(); }

} // namespace baregpu::cli
