#include "drivers/usb/controller.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>

namespace baregpu::usb {
namespace {

using namespace asm2464;

/// A stream that outlasts its timeout wedges the bridge. This much takes 0.15 s at the slower direction's 1.8 MB/s.
constexpr std::uint64_t longest_stream = 256_KiB;
constexpr int most_tlp_attempts = 10;

/// Allows for a tenth of the usual rate.
Duration stream_timeout(std::uint64_t size) { return 1s + (size * 6us); }

Request tlp(std::uint8_t type, TlpMode mode, std::uint64_t address, unsigned size, std::uint32_t value) {
  const unsigned byte_enables = low_mask(size) << (address % 4);
  std::array<std::byte, tlp_request_size> data{};
  store(data, 0, align_down(address, 4));
  store(data, 8, value << (8 * (address % 4)));
  return Request::out(request_tlp, type | (byte_enables << 8), static_cast<std::uint16_t>(mode), data);
}

Request config_tlp(std::uint8_t direction, unsigned bus, std::uint32_t offset, unsigned size, std::uint32_t value) {
  const std::uint8_t type = bus == 0 ? tlp_config_type_0 : tlp_config_type_1;
  return tlp(type | direction, TlpMode::single, (bus << config_bus_shift) | offset, size, value);
}

/// Splits a range into streams of whole dwords, and lone dwords or parts of one. A stream costs two transfers.
template <typename Byte, typename Dword, typename Stream>
void split_access(std::uint64_t address, std::span<Byte> bytes, std::uint64_t shortest_stream, const Dword& dword,
                  const Stream& stream) {
  while (!bytes.empty()) {
    const bool streams = address % 4 == 0 && bytes.size() >= shortest_stream;
    const std::uint64_t size =
        streams ? std::min(align_down(bytes.size(), 4), longest_stream) : std::min(4 - (address % 4), bytes.size());
    streams ? stream(address, bytes.first(size)) : dword(address, bytes.first(size));
    address += size;
    bytes = bytes.subspan(size);
  }
}

} // namespace

std::uint8_t Controller::read_byte(std::uint16_t address) {
  return load<std::uint8_t>(pipe_.exchange("a read of the controller", Request::in(request_read, address, 1)).data);
}

void Controller::write_byte(std::uint16_t address, std::uint8_t value) {
  pipe_.exchange("a write to the controller", Request::out(request_write, address, value));
}

bool Controller::is_link_up() { return read_byte(link_state_register) == link_up; }

bool Controller::bring_link_up() {
  // A link passes through other states when it changes speed, and powering on would reset a card that is running.
  if (try_poll(pipe_.clock(), 20ms, [&] { return is_link_up(); })) return true;
  Request power = Request::out(request_power, 1, 0);
  power.timeout = 10s;
  pipe_.exchange("powering the card on", power);
  return try_poll(pipe_.clock(), 1s, [&] {
    pipe_.clock().sleep(10ms);
    return is_link_up();
  });
}

Controller::Completion Controller::decode(ByteView reply) {
  return {load<std::uint32_t>(reply),
          static_cast<CompletionStatus>(load<std::uint8_t>(reply, completion_header) >> completion_status_shift),
          load<EngineStatus>(reply, completion_engine_status)};
}

Controller::Completion Controller::last_completion() {
  return decode(pipe_.exchange("a completion", Request::in(request_tlp, 0, completion_size)).data);
}

Controller::Completion Controller::ask_once(const Request& request, std::string_view what, bool safe_to_repeat) {
  std::optional<Completion> completion;
  pipe_.perform(what, safe_to_repeat, [&] {
    Pipe::Flight question(pipe_, request);
    Pipe::Flight answer(pipe_, Request::in(request_tlp, 0, completion_size));
    if (!question.land()) return false;
    if (answer.land()) completion = decode(answer.data());
    return true;
  });
  // The controller keeps the completion, so it can be fetched again without troubling the card.
  return completion ? *completion : last_completion();
}

Controller::Completion Controller::ask(const Request& request, std::string_view what, bool safe_to_repeat) {
  for (int attempt = 1;; ++attempt) {
    // The engine's error is a glitch on the link that kept the packet from the card.
    const Completion completion = ask_once(request, what, safe_to_repeat);
    if (completion.engine != EngineStatus::error || attempt == most_tlp_attempts) return completion;
    pipe_.clock().sleep(1ms);
  }
}

std::uint32_t Controller::read_config(unsigned bus, std::uint32_t offset, unsigned size) {
  constexpr std::uint32_t retry_identity = 0xffff0001;
  const Completion completion = ask(config_tlp(0, bus, offset, size, 0), "a config read", true);
  const bool is_retry = completion.status == CompletionStatus::retry && offset == 0 && size > 1;
  const std::uint32_t dword = completion.is_good() ? completion.data : is_retry ? retry_identity : UINT32_MAX;
  return low32(extract_bits(dword, 8 * (offset % 4), 8 * size));
}

void Controller::write_config(unsigned bus, std::uint32_t offset, unsigned size, std::uint32_t value) {
  const Completion completion = ask(config_tlp(tlp_has_data, bus, offset, size, value), "a config write", true);
  if (completion.engine != EngineStatus::done) {
    pipe_.lose(fmt::format("the PCIe link behind the bridge is down: a config write to bus {} was not answered", bus));
  }
}

void Controller::answer_with_ones(MutableBytes out) {
  if (!is_link_up()) pipe_.lose("the PCIe link between the bridge and the card is down");
  std::ranges::fill(out, std::byte{0xff});
}

void Controller::read_dword(std::uint64_t address, MutableBytes out, Space space) {
  const Completion completion =
      ask(tlp(tlp_memory, TlpMode::single, address, out.size(), 0), "a read of the card", space == Space::prefetchable);
  if (completion.engine != EngineStatus::done) {
    pipe_.lose(fmt::format("the PCIe link between the bridge and the card is down: no answer from {:#x}", address));
  }
  if (!completion.is_good()) return answer_with_ones(out);
  std::ranges::copy(object_bytes(completion.data).subspan(address % 4, out.size()), out.begin());
}

void Controller::read_stream(std::uint64_t address, MutableBytes out, Space space) {
  const Request arm = tlp(tlp_memory, TlpMode::stream_read, address, 4, low32(out.size() / 4));
  pipe_.perform("a read of the card", space == Space::prefetchable,
                [&] { return pipe_.armed_bulk(arm, bulk_in, out, stream_timeout(out.size())); });
  // The firmware streams stale data when the card does not answer. Only the last completion shows it.
  if (!last_completion().is_good()) {
    pipe_.lose(
        fmt::format("the PCIe link between the bridge and the card is down: a read at {:#x} broke off", address));
  }
}

void Controller::write_dword(std::uint64_t address, ByteView data, Space space) {
  std::uint32_t value = 0;
  std::memcpy(&value, data.data(), data.size());
  const Request request = tlp(tlp_memory | tlp_has_data, TlpMode::single, address, data.size(), value);
  // Memory is waited for, so that a write that failed can be repeated before a doorbell tells the card of it.
  if (space == Space::prefetchable) {
    pipe_.exchange("a write to the card", request);
  } else {
    pipe_.post(request);
  }
}

void Controller::write_stream(std::uint64_t address, ByteView data, Space space) {
  const Request arm = tlp(tlp_memory | tlp_has_data, TlpMode::stream_write, address, 4, low32(data.size() / 4));
  // A transfer to the device only reads its data.
  const MutableBytes bytes(const_cast<std::byte*>(data.data()), data.size());
  pipe_.perform("a write to the card", space == Space::prefetchable,
                [&] { return pipe_.armed_bulk(arm, bulk_out, bytes, stream_timeout(data.size())); });
}

void Controller::read_memory(std::uint64_t address, MutableBytes out, Space space) {
  split_access(
      address, out, 8, [&](std::uint64_t at, MutableBytes part) { read_dword(at, part, space); },
      [&](std::uint64_t at, MutableBytes part) { read_stream(at, part, space); });
}

void Controller::write_memory(std::uint64_t address, ByteView data, Space space) {
  // Two register writes are posted, which beats a stream's round trip.
  split_access(
      address, data, space == Space::prefetchable ? 8 : 12,
      [&](std::uint64_t at, ByteView part) { write_dword(at, part, space); },
      [&](std::uint64_t at, ByteView part) { write_stream(at, part, space); });
}

} // namespace baregpu::usb
