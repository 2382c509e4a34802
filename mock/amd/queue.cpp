#include "mock/amd/queue.hpp"

#include "base/bits.hpp"

namespace baregpu::mock::amd {
namespace {

/// A ring of packets that never pause, such as a loop of chained buffers, still lets time pass.
constexpr unsigned most_steps_at_once = 4096;

} // namespace

Queue::Queue(Asic& asic, Hub& hub, QueueHistory& history, std::string name)
    : asic_(asic), hub_(hub), history_(history), name_(std::move(name)), timer_(asic.card),
      is_slow_(asic.card.options().has_fault("slow-queues")) {}

void Queue::start(const Ring& ring, std::uint64_t read_pointer) {
  stop();
  ring_ = ring;
  read_pointer_ = write_pointer_ = reported_pointer_ = read_pointer;
  is_active_ = true;
}

void Queue::stop() {
  timer_.cancel();
  history_.note_signal();
  indirect_.clear();
  is_active_ = is_scheduled_ = is_waiting_ = false;
}

void Queue::halt_with(std::string_view rule, std::string_view message) {
  asic_.report.violation(rule, "{}: {}", name_, message);
  throw Halt();
}

void Queue::submit(std::uint64_t write_pointer) {
  if (write_pointer < write_pointer_) {
    asic_.report.violation("write-pointer-falls", "{}: the write pointer goes back from {:#x} to {:#x} dwords", name_,
                           write_pointer_, write_pointer);
    is_halted_ = true;
  } else if (write_pointer - read_pointer_ > ring_.words) {
    asic_.report.violation("ring-overrun", "{}: {:#x} dwords are waiting in a ring of {:#x}", name_,
                           write_pointer - read_pointer_, ring_.words);
    is_halted_ = true;
  } else {
    write_pointer_ = write_pointer;
    history_.note_wait();
    wake();
  }
}

void Queue::wake() {
  if (is_active_ && !is_halted_ && !is_scheduled_) schedule(5us, 60us);
}

void Queue::schedule(Duration shortest, Duration longest) {
  is_scheduled_ = true;
  timer_.after(is_slow_ ? shortest + 500us : shortest, is_slow_ ? longest + 2ms : longest, [this] { run(); });
}

void Queue::run() {
  is_scheduled_ = is_waiting_ = false;
  if (is_halted_) return;
  Step last = Step::next;
  try {
    for (unsigned count = 0; last == Step::next && is_active_; ++count) {
      if (count == most_steps_at_once) take_time(10ms);
      last = count == most_steps_at_once ? Step::pause : step();
    }
    if (is_active_ && std::exchange(reported_pointer_, read_pointer_) != read_pointer_) report_read_pointer();
  } catch (const Halt&) {
    is_halted_ = true;
    return;
  }
  if (!is_active_ || is_scheduled_) return;
  if (last == Step::pause) {
    const Duration time = std::exchange(work_time_, {});
    schedule(time + 200ns, time + 3us);
  } else if (last == Step::blocked) {
    is_scheduled_ = is_waiting_ = true;
    timer_.when_memory_may_change([this] { run(); });
  }
}

bool Queue::has_packet() {
  while (!indirect_.empty() && indirect_.back().words == 0) indirect_.pop_back();
  return !indirect_.empty() || read_pointer_ < write_pointer_;
}

Words Queue::peek(std::uint64_t count) {
  const std::uint64_t left = indirect_.empty() ? write_pointer_ - read_pointer_ : indirect_.back().words;
  if (count > left) halt("truncated-packet", "a packet of {} dwords has only {} submitted", count, left);
  packet_.resize(count);
  const MutableBytes bytes = std::as_writable_bytes(std::span(packet_));
  Port memory = port(Client::cpf);
  if (!indirect_.empty()) {
    memory.read(indirect_.back().address, bytes);
    return packet_;
  }
  const std::uint64_t position = read_pointer_ % ring_.words;
  const std::uint64_t before_wrap = std::min(count, ring_.words - position) * 4;
  memory.read(ring_.address + (position * 4), bytes.first(before_wrap));
  memory.read(ring_.address, bytes.subspan(before_wrap));
  return packet_;
}

void Queue::consume(std::uint64_t count) {
  if (!is_active_) return;
  const std::uint64_t left = indirect_.empty() ? write_pointer_ - read_pointer_ : indirect_.back().words;
  if (count > left) halt("truncated-packet", "a packet of {} dwords has only {} submitted", count, left);
  if (indirect_.empty()) {
    read_pointer_ += count;
  } else {
    indirect_.back().address += count * 4;
    indirect_.back().words -= count;
  }
}

void Queue::call(std::uint64_t address, std::uint64_t words, unsigned vmid, unsigned deepest) {
  if (indirect_.size() >= deepest) halt("bad-packet", "indirect buffers nest more than {} deep", deepest);
  if (words == 0) halt("bad-packet", "the indirect buffer at {:#x} is empty", address);
  indirect_.push_back({address, words, vmid});
}

Port Queue::port(std::uint32_t client_id, bool is_user) {
  return {hub_, {name_, client_id, vmid(), is_user ? Client::Blame::user : Client::Blame::driver}};
}

std::uint64_t Queue::poll_memory(std::uint64_t address, unsigned size, std::uint32_t client_id) {
  require_aligned(address, size, "a polled word");
  std::uint64_t value = 0;
  if (port(client_id).read_through_hdp(address, writable_object_bytes(value).first(size))) {
    asic_.report.warning("hdp-race", "{} polls {:#x}, which the CPU wrote with no HDP flush", name_, address);
  }
  return value;
}

bool Queue::compare(std::uint32_t function, std::uint64_t value, std::uint64_t reference) {
  switch (function) {
  case 0: return true;
  case 1: return value < reference;
  case 2: return value <= reference;
  case 3: return value == reference;
  case 4: return value != reference;
  case 5: return value >= reference;
  case 6: return value > reference;
  default: halt("bad-packet", "there is no comparison {}", function);
  }
}

void Queue::require_aligned(std::uint64_t address, std::uint64_t alignment, std::string_view what) {
  if (address % alignment != 0)
    halt("unaligned-address", "{} at {:#x} needs {}-byte alignment", what, address, alignment);
}

} // namespace baregpu::mock::amd
