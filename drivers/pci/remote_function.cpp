#include "drivers/pci/remote_function.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"
#include "drivers/bus/host_memory.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

namespace baregpu::pci {
namespace {

using bus::remote::Command;

constexpr std::uint64_t chunk_size = 4_MiB;
constexpr std::uint64_t most_posted = 64_KiB;
constexpr std::uint64_t longest_text = 64_KiB;
constexpr std::uint64_t longest_report = 16_MiB;
/// A ping costs a server nothing, so silence means that this is not one.
constexpr Duration greeting_timeout = 10s;

std::uint64_t nanoseconds(Duration duration) { return std::max(duration, Duration{}).count(); }

SharedMapping map_servers_file(int server, std::uint32_t descriptor, std::uint64_t size) {
  const std::string path = fmt::format("/proc/{}/fd/{}", server, descriptor);
  const FileDescriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file) fail(ErrorKind::device_lost, "cannot open the server's memory, {}: {}", path, describe_errno(errno));
  SharedMapping memory(file.get(), 0, size);
  if (!memory) fail(ErrorKind::out_of_memory, "cannot map the server's memory: {}", describe_errno(errno));
  return memory;
}

} // namespace

class RemoteFunction::Handler final : public bus::WindowHandler {
public:
  Handler(RemoteFunction& function, bool is_bar, std::uint32_t target)
      : function_(function), is_bar_(is_bar), target_(target) {}

  void read(std::uint64_t offset, MutableBytes out) override {
    for (std::uint64_t done = 0; done < out.size(); done += chunk_size) {
      const MutableBytes chunk = out.subspan(done, std::min(chunk_size, out.size() - done));
      function_.timed_call(
          {is_bar_ ? Command::bar_read : Command::memory_read, 0, target_, offset + done, chunk.size()});
      function_.on_channel([&] { function_.channel_->receive(chunk, Channel::patience); });
    }
  }

  void write(std::uint64_t offset, ByteView data) override {
    for (std::uint64_t done = 0; done < data.size(); done += chunk_size) {
      const ByteView chunk = data.subspan(done, std::min(chunk_size, data.size() - done));
      function_.post({is_bar_ ? Command::bar_write : Command::memory_write, 0, target_, offset + done, chunk.size()},
                     chunk);
    }
  }

private:
  RemoteFunction& function_;
  bool is_bar_;
  std::uint32_t target_;
};

class RemoteFunction::Buffer final : public bus::DmaBuffer, public bus::HostMemory {
public:
  Buffer(RemoteFunction& function, Allocation allocation)
      : function_(function), allocation_(std::move(allocation)), handler_(function, false, allocation_.handle) {}
  ~Buffer() override { function_.release(std::move(allocation_)); }

  void share(SharedMapping memory) { shared_ = std::move(memory); }

  bus::Window window() override {
    if (shared_) return bus::Window::over_memory(shared_.bytes().data(), allocation_.size);
    return bus::Window::through(handler_, allocation_.size);
  }
  std::span<const bus::DmaSegment> segments() const override { return allocation_.segments; }
  MutableBytes host_bytes() override { return shared_.bytes(); }

private:
  RemoteFunction& function_;
  Allocation allocation_;
  Handler handler_;
  SharedMapping shared_;
};

RemoteFunction::RemoteFunction(std::string name, std::unique_ptr<Channel> channel)
    : name_(std::move(name)), channel_(std::move(channel)) {
  post({Command::ping});
  const Reply greeting = receive_reply(greeting_timeout);
  is_extended_ = greeting.first == bus::remote::extension_magic && greeting.second == bus::remote::extension_version;
  if (is_extended_) {
    claim();
  } else {
    probe();
  }
}

RemoteFunction::~RemoteFunction() {
  try {
    if (!loss_) flush();
  } catch (const Error& error) {
    log(LogLevel::info, "{}", error.what());
  }
}

void RemoteFunction::claim() {
  const Bytes text = receive_payload(timed_call({Command::claim}), longest_text);
  for (const std::string_view line : split(as_text(text), '\n')) {
    const std::size_t equals = line.find('=');
    if (equals != std::string_view::npos) properties_.emplace(line.substr(0, equals), line.substr(equals + 1));
  }
}

