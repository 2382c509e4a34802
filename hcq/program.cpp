#include "hcq/program.hpp"

#include "base/fail.hpp"

#include <algorithm>

namespace baregpu::hcq {
namespace {

using Verb = Script::Verb;

/// Covers all the addresses that some copies touch. An address from a slot may be anywhere.
struct Extent {
  std::uint64_t begin = UINT64_MAX;
  std::uint64_t end = 0;

  static Extent of(Value address, std::uint64_t size) {
    return address.is_constant() ? Extent{address.constant, address.constant + size} : Extent{0, UINT64_MAX};
  }
  bool meets(const Extent& other) const { return begin < other.end && other.begin < end; }
  void add(const Extent& other) { *this = {std::min(begin, other.begin), std::max(end, other.end)}; }
};

class Encoder {
public:
  Encoder(Program& program, const Script& script, Queue kind, QueueBackend& queue, std::uint64_t fence)
      : program_(program), out_(program.encoding), script_(script), kind_(kind), queue_(queue), fence_{fence} {}

  void run() {
    for (const Script::Command& command : script_.commands) encode(command);
    if (store_pending_) drain();
    end_submission(queue_, out_);
  }

private:
  void encode(const Script::Command& command) {
    const auto& [first, second, third] = command.operands;
    switch (command.verb) {
    case Verb::dispatch: dispatch(command); return;
    case Verb::copy: copy(first, second, third.constant); return;
    case Verb::wait:
    case Verb::signal: use_signal(command); break;
    case Verb::barrier: break;
    case Verb::write:
      queue_.release(out_, first, second, false);
      store_pending_ = true;
      break;
    case Verb::poll:
      drain();
      queue_.poll(out_, first, second, Compare::equal);
      break;
    case Verb::timestamp:
      queue_.timestamp(out_, first);
      // Stalling the compute queue here would distort the very times that are being taken.
      store_pending_ |= kind_ == Queue::copy;
      break;
    }
    needs_barrier_ = true;
  }

  void use_signal(const Script::Command& command) {
    const std::uint32_t slot = program_.slot_of_use(program_.uses.size());
    const bool is_wait = command.verb == Verb::wait;
    program_.uses.push_back({command.object, command.operands[0], is_wait});
    if (is_wait) {
      queue_.poll(out_, {.slot = slot}, {.slot = slot + 1}, Compare::at_least);
    } else {
      // The submission's own interrupt comes right after its last command.
      queue_.release(out_, {.slot = slot}, {.slot = slot + 1}, &command != &script_.commands.back());
    }
  }

  void dispatch(const Script::Command& command) {
    if (kind_ != Queue::compute) fail(ErrorKind::usage, "only the compute queue can dispatch a kernel");
    order();
    const auto arguments = std::span(script_.arguments).subspan(command.first_argument, command.argument_count);
    queue_.dispatch(
        out_, {*script_.kernels[command.object], command.operands, command.block, command.shared_bytes, arguments});
  }

  void copy(Value destination, Value source, std::uint64_t size) {
    if (kind_ != Queue::copy) fail(ErrorKind::usage, "only the copy queue can copy");
    const Extent to = Extent::of(destination, size);
    const Extent from = Extent::of(source, size);
    needs_barrier_ |= to.meets(written_) || to.meets(read_) || from.meets(written_);
    order();
    written_.add(to);
    read_.add(from);
    queue_.copy(out_, destination, source, size);
  }

  void order() {
    if (store_pending_) drain();
    if (!needs_barrier_) return;
    queue_.barrier(out_);
    needs_barrier_ = false;
    written_ = read_ = {};
  }

  /// Holds the queue until its earlier stores have landed. The fence ends at 0 again, ready for any replay.
  void drain() {
    for (const std::uint64_t value : {1, 0}) {
      queue_.release(out_, fence_, {value}, false);
      queue_.poll(out_, fence_, {value}, Compare::equal);
    }
    store_pending_ = false;
  }

  Program& program_;
  Encoding& out_;
  const Script& script_;
  Queue kind_;
  QueueBackend& queue_;
  Value fence_;
  bool needs_barrier_ = true;
  bool store_pending_ = false;
  Extent written_;
  Extent read_;
};

} // namespace

void end_submission(QueueBackend& queue, Encoding& out) {
  queue.release(out, {.slot = retire_address_slot}, {.slot = retire_value_slot}, true);
  queue.finish(out);
}

void Program::encode(const Script& script, Queue kind, QueueBackend& queue, std::uint64_t fence) {
  encoding.clear();
  uses.clear();
  user_slot_count = script.user_slot_count;
  Encoder(*this, script, kind, queue, fence).run();
}

} // namespace baregpu::hcq
