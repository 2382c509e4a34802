#include "hcq/work_queue.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hcq/engine.hpp"

#include <algorithm>

namespace baregpu::hcq {
namespace {

constexpr std::uint64_t chunk_size = 64_KiB;
/// Just short of an epoch's end, so that every run crosses one early and not after a week.
constexpr std::uint64_t first_submission = (std::uint64_t{1} << Counter::epoch_bits) - 50;
/// Each submission ends with an interrupt, and the ring that holds them is finite.
constexpr std::uint64_t submissions_between_checks = 128;

} // namespace

WorkQueue::WorkQueue(Engine& engine, Queue kind)
    : engine_(engine), kind_(kind),
      backend_(engine.profiler() != nullptr ? engine.profiler()->queue(kind) : engine.backend().queue(kind)),
      retired_(engine.cells(), first_submission), fence_(engine.cells().take(0)), slots_(first_user_slot) {
  engine.progress().submitted[kind] = engine.progress().finished[kind] = first_submission;
}

void WorkQueue::submit(const Script& script, std::span<const std::uint64_t> slots) {
  encode(scratch_, script);
  submit(scratch_, script, slots);
}

void WorkQueue::submit(Program& program, const Script& script, std::span<const std::uint64_t> slots) {
  if (slots.size() < program.user_slot_count) {
    fail(ErrorKind::usage, "the list uses {} slots, but was given {}", program.user_slot_count, slots.size());
  }
  slots_.resize(program.slot_of_use(program.uses.size()));
  std::copy_n(slots.begin(), program.user_slot_count, slots_.begin() + first_user_slot);
  start(program.encoding, [&] { fill_signal_slots(program, script); });
  for (const Program::SignalUse& use : program.uses) {
    engine_.ledger().add(kind_, engine_.local(script.timelines[use.timeline], use.is_wait), use.value.resolve(slots_),
                         use.is_wait);
  }
}

void WorkQueue::fill_signal_slots(const Program& program, const Script& script) {
  for (std::size_t index = 0; index < program.uses.size(); ++index) {
    const Program::SignalUse& use = program.uses[index];
    Timeline& timeline = *engine_.local(script.timelines[use.timeline], use.is_wait);
    const std::uint64_t value = use.value.resolve(slots_);
    if (timeline.failure && (!use.is_wait || timeline.will_never_reach(value))) throw ForeignFailure{*timeline.failure};
    const std::uint64_t least = std::max(timeline.counter.known(), timeline.promised[kind_]);
    if (!use.is_wait && value < least) fail(ErrorKind::usage, "a signal cannot fall from {} to {}", least, value);
    aim(program.slot_of_use(index),
        use.is_wait ? timeline.counter.for_wait(value) : timeline.counter.for_signal(value));
  }
}

void WorkQueue::aim(std::uint32_t address_slot, Counter::Target target) {
  slots_[address_slot] = target.address;
  slots_[address_slot + 1] = target.value;
}

void WorkQueue::submit_raw(FunctionRef<void(QueueBackend&, Encoding&)> encode, FunctionRef<void()> fill_signals) {
  scratch_.encoding.clear();
  encode(backend_, scratch_.encoding);
  end_submission(backend_, scratch_.encoding);
  start(scratch_.encoding, fill_signals);
}

void WorkQueue::follow(WorkQueue& other, std::uint64_t submission) {
  if (submission <= engine_.progress().finished[other.kind_]) return;
  slots_.resize(first_user_slot + 2);
  submit_raw(
      [](QueueBackend& queue, Encoding& out) {
        queue.poll(out, {.slot = first_user_slot}, {.slot = first_user_slot + 1}, Compare::at_least);
      },
      [&] { aim(first_user_slot, other.retired_.for_wait(submission)); });
}

WorkQueue::Space WorkQueue::reserve(std::uint64_t size) {
  if (ring_.window.size() == 0) {
    Allocation& ring = *engine_.allocate(chunk_count * chunk_size, Use::commands)->allocation;
    ring_ = {ring.window(), ring.address()};
  }
  if (chunk_used_ + size > chunk_size) {
    const std::size_t next = (chunk_ + 1) % chunk_count;
    engine_.finish(kind_, chunk_readers_[next]);
    chunk_ = next;
    chunk_used_ = 0;
  }
  const std::uint64_t offset = (chunk_ * chunk_size) + chunk_used_;
  chunk_used_ += align_up(size, Encoding::data_alignment);
  chunk_readers_[chunk_] = engine_.progress().submitted[kind_] + 1;
  return {ring_.window.part(offset, size), ring_.address + offset};
}

void WorkQueue::start(Encoding& encoding, FunctionRef<void()> fill_signals) {
  const std::uint64_t number = engine_.progress().submitted[kind_] + 1;
  if (number % submissions_between_checks == 0) engine_.refresh();
  if (Profiler* profiler = engine_.profiler()) slots_[stamps_slot] = profiler->prepare(kind_, encoding);

  const bool indirect = backend_.runs_indirectly(encoding.words().size());
  const std::uint64_t words_offset = align_up(encoding.data().size(), Encoding::data_alignment);
  const std::uint64_t size = indirect ? words_offset + encoding.words().size_bytes() : encoding.data().size();
  std::optional<Block> own_memory;
  Space space;
  if (size > chunk_size) {
    own_memory.emplace(engine_.shared_from_this(), engine_.allocate(size, Use::commands));
    space = {own_memory->entry->allocation->window(), own_memory->entry->allocation->address()};
  } else if (size > 0) {
    space = reserve(size);
  }

  // Only now, because the waits above may retire a signal's cell.
  fill_signals();
  aim(retire_address_slot, retired_.for_signal(number));
  slots_[data_slot] = space.address;
  backend_.fill_slots(std::span(slots_).subspan<first_backend_slot, backend_slot_count>());
  encoding.patch(slots_);

  if (!encoding.data().empty()) space.window.write(0, encoding.data());
  if (indirect) space.window.write(words_offset, std::as_bytes(encoding.words()));
  backend_.submit(encoding.words(), indirect ? space.address + words_offset : 0);
  engine_.progress().submitted[kind_] = number;
}

void WorkQueue::restart() {
  fence_.window.write32(0, 0);
  retired_.raise(engine_.progress().submitted[kind_]);
  chunk_readers_ = {};
}

} // namespace baregpu::hcq