void RemoteFunction::probe() {
  constexpr std::array<std::uint32_t, 2> any_device{0, 0};
  constexpr std::uint64_t display_class = 0x03;
  constexpr std::uint64_t accelerator_class = 0x12;
  for (const std::uint64_t vendor : {0x1002, 0x10de}) {
    for (const std::uint64_t base_class : {display_class, accelerator_class}) {
      post({Command::probe, 0, 0, base_class, sizeof any_device, vendor}, object_bytes(any_device));
      const Bytes text = receive_payload(receive_reply().first, longest_text);
      const std::string_view line = split(as_text(text), '\n').front();
      if (const auto index = parse_unsigned(line.substr(line.rfind(':') + 1))) {
        device_ = low32(*index);
        return;
      }
    }
  }
  fail(ErrorKind::unreachable, "{} offers no AMD or NVIDIA GPU", name_);
}

std::optional<std::string> RemoteFunction::property(std::string_view key) const {
  const auto found = properties_.find(key);
  if (found == properties_.end()) return std::nullopt;
  return found->second;
}

std::optional<Bytes> RemoteFunction::fetch_report() {
  if (!is_extended_ || loss_) return std::nullopt;
  return receive_payload(call({Command::report}).first, longest_report);
}

std::string RemoteFunction::explain_fault() {
  return std::string(as_text(receive_payload(call({Command::explain_fault}).first, longest_report)));
}

void RemoteFunction::on_channel(FunctionRef<void()> action) {
  if (!loss_) {
    try {
      return action();
    } catch (const Error& error) {
      loss_ = error.what();
    }
  }
  fail(ErrorKind::device_lost, "{} is lost: {}", name_, *loss_);
}

void RemoteFunction::post(Request request, ByteView payload) {
  request.device = device_;
  on_channel([&] {
    append(posted_, object_bytes(request));
    append(posted_, payload);
  });
  if (posted_.size() > most_posted) flush();
}

void RemoteFunction::flush() {
  bus::memory_barrier();
  if (!posted_.empty()) on_channel([&] { channel_->send(posted_); });
  posted_.clear();
}

RemoteFunction::Reply RemoteFunction::receive_reply(Duration timeout) {
  flush();
  Reply reply;
  on_channel([&] {
    channel_->receive(writable_object_bytes(reply), timeout);
    if (reply.failed > 1) fail(ErrorKind::device_lost, "the server does not speak the remote PCI protocol");
  });
  if (reply.failed == 0) return reply;
  const Bytes message = receive_payload(reply.first, longest_text);
  // Only these kinds mean the same to the caller. Any other says that the server could not serve.
  ErrorKind kind = ErrorKind::device_fault;
  for (const ErrorKind each :
       {ErrorKind::out_of_memory, ErrorKind::timeout, ErrorKind::device_lost, ErrorKind::unreachable}) {
    if (reply.second == static_cast<std::uint64_t>(each) + 1) kind = each;
  }
  fail(kind, "{}: {}", name_, as_text(message));
}

Bytes RemoteFunction::receive_payload(std::uint64_t size, std::uint64_t limit) {
  Bytes payload;
  on_channel([&] {
    if (size > limit) fail(ErrorKind::device_lost, "the server sent {} bytes where at most {} fit", size, limit);
    payload.resize(size);
    channel_->receive(payload, Channel::patience);
  });
  return payload;
}

RemoteFunction::Reply RemoteFunction::call(const Request& request) {
  post(request);
  return receive_reply();
}

std::uint64_t RemoteFunction::timed_call(const Request& request) {
  const Reply reply = call(request);
  server_time_ = std::max(server_time_, Duration(std::min<std::uint64_t>(std::uint64_t{reply.second}, INT64_MAX / 4)));
  return reply.first;
}

bool RemoteFunction::try_call(const Request& request) {
  try {
    call(request);
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device_fault) throw;
    log(LogLevel::info, "{}", error.what());
    return false;
  }
}

Duration RemoteFunction::now() { return is_extended_ ? server_time_ : host_clock().now(); }

void RemoteFunction::sleep(Duration duration) {
  if (!is_extended_) {
    // The delay must start after the writes have arrived.
    call({Command::ping});
    return host_clock().sleep(duration);
  }
  for (const Duration start = now(); now() - start < duration;)
    pass_time(Command::sleep, duration - (now() - start), {});
}

void RemoteFunction::idle(Duration waited, Duration remaining) {
  if (is_extended_) {
    pass_time(Command::idle, waited, remaining);
  } else {
    flush();
    host_clock().idle(waited, remaining);
  }
}

std::uint64_t RemoteFunction::pass_time(Command command, Duration first, Duration second) {
  const Duration before = server_time_;
  const std::uint64_t result = timed_call({command, 0, 0, nanoseconds(first), nanoseconds(second)});
  // Deadlines must come even if the server's time stands still.
  if (server_time_ == before && result == 0 && std::max(first, second) > Duration{}) server_time_ += 1ms;
  return result;
}

