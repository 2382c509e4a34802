#include "mock/serve/session.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "mock/serve/report_codec.hpp"

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace baregpu::mock {
namespace {

using bus::remote::Command;
using bus::remote::Reply;
using bus::remote::Request;

constexpr std::uint64_t longest_probe = 64_KiB;
constexpr std::uint64_t most_output_waiting = 1_MiB;
constexpr std::uint64_t most_dma_memory = 16_GiB;
constexpr std::size_t most_buffers = 30'000;
/// So that one request cannot keep the server from its signals. Clients ask again for the rest.
constexpr Duration longest_wait = 100ms;
constexpr std::size_t most_known_buffers = 1 << 22;

bool is_buffer_note(Command command) {
  return command >= Command::buffer_allocated && command <= Command::kernel_loading;
}
bool is_write(Command command) { return command == Command::bar_write || command == Command::memory_write; }
bool is_posted(Command command) { return is_write(command) || is_buffer_note(command); }
bool is_on_bar(Command command) { return command == Command::bar_read || command == Command::bar_write; }

std::uint64_t payload_size(const Request& request) {
  if (!is_write(request.command) && request.command != Command::probe && request.command != Command::kernel_loading)
    return 0;
  const std::uint64_t size = request.second;
  const std::uint64_t limit = request.command == Command::probe ? longest_probe : bus::remote::longest_transfer;
  if (size > limit) fail(ErrorKind::bad_input, "a payload of {} bytes is past the limit of {}", size, limit);
  return size;
}

Duration bounded_time(std::uint64_t nanoseconds, Duration limit = longest_wait) {
  return Duration(std::min<std::uint64_t>(nanoseconds, limit.count()));
}

bus::DmaLayout layout_of(const Request& request) {
  return request.second != 0 ? bus::DmaLayout::contiguous : bus::DmaLayout::scattered;
}

void check_config_access(const Request& request) {
  const std::uint64_t offset = request.first;
  const std::uint64_t size = request.second;
  if ((size != 1 && size != 2 && size != 4) || offset % size != 0 || offset >= ConfigSpace::size) {
    fail(ErrorKind::bad_input, "{} bytes at {:#x} are not one aligned access in config space", size, offset);
  }
}

Bytes page_addresses(std::span<const bus::DmaSegment> segments) {
  Bytes addresses;
  for (const bus::DmaSegment& segment : segments) {
    for (std::uint64_t offset = 0; offset < segment.size; offset += bus::dma_page_size) {
      append(addresses, object_bytes(segment.address.value + offset));
    }
  }
  return addresses;
}

/// Keeps a mapping alive for as long as the card can reach it.
class SharedBuffer final : public bus::DmaBuffer {
public:
  SharedBuffer(CardFunction& function, SharedMapping memory, bus::DmaLayout layout)
      : memory_(std::move(memory)), mapped_(function.map_dma(memory_.bytes(), layout)) {}

  bus::Window window() override { return mapped_->window(); }
  std::span<const bus::DmaSegment> segments() const override { return mapped_->segments(); }

private:
  SharedMapping memory_;
  std::unique_ptr<bus::DmaBuffer> mapped_;
};

} // namespace

Session::Session(ServedCard& served, std::string client, bool shares_memory)
    : served_(served), client_(std::move(client)), shares_memory_(shares_memory) {}

Session::~Session() {
  if (!card_function_) return;
  ConfigSpace& config = served_.card.config();
  const bool was_bus_master = config.is_bus_master();
  card_function_->kill();
  if (auto* checked = dynamic_cast<ChecksBuffers*>(&served_.card)) checked->buffer_checker().clear();
  // tinygrad's own server goes through sysfs, where nothing turns this off, and its warm boot counts on that.
  if (was_bus_master && !client_keeps_time_) config.set_command(PCI_COMMAND_MASTER, true);
  served_.owner.clear();
  log(LogLevel::info, "{} has left the card", client_);
}

bool Session::wants_input() const { return !ended_ && output().size() < most_output_waiting; }

void Session::receive(ByteView bytes) {
  append(input_, bytes);
  run_requests();
}

void Session::consume_output(std::size_t count) {
  output_sent_ += count;
  if (!output().empty()) return;
  output_.clear();
  output_sent_ = 0;
  run_requests();
}

void Session::run_requests() {
  ByteView rest = input_;
  while (wants_input() && rest.size() >= sizeof(Request)) {
    const auto request = load<Request>(rest);
    bool is_in_step = false;
    try {
      const std::uint64_t size = payload_size(request);
      if (rest.size() - sizeof(Request) < size) break;
      const ByteView payload = rest.subspan(sizeof(Request), size);
      rest = rest.subspan(sizeof(Request) + size);
      // A posted write has no reply, so its error would be taken for the answer to the next request.
      is_in_step = !is_posted(request.command);
      execute(request, payload);
    } catch (const Error& error) {
      const ByteView message = text_bytes(error.what());
      append(output_, object_bytes(Reply{1, message.size(), static_cast<std::uint64_t>(error.kind()) + 1}));
      append(output_, message);
      ended_ = !is_in_step;
      log(ended_ ? LogLevel::warning : LogLevel::info, "{}: {}", client_, error.what());
    }
    last_active_ = host_clock().now();
  }
  input_.erase(input_.begin(), input_.end() - std::ssize(rest));
}

void Session::reply(std::uint64_t first, std::uint64_t second, ByteView payload) {
  append(output_, object_bytes(Reply{0, first, second}));
  append(output_, payload);
}

void Session::reply_with_time(std::uint64_t first) { reply(first, served_.card.now().count()); }

bus::PciFunction& Session::function() {
  if (!card_function_) {
    if (!served_.owner.empty()) fail(ErrorKind::unreachable, "the card is held by {}", served_.owner);
    served_.owner = client_;
    report_at_start_ = served_.card.report();
    card_function_ = std::make_shared<CardFunction>(served_.card, "mock:" + served_.chip);
    if (served_.trace) tracer_.emplace(card_function_, served_.trace);
    log(LogLevel::info, "{} has taken the card", client_);
  }
  if (tracer_) return *tracer_;
  return *card_function_;
}

BufferChecker& Session::buffer_checker() {
  function();
  auto* checked = dynamic_cast<ChecksBuffers*>(&served_.card);
  if (checked == nullptr) fail(ErrorKind::unsupported, "this card does not check buffers");
  return checked->buffer_checker();
}

void Session::note_buffer(const Request& request, ByteView payload) {
  BufferChecker& checker = buffer_checker();
  const std::uint64_t address = request.first;
  const std::uint64_t size = request.second;
  const std::uint64_t capacity = request.command == Command::buffer_allocated ? request.third : size;
  if (size > capacity || !fits_within(address, capacity, UINT64_MAX)) {
    fail(ErrorKind::bad_input, "{} of {} bytes at {:#x} cannot be a buffer", size, capacity, address);
  }
  switch (request.command) {
  case Command::buffer_allocated:
    if (checker.buffer_count() >= most_known_buffers) {
      fail(ErrorKind::out_of_memory, "a client may tell of {} buffers", most_known_buffers);
    }
    return checker.add(address, size, capacity);
  case Command::buffer_written: return checker.note_written(address, size);
  case Command::buffer_freed: return checker.note_freed(address);
  case Command::buffer_unmapped: return checker.remove(address);
  default: {
    const ByteView name = slice(payload, 0, request.first);
    return checker.note_loading(as_text(name), payload.subspan(name.size()));
  }
  }
}

bus::Window Session::window_of(const Request& request) {
  const std::uint32_t target = request.target;
  if (is_on_bar(request.command)) {
    if (!bars_.contains(target)) bars_.emplace(target, function().map_bar(target));
    return bars_.at(target);
  }
  const auto buffer = buffers_.find(target);
  if (buffer == buffers_.end()) fail(ErrorKind::bad_input, "there is no buffer with the handle {}", target);
  return buffer->second->window();
}

void Session::pass_time(const Request& request) {
  function();
  Clock& clock = served_.card.host().clock();
  if (client_keeps_time_) return;
  clock.sleep(std::min<Duration>(host_clock().now() - last_active_, 10s));

  // A client that reads the same place again is polling, so skip to whatever happens next.
  const std::pair place{request.target + 0U, request.first + 0U};
  const bool is_read = request.command == Command::bar_read || request.command == Command::memory_read ||
                       request.command == Command::config_read;
  if (is_read && std::ranges::count(recent_reads_, place) != 0) {
    const Duration before = clock.now();
    clock.idle(polled_for_, 10ms);
    polled_for_ += clock.now() - before;
    return;
  }
  constexpr std::size_t longest_polling_loop = 16;
  if (!is_read || recent_reads_.size() == longest_polling_loop) recent_reads_.clear();
  if (is_read) recent_reads_.push_back(place);
  polled_for_ = {};
}

void Session::execute(const Request& request, ByteView payload) {
  if (request.command == Command::ping) return reply(bus::remote::extension_magic, bus::remote::extension_version);
  if (request.command == Command::probe) return probe(request, payload);
  if (request.device != 0) fail(ErrorKind::unreachable, "this server has only device 0");
  if (is_buffer_note(request.command)) return note_buffer(request, payload);
  if (request.command > Command::ping) return execute_extension(request);
  pass_time(request);

  switch (request.command) {
  case Command::map_bar: {
    const bus::BarInfo info = function().bar(request.target);
    return reply(info.address.value, info.size);
  }
  case Command::config_read:
    check_config_access(request);
    return reply_with_time(function().read_config(low32(request.first), low32(request.second)));
  case Command::config_write:
    check_config_access(request);
    function().write_config(low32(request.first), low32(request.second), low32(request.third));
    return reply_with_time();
  case Command::reset:
    // The order in which Linux tries them.
    if (function().reset(bus::ResetMethod::function_level) || function().reset(bus::ResetMethod::secondary_bus)) {
      return reply_with_time();
    }
    fail(ErrorKind::unsupported, "the card offers no reset");
  case Command::bar_read:
  case Command::memory_read: return read(request);
  case Command::bar_write:
  case Command::memory_write: return window_of(request).write(request.first, payload);
  case Command::allocate: return allocate(request);
  case Command::resize_bar:
    if (!function().resize_bar(request.target)) fail(ErrorKind::unsupported, "the BAR cannot be resized");
    bars_.erase(request.target + 0U);
    return reply();
  default: fail(ErrorKind::bad_input, "unknown command {}", static_cast<unsigned>(request.command));
  }
}

void Session::execute_extension(const Request& request) {
  switch (request.command) {
  case Command::claim: return claim();
  case Command::free:
    allocated_ -= window_of(request).size();
    buffers_.erase(request.target + 0U);
    break;
  case Command::sleep: function().clock().sleep(bounded_time(request.first)); break;
  case Command::idle: function().clock().idle(bounded_time(request.first, 1h), bounded_time(request.second)); break;
  case Command::enable_interrupts: function().enable_interrupts(); break;
  case Command::wait_for_interrupt: return reply_with_time(function().wait_for_interrupt(bounded_time(request.first)));
  case Command::reset_by_method:
    return reply_with_time(
        function().reset(request.first != 0 ? bus::ResetMethod::secondary_bus : bus::ResetMethod::function_level));
  case Command::allocate_shared: return allocate_shared(request);
  case Command::explain_fault: {
    const std::string text = buffer_checker().take_fault();
    return reply(text.size(), 0, text_bytes(text));
  }
  case Command::report: {
    function();
    const Bytes report = encode_report(served_.card.report(), report_at_start_);
    return reply(report.size(), 0, report);
  }
  default: fail(ErrorKind::bad_input, "unknown command {}", static_cast<unsigned>(request.command));
  }
  reply_with_time();
}

void Session::probe(const Request& request, ByteView payload) {
  const CardDescription& card = served_.card.description();
  bool is_listed = false;
  for (std::size_t offset = 0; offset < payload.size(); offset += 8) {
    is_listed |= (card.device & load<std::uint32_t>(payload, offset)) == load<std::uint32_t>(payload, offset + 4);
  }
  const bool is_in_class = request.first == 0 || request.first == card.class_code >> 16;
  if (!is_listed || !is_in_class || request.third != card.vendor) return reply();
  const std::string line = served_.chip + ":0";
  reply(line.size(), 1, text_bytes(line));
}

void Session::claim() {
  const bool has_interrupts = function().limits().interrupts;
  client_keeps_time_ = true;
  std::string text = fmt::format("chip={}\n", served_.chip);
  if (dynamic_cast<ChecksBuffers*>(&served_.card) != nullptr) text += "buffers=1\n";
  if (has_interrupts) text += "interrupts=1\n";
  if (served_.firmware_directory.empty()) {
    text += "stand-in=1\n";
  } else if (shares_memory_) {
    text += fmt::format("firmware={}\n", served_.firmware_directory);
  }
  reply(text.size(), served_.card.now().count(), text_bytes(text));
}

void Session::check_room(std::uint64_t size) const {
  if (size == 0 || size > bus::remote::largest_buffer || allocated_ + size > most_dma_memory ||
      buffers_.size() >= most_buffers) {
    fail(ErrorKind::out_of_memory, "cannot map {} bytes: a client may have {} buffers of up to {}, and {} in all", size,
         most_buffers, format_size(bus::remote::largest_buffer), format_size(most_dma_memory));
  }
}

std::uint32_t Session::keep(std::unique_ptr<bus::DmaBuffer> buffer) {
  while (buffers_.contains(next_handle_)) ++next_handle_;
  allocated_ += buffer->window().size();
  buffers_.emplace(next_handle_, std::move(buffer));
  return next_handle_++;
}

void Session::allocate(const Request& request) {
  check_room(request.first);
  auto buffer = function().allocate_dma(request.first, layout_of(request));
  const Bytes addresses = page_addresses(buffer->segments());
  reply(addresses.size(), keep(std::move(buffer)), addresses);
}

void Session::allocate_shared(const Request& request) {
  if (!shares_memory_) fail(ErrorKind::unsupported, "this connection cannot share memory");
  check_room(request.first);
  function();
  // A memfd goes with its last user however that ends, and is not bound by the size of /dev/shm.
  const std::uint64_t size = align_up(request.first, bus::dma_page_size);
  offered_file_ = FileDescriptor(::memfd_create("baregpu-dma", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const int file = offered_file_.get();
  SharedMapping memory;
  if (::ftruncate(file, static_cast<off_t>(size)) == 0 && ::fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0) {
    memory = SharedMapping(file, 0, size);
  }
  if (!memory) fail(ErrorKind::out_of_memory, "cannot share {} bytes: {}", size, describe_errno(errno));
  auto buffer = std::make_unique<SharedBuffer>(*card_function_, std::move(memory), layout_of(request));
  const Bytes addresses = page_addresses(buffer->segments());
  reply(addresses.size(), join32(file, keep(std::move(buffer))), addresses);
}

void Session::read(const Request& request) {
  const std::uint64_t size = request.second;
  if (size > bus::remote::longest_transfer) {
    fail(ErrorKind::bad_input, "a read of {} bytes is past the limit of {}", size, bus::remote::longest_transfer);
  }
  const bus::Window window = window_of(request).part(request.first, size);
  Bytes data(size);
  window.read(0, data);
  reply(size, served_.card.now().count(), data);
}

} // namespace baregpu::mock
