#include "mock/nv/channel.hpp"

#include "base/bits.hpp"
#include "hw/nv/methods.hpp"

#include <algorithm>

namespace baregpu::mock::nv {
namespace {

constexpr std::string_view host = "the channel";
constexpr std::uint32_t first_engine_method = 0x100;
constexpr std::uint32_t compute_subchannel = 1;
constexpr std::uint32_t copy_subchannel = 4;
constexpr unsigned methods_per_event = 4096;
constexpr std::size_t copy_queue_depth = 256;

} // namespace

Channel::Channel(Board board, Mmu& mmu, QueueOrder& order, ChannelSetup setup,
                 std::function<void(const Refusal&, bool)> on_failure)
    : board_(board), mmu_(mmu), order_(order), setup_(std::move(setup)), on_failure_(std::move(on_failure)),
      copy_(board), compute_(board, setup_.group->caches) {
  for (const std::uint32_t method :
       {NVC56F_NOP, NVC56F_YIELD, NVC56F_SEM_ADDR_LO, NVC56F_SEM_ADDR_HI, NVC56F_SEM_PAYLOAD_LO, NVC56F_SEM_PAYLOAD_HI,
        NVC56F_MEM_OP_A, NVC56F_MEM_OP_B, NVC56F_MEM_OP_C}) {
    state_[method] = 0;
  }
}

void Channel::later(Duration delay, void (Channel::*job)()) {
  board_.card.after(delay, [weak = weak_from_this(), job] {
    if (const auto channel = weak.lock()) channel->guarded(job);
  });
}

void Channel::guarded(void (Channel::*job)()) {
  if (group().has_failed) return;
  if (const auto refusal = attempt(board_.report(), [&] { (this->*job)(); })) {
    on_failure_(*refusal, job == &Channel::step_compute);
  }
}

VirtualMemory Channel::memory(std::string_view who) {
  if (!setup_.space->root) refuse("no-page-directory", "channel {}'s address space has no page directory", setup_.id);
  return {board_, mmu_, *setup_.space->root, who};
}

QueueHistory& Channel::history() {
  return std::ranges::count(objects_, board_.model.compute_class) != 0 ? order_.compute : order_.copy;
}

void Channel::set_scheduled(bool scheduled) {
  board_.report().used("page tables", Fidelity::exact);
  board_.report().used("pushbuffers, semaphores and copies", Fidelity::exact);
  board_.report().used("TLBs", Fidelity::approximate);
  board_.report().used("contents of caches", Fidelity::unmodelled);
  is_scheduled_ = scheduled;
  if (get_ != put_ || held_) wake(10us);
}

void Channel::ring() {
  if (!is_scheduled_) {
    board_.report().violation("channel-not-scheduled", "channel {} was rung, but is on no runlist", setup_.id);
  }
  history().note_wait();
  guarded(&Channel::read_put);
  wake(Duration(board_.card.random().between(2000, 20000)));
}

void Channel::read_put() {
  const auto put = board_.memory.load<std::uint32_t>(setup_.userd + Nvc56fControl::GPPut.offset, host);
  if (put >= setup_.ring_entries) refuse("gpfifo-pointer", "GPPut is {}, in a ring of {}", put, setup_.ring_entries);
  const auto waiting = [&](std::uint32_t end) { return (end - get_) % setup_.ring_entries; };
  if (waiting(put) < waiting(put_)) refuse("gpfifo-overrun", "GPPut has passed entries that were not yet fetched");
  put_ = put;
}

bool Channel::has_unannounced_work() {
  const auto put = board_.memory.peek32(setup_.userd + Nvc56fControl::GPPut.offset);
  return is_scheduled_ && !group().has_failed && put && *put != put_;
}

void Channel::wake(Duration delay) {
  if (!is_acquiring_ && !std::exchange(is_awake_, true)) later(delay, &Channel::pump);
}

void Channel::pump() {
  is_awake_ = false;
  if (!is_scheduled_) return;
  for (unsigned count = 0; count < methods_per_event; ++count) {
    if (!held_) held_ = parser_.next();
    if (!held_) {
      if (!fetch_segment()) return;
    } else if (execute(*held_)) {
      held_.reset();
    } else {
      return;
    }
  }
  wake(1us);
}

bool Channel::fetch_segment() {
  if (get_ == put_) return false;
  VirtualMemory view = memory(host);
  const std::uint64_t slot = setup_.ring + (std::uint64_t{get_} * NVC56F_GP_ENTRY__SIZE);
  view.check_uncached(slot, "the GPFIFO ring");
  const auto [low, high] = view.load<std::array<std::uint32_t, 2>>(slot);
  if (const std::uint64_t words = NVC56F_GP_ENTRY1_LENGTH.get(high); words != 0) {
    const std::uint64_t start =
        segment_base_ | join32(NVC56F_GP_ENTRY1_GET_HI.get(high), NVC56F_GP_ENTRY0_GET.get(low) * 4);
    view.check_uncached(start, "a pushbuffer");
    parser_.feed(view.read(start, words * 4));
  } else if (const std::uint32_t opcode = NVC56F_GP_ENTRY1_OPCODE.get(high);
             opcode == NVC86F_GP_ENTRY1_OPCODE_SET_PB_SEGMENT_EXTENDED_BASE && board_.model.has_fsp()) {
    segment_base_ = std::uint64_t{NVC86F_GP_ENTRY0_PB_EXTENDED_BASE_OPERAND.get(low)} << 40;
  } else if (opcode != NVC56F_GP_ENTRY1_OPCODE_NOP) {
    refuse("gpfifo-entry", "the mock has no GPFIFO control entry {}", opcode);
  }
  get_ = (get_ + 1) % setup_.ring_entries;
  // Blackwell's USERD has GPPut alone.
  if (board_.model.generation != Generation::blackwell) {
    board_.memory.write(setup_.userd + Nvc56fControl::GPGet.offset, object_bytes(get_), host);
  }
  return true;
}

Channel::Target Channel::target_of(const Method& method) const {
  const bool has_graphics = group().engine.is_on_graphics_runlist();
  const bool is_compute = has_graphics && method.subchannel == compute_subchannel;
  if (!is_compute && (has_graphics ? method.subchannel != copy_subchannel : method.subchannel > copy_subchannel)) {
    refuse("subchannel", "subchannel {} leads to neither compute (1) nor copy (4)", method.subchannel);
  }
  const std::uint32_t engine_class = is_compute ? board_.model.compute_class : board_.model.copy_class;
  if (std::ranges::count(objects_, engine_class) == 0) {
    refuse("object-missing", "channel {} was never given an object of class {:#x}", setup_.id, engine_class);
  }
  if (method.address == NVC56F_SET_OBJECT && NVC56F_SET_OBJECT_NVCLASS.get(method.data) != engine_class) {
    refuse("wrong-class", "subchannel {} has class {:#x}, not {:#x}", method.subchannel, engine_class, method.data);
  }
  return is_compute ? Target::compute : Target::copy;
}

bool Channel::execute(const Method& method) {
  if (method.address != NVC56F_SET_OBJECT && method.address < first_engine_method) return execute_on_host(method);
  const Target target = target_of(method);
  // Going from one engine to the other waits for the first.
  if (target != last_target_ && !is_idle()) return false;
  last_target_ = target;
  if (target == Target::compute && !std::exchange(has_checked_context_, true)) {
    check_context(mmu_, group(), *setup_.space, false);
  }
  if (method.address == NVC56F_SET_OBJECT) return true;
  if (target == Target::copy) {
    if (copy_methods_.size() == copy_queue_depth) return false;
    copy_methods_.push_back(method);
    if (!std::exchange(is_copying_, true)) later(1us, &Channel::step_copy);
    return true;
  }
  const bool done = compute_.execute(method.address, method.data);
  if (!compute_.is_idle() && !std::exchange(is_computing_, true)) later(3us, &Channel::step_compute);
  return done;
}

void Channel::step_compute() {
  VirtualMemory view = memory("a kernel");
  const Duration time = compute_.step(view, history());
  is_computing_ = !compute_.is_idle();
  if (is_computing_) {
    later(time, &Channel::step_compute);
  } else {
    wake(time);
  }
}

/// The engine runs behind the host interface, which goes on with its own methods meanwhile.
void Channel::step_copy() {
  VirtualMemory view = memory("the copy engine");
  Duration time{};
  for (; time == Duration{} && !copy_methods_.empty(); copy_methods_.pop_front()) {
    time = copy_.execute(view, history(), copy_methods_.front().address, copy_methods_.front().data);
  }
  is_copying_ = time != Duration{};
  if (is_copying_) {
    later(time, &Channel::step_copy);
  } else {
    wake(100ns);
  }
}

bool Channel::execute_on_host(const Method& method) {
  switch (method.address) {
  case NVC56F_SEM_EXECUTE: return execute_semaphore(method.data);
  case NVC56F_WFI: return is_idle();
  case NVC56F_MEM_OP_D: memory_operation(method.data); return true;
  case NVC56F_NON_STALL_INTERRUPT: board_.report().used("interrupts", Fidelity::unmodelled); return true;
  }
  const auto found = state_.find(method.address);
  if (found == state_.end()) refuse("unknown-method", "the mock's host interface has no method {:#x}", method.address);
  found->second = method.data;
  return true;
}

void Channel::memory_operation(std::uint32_t command) {
  switch (const std::uint32_t operation = NVC56F_MEM_OP_D_OPERATION.get(command)) {
  case NVC56F_MEM_OP_D_OPERATION_MEMBAR:
  case NVC56F_MEM_OP_D_OPERATION_L2_PEERMEM_INVALIDATE:
  case NVC56F_MEM_OP_D_OPERATION_L2_SYSMEM_INVALIDATE:
  case NVC56F_MEM_OP_D_OPERATION_L2_FLUSH_DIRTY:
    board_.report().used("L2 cache and memory barriers", Fidelity::unmodelled);
    return;
  default: refuse("unknown-method", "the mock has no memory operation {:#x}", operation);
  }
}

std::uint64_t Channel::semaphore_address() const {
  const unsigned upper_bits = (board_.model.has_fsp() ? NVC86F_SEM_ADDR_HI_OFFSET : NVC56F_SEM_ADDR_HI_OFFSET).width;
  return method_address(state_.at(NVC56F_SEM_ADDR_HI), state_.at(NVC56F_SEM_ADDR_LO), upper_bits, "SEM_ADDR");
}

bool Channel::execute_semaphore(std::uint32_t command) {
  if (NVC56F_SEM_EXECUTE_OPERATION.get(command) != NVC56F_SEM_EXECUTE_OPERATION_RELEASE) {
    const bool has_passed = is_acquired(command);
    if (has_passed) {
      history().note_wait();
    } else {
      watch_semaphore();
    }
    return has_passed;
  }
  if (NVC56F_SEM_EXECUTE_RELEASE_WFI.get(command) != 0 && !is_idle()) return false;
  VirtualMemory view = memory(host);
  release(board_.card, view,
          {.address = semaphore_address(),
           .value = join32(state_[NVC56F_SEM_PAYLOAD_HI], state_[NVC56F_SEM_PAYLOAD_LO]),
           .is_64_bit = NVC56F_SEM_EXECUTE_PAYLOAD_SIZE.get(command) != 0,
           .has_timestamp = NVC56F_SEM_EXECUTE_RELEASE_TIMESTAMP.get(command) != 0});
  history().note_signal();
  return true;
}

bool Channel::is_acquired(std::uint32_t command) {
  const unsigned bits = NVC56F_SEM_EXECUTE_PAYLOAD_SIZE.get(command) != 0 ? 64 : 32;
  const std::uint64_t address = semaphore_address();
  check_semaphore_alignment(address, bits / 8);
  VirtualMemory view = memory(host);
  view.check_uncached(address, "a semaphore");
  std::uint64_t value = 0;
  view.read(address, writable_object_bytes(value).first(bits / 8));
  const std::uint64_t payload = join32(state_[NVC56F_SEM_PAYLOAD_HI], state_[NVC56F_SEM_PAYLOAD_LO]) & low_mask(bits);
  switch (const std::uint32_t operation = NVC56F_SEM_EXECUTE_OPERATION.get(command)) {
  case NVC56F_SEM_EXECUTE_OPERATION_ACQUIRE: return value == payload;
  case NVC56F_SEM_EXECUTE_OPERATION_ACQ_STRICT_GEQ: return value >= payload;
  case NVC56F_SEM_EXECUTE_OPERATION_ACQ_CIRC_GEQ: return extract_bits(value - payload, bits - 1, 1) == 0;
  case NVC56F_SEM_EXECUTE_OPERATION_ACQ_AND: return (value & payload) != 0;
  case NVC56F_SEM_EXECUTE_OPERATION_ACQ_NOR: return (value | payload) != low_mask(bits);
  default: refuse("unknown-method", "the mock has no semaphore operation {}", operation);
  }
}

void Channel::watch_semaphore() {
  is_acquiring_ = true;
  board_.card.when_memory_may_change([weak = weak_from_this()] {
    if (const auto channel = weak.lock()) channel->guarded(&Channel::retry_acquire);
  });
}

void Channel::retry_acquire() {
  if (!is_acquired(held_->data)) {
    watch_semaphore();
    return;
  }
  history().note_wait();
  held_.reset();
  is_acquiring_ = false;
  wake(1us);
}

} // namespace baregpu::mock::nv