bus::BusLimits RemoteFunction::limits() const {
  return {.slow_round_trips = !channel_->local_server(), .interrupts = property("interrupts").has_value()};
}

std::uint32_t RemoteFunction::read_config(std::uint32_t offset, unsigned size) {
  return low32(timed_call({Command::config_read, 0, 0, offset, size}));
}

void RemoteFunction::write_config(std::uint32_t offset, unsigned size, std::uint32_t value) {
  timed_call({Command::config_write, 0, 0, offset, size, value});
}

bus::BarInfo RemoteFunction::bar(unsigned index) {
  const Reply reply = call({Command::map_bar, 0, index});
  return {{reply.first}, reply.second};
}

bus::Window RemoteFunction::map_bar(unsigned index) {
  const std::uint64_t size = bar(index).size;
  if (size == 0) fail(ErrorKind::unreachable, "{} has no BAR {}", name_, index);
  if (!bars_.contains(index)) bars_[index] = std::make_unique<Handler>(*this, true, index);
  return bus::Window::through(*bars_[index], size);
}

bool RemoteFunction::resize_bar(unsigned index) { return try_call({Command::resize_bar, 0, index}); }

std::vector<bus::DmaSegment> RemoteFunction::receive_segments(std::uint64_t table_size, std::uint64_t size) {
  const Bytes table = receive_payload(table_size, size / bus::dma_page_size * 8);
  if (table.size() != size / bus::dma_page_size * 8) {
    fail(ErrorKind::device_fault, "{} gave {} addresses for {} bytes", name_, table.size() / 8, size);
  }
  std::vector<bus::DmaSegment> segments;
  for (std::size_t offset = 0; offset < table.size(); offset += 8) {
    const bus::BusAddress page{load<std::uint64_t>(table, offset)};
    if (page.value % bus::dma_page_size != 0) fail(ErrorKind::device_fault, "{} gave an unaligned page", name_);
    if (segments.empty() || segments.back().address + segments.back().size != page) segments.push_back({page, 0});
    segments.back().size += bus::dma_page_size;
  }
  return segments;
}

std::unique_ptr<bus::DmaBuffer> RemoteFunction::allocate_dma(std::uint64_t size, bus::DmaLayout layout) {
  if (size > bus::remote::largest_buffer) {
    fail(ErrorKind::out_of_memory, "{} gives at most {} at once", name_, format_size(bus::remote::largest_buffer));
  }
  size = align_up(std::max<std::uint64_t>(size, 1), bus::dma_page_size);
  const bool is_contiguous = layout == bus::DmaLayout::contiguous;
  const auto suits = [&](const Allocation& each) {
    return each.size == size && (!is_contiguous || each.segments.size() == 1);
  };
  if (const auto spare = std::ranges::find_if(spare_, suits); spare != spare_.end()) {
    auto buffer = std::make_unique<Buffer>(*this, std::move(*spare));
    spare_.erase(spare);
    buffer->window().zero(0, size);
    return buffer;
  }

  const auto server = channel_->local_server();
  const Reply reply = call({server ? Command::allocate_shared : Command::allocate, 0, 0, size, is_contiguous});
  auto buffer =
      std::make_unique<Buffer>(*this, Allocation{low32(reply.second), size, receive_segments(reply.first, size)});
  if (is_contiguous && buffer->segments().size() != 1) {
    fail(ErrorKind::out_of_memory, "{} has no {} of contiguous memory", name_, format_size(size));
  }
  if (server) buffer->share(map_servers_file(*server, high32(reply.second), size));
  return buffer;
}

void RemoteFunction::release(Allocation allocation) noexcept {
  if (!is_extended_) return spare_.push_back(std::move(allocation));
  try {
    timed_call({Command::free, 0, allocation.handle});
  } catch (const Error& error) {
    log(LogLevel::debug, "{}", error.what());
  }
}

void RemoteFunction::enable_interrupts() {
  if (limits().interrupts) timed_call({Command::enable_interrupts});
}

bool RemoteFunction::wait_for_interrupt(Duration timeout) {
  if (!is_extended_) {
    sleep(timeout);
    return false;
  }
  const Duration start = now();
  do {
    if (pass_time(Command::wait_for_interrupt, timeout - (now() - start), {}) != 0) return true;
  } while (now() - start < timeout);
  return false;
}

bool RemoteFunction::reset(bus::ResetMethod method) {
  const bool on_bus = method == bus::ResetMethod::secondary_bus;
  if (is_extended_) return timed_call({Command::reset_by_method, 0, 0, on_bus}) != 0;
  // tinygrad's server leaves the method to Linux, which starts with a function-level reset.
  return !on_bus && try_call({Command::reset});
}

} // namespace baregpu::pci
