#include "drivers/usb/pipe.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"

#include <algorithm>

namespace baregpu::usb {
namespace {

using bus::UsbStatus;

constexpr std::size_t most_posted = 32;
constexpr int most_attempts = 4;

std::string describe_failure(const bus::UsbTransfer& transfer) {
  switch (transfer.status) {
  case UsbStatus::done: return fmt::format("was short: {} of {} bytes", transfer.transferred, transfer.data.size());
  case UsbStatus::stalled: return "stalled";
  case UsbStatus::timed_out: return "timed out";
  default: return "had an I/O error";
  }
}

} // namespace

Request Request::out(std::uint8_t number, std::uint16_t value, std::uint16_t index, ByteView data) {
  Request request{asm2464::vendor_out, number, value, index, data.size()};
  BAREGPU_ASSERT(data.size() <= request.data.size());
  std::ranges::copy(data, request.data.begin());
  return request;
}

Request Request::in(std::uint8_t number, std::uint16_t value, std::size_t size) {
  return {asm2464::vendor_in, number, value, 0, size};
}

Pipe::Flight::Flight(Pipe& pipe, const Request& request)
    : pipe_(pipe), request_(request), transfer_{0,
                                                request.type,
                                                request.number,
                                                request.value,
                                                request.index,
                                                slice(MutableBytes(request_.data), 0, request.size),
                                                request.timeout} {
  start();
}

Pipe::Flight::Flight(Pipe& pipe, std::uint8_t endpoint, MutableBytes data, Duration timeout)
    : pipe_(pipe), transfer_{.endpoint = endpoint, .data = data, .timeout = timeout} {
  start();
}

void Pipe::Flight::start() {
  if (pipe_.loss_) throw Error(*pipe_.loss_);
  pipe_.device_->submit(transfer_);
}

bool Pipe::Flight::land() {
  pipe_.drain();
  return pipe_.wait(*this);
}

Pipe::Pipe(std::unique_ptr<bus::UsbDevice> device, std::string name)
    : device_(std::move(device)), name_(std::move(name)) {}

Pipe::~Pipe() {
  if (repeats_ > 0)
    log(LogLevel::warning, "{}: {} USB transfers failed and were repeated; check the cable", name_, repeats_);
}

bool Pipe::wait(Flight& flight) {
  device_->wait(flight.transfer_);
  if (flight.transfer_.is_whole()) return true;
  if (flight.transfer_.status == UsbStatus::gone) lose("the USB bridge was unplugged");
  last_failure_ = describe_failure(flight.transfer_);
  return false;
}

void Pipe::post(const Request& request) {
  if (posted_.size() == most_posted) drain();
  posted_.emplace_back(*this, request);
}

void Pipe::drain() {
  for (; !posted_.empty(); posted_.pop_front()) {
    if (!wait(posted_.front())) {
      lose(fmt::format("the USB transfer for a register write {}, and is not safe to repeat", last_failure_));
    }
  }
}

void Pipe::perform(std::string_view what, bool safe_to_repeat, FunctionRef<bool()> attempt) {
  for (int attempts = 1; !attempt(); ++attempts) {
    if (!safe_to_repeat)
      lose(fmt::format("the USB transfer for {} {}, and is not safe to repeat", what, last_failure_));
    if (attempts == most_attempts) {
      lose(fmt::format("the USB transfer for {} {}, {} times over; replug the bridge", what, last_failure_, attempts));
    }
    ++repeats_;
    clock().sleep(1ms);
  }
}

Request Pipe::exchange(std::string_view what, const Request& request) {
  Request reply;
  perform(what, true, [&] {
    Flight flight(*this, request);
    const bool landed = flight.land();
    reply = flight.request_;
    return landed;
  });
  return reply;
}

bool Pipe::armed_bulk(const Request& arm, std::uint8_t endpoint, MutableBytes data, Duration timeout,
                      FunctionRef<void()> meanwhile) {
  {
    // The order that is known to work waits for the arming. An upload gains 9% by letting the endpoint hold it off.
    const bool starts_early = arm.number == asm2464::request_sram && endpoint == asm2464::bulk_out;
    Flight arming(*this, arm);
    std::optional<Flight> bulk;
    if (starts_early) bulk.emplace(*this, endpoint, data, timeout);
    if (arming.land()) {
      if (!bulk) bulk.emplace(*this, endpoint, data, timeout);
      meanwhile();
      if (bulk->land()) return true;
    }
  }
  // This also makes the firmware forget the rest of the transfer.
  if (!device_->clear_halt(endpoint))
    lose(fmt::format("a bulk transfer {}, and its endpoint cannot be reset", last_failure_));
  return false;
}

void Pipe::lose(std::string_view cause) {
  if (!loss_) loss_.emplace(ErrorKind::device_lost, fmt::format("{}: {}", name_, cause));
  posted_.clear();
  throw Error(*loss_);
}

} // namespace baregpu::usb
