#pragma once

#include "base/random.hpp"
#include "workbench/messages.hpp"

#include <baregpu/device.hpp>

#include <map>

namespace baregpu::fuzz {

struct Message {
  workbench::Processor processor;
  workbench::MessageKind kind;
  Bytes payload;
};

/// Makes messages for the firmware of a booted device. Each has a number that the vendor defines and a sound frame;
/// only its payload is mutated.
class MessageFuzzer : Pinned {
public:
  /// With no `patterns`, it leaves out the messages that are meant to stop the card or to change it for good.
  /// Otherwise it sends exactly those whose names match one, and a pattern that matches none is ErrorKind::usage.
  MessageFuzzer(Device device, std::uint64_t seed, std::span<const std::string> patterns);

  /// Depends on the seed, and on the replies so far.
  Message next();
  workbench::Reply send(const Message& message);
  /// Throws unless the firmware still answers and both queues still run.
  void check_health();

private:
  struct Receiver {
    workbench::Processor processor;
    std::unique_ptr<workbench::Mailbox> mailbox;
    std::vector<workbench::MessageKind> kinds;
    /// The messages that it has accepted, with payloads that are worth changing a little.
    std::map<std::uint32_t, Message> accepted = {};
  };

  Receiver& receiver(workbench::Processor processor);
  std::uint32_t make_word();

  Device device_;
  Random random_;
  std::vector<Receiver> receivers_;
  Buffer proof_;
  std::uint32_t checks_ = 0;
};

} // namespace baregpu::fuzz
