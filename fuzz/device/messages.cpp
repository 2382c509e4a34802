#include "fuzz/device/messages.hpp"

#include "base/bits.hpp"
#include "base/clock.hpp"
#include "base/fail.hpp"
#include "workbench/names.hpp"

#include <baregpu/command_list.hpp>

#include <algorithm>

namespace baregpu::fuzz {
namespace {

using workbench::MessageKind;
using workbench::Processor;

constexpr Duration health_timeout = 5s;
/// For a message whose size the vendor's headers do not give.
constexpr std::uint32_t usual_payload_size = 64;

/// Parts of names. That one of these stops a card is no finding.
constexpr std::string_view meant_to_stop[] = {
    "Reset",     "Unload", "Baco",      "ArmD3",   "FLR",         "SBR",     "Destroy", "Disable",      "Gfxoff",
    "PowerDown", "FREE",   "SET_POWER", "SUSPEND", "HIBERNATION", "REMOVAL", "EVICT",   "CONTINUATION", "GPU_SR",
};
/// These reach flash or an EEPROM, last through a reset, lift the limits that protect the board, or have firmware
/// write to any address.
constexpr std::string_view lasting[] = {
    "BOOT_CFG", "NPS_MODE",        "I2c",         "Dram2Smu", "Retired",     "Rma",      "OFFLINE",
    "ECC_CONF", "ENCRYPTION_CONF", "SetPptLimit", "Throttl",  "Temperature", "Fan",      "FeaturesMask",
    "PROG_REG", "REG_OPS",         "PART",        "PFM_REQ",  "TDP",         "DramAddr",
};

bool matches_any(const auto& patterns, const MessageKind& kind) {
  return std::ranges::any_of(patterns,
                             [&](std::string_view pattern) { return workbench::matches(pattern, kind.name); });
}

std::vector<Processor> processors_of(const Device& device) {
  if (device.info().kind == DeviceKind::amd) return {Processor::smu, Processor::psp};
  return {Processor::gsp};
}

} // namespace

MessageFuzzer::MessageFuzzer(Device device, std::uint64_t seed, std::span<const std::string> patterns)
    : device_(std::move(device)), random_(seed), proof_(device_.allocate(4, Memory::visible)) {
  std::vector<std::string> unmatched(patterns.begin(), patterns.end());
  for (const Processor processor : processors_of(device_)) {
    auto mailbox = workbench::open_mailbox(device_, processor);
    std::vector<MessageKind> kinds = mailbox->known();
    std::erase_if(kinds, [&](const MessageKind& kind) {
      std::erase_if(unmatched, [&](const std::string& pattern) { return workbench::matches(pattern, kind.name); });
      return patterns.empty() ? matches_any(meant_to_stop, kind) || matches_any(lasting, kind)
                              : !matches_any(patterns, kind);
    });
    receivers_.push_back({processor, std::move(mailbox), std::move(kinds)});
  }
  if (!unmatched.empty()) fail(ErrorKind::usage, "this chip has no message like '{}'", unmatched.front());
}

MessageFuzzer::Receiver& MessageFuzzer::receiver(Processor processor) {
  return *std::ranges::find(receivers_, processor, &Receiver::processor);
}

std::uint32_t MessageFuzzer::make_word() {
  switch (random_.below(6)) {
  case 0: return low32(random_.below(8));
  case 1: return 1U << random_.below(32);
  case 2: return low32(low_mask(random_.between(1, 32)));
  // The SMU's arguments often have an index in the high half.
  case 3: return low32((random_.below(8) << 16) | random_.below(4096));
  case 4: return low32(random_.below(256));
  default: return low32(random_.next());
  }
}

Message MessageFuzzer::next() {
  Receiver* to = nullptr;
  while (to == nullptr || to->kinds.empty()) to = &receivers_[random_.below(receivers_.size())];

  // Firmware refuses most messages at the door, so half the tries go to those that it has let in.
  Message message{to->processor};
  if (!to->accepted.empty() && random_.below(2) == 0) {
    message = std::next(to->accepted.begin(), static_cast<std::ptrdiff_t>(random_.below(to->accepted.size())))->second;
  } else {
    message.kind = to->kinds[random_.below(to->kinds.size())];
    const std::uint32_t size = message.kind.payload_size != 0 ? message.kind.payload_size : usual_payload_size;
    message.payload.resize(std::min(size, to->mailbox->max_payload_size()));
  }

  const std::uint64_t words = message.payload.size() / 4;
  for (std::uint64_t changes = random_.below(4); changes > 0 && words > 0; --changes) {
    // Counts, flags and addresses come first in most structures.
    const std::uint64_t reach = random_.below(2) == 0 ? words : std::min<std::uint64_t>(words, 8);
    store(message.payload, 4 * random_.below(reach), make_word());
  }
  return message;
}

workbench::Reply MessageFuzzer::send(const Message& message) {
  Receiver& to = receiver(message.processor);
  workbench::Reply reply = to.mailbox->send(message.kind.id, message.payload);
  if (!reply.accepted) return reply;
  // GSP answers in the request's own structure, and so shows what a real one looks like.
  const bool is_filled_in = message.processor == Processor::gsp && reply.payload.size() == message.payload.size();
  to.accepted.insert_or_assign(
      message.kind.id, Message{message.processor, message.kind, is_filled_in ? reply.payload : message.payload});
  return reply;
}

void MessageFuzzer::check_health() {
  // The PSP has no harmless command to ask with. If it has stopped, its next message goes unanswered.
  workbench::Mailbox& mailbox = *receivers_.front().mailbox;
  const MessageKind probe = workbench::find_message(
      mailbox.known(), receivers_.front().processor == Processor::smu ? "GetSmuVersion" : "GET_GSP_STATIC_INFO");
  if (const workbench::Reply reply = mailbox.send(probe.id, Bytes(probe.payload_size)); !reply.accepted) {
    fail(ErrorKind::device_fault, "{} is refused with {}", probe.name, reply.status_name);
  }

  for (const Queue queue : {Queue::compute, Queue::copy}) {
    device_.submit(queue, CommandList().write(proof_, ++checks_));
    device_.synchronize(health_timeout);
    std::uint32_t found = 0;
    proof_.read(writable_object_bytes(found));
    if (found != checks_) fail(ErrorKind::device_fault, "a queue was to store {:#x}, and stored {:#x}", checks_, found);
  }
}

} // namespace baregpu::fuzz
