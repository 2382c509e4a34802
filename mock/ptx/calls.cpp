// Function calls. Each function has registers of its own, so only recursion saves any. Each thread has its own stack.
#include "mock/ptx/machine.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::mock::ptx {
namespace {

constexpr u32 max_call_depth = 2048;
/// What a frame costs besides its variables.
constexpr u32 frame_overhead = 16;

bool have_same_sizes(const std::vector<Slot>& a, const std::vector<Slot>& b) {
  return std::ranges::equal(a, b, {}, &Slot::size, &Slot::size);
}

void read_slots(Warp& warp, unsigned lane, const std::vector<Slot>& slots, Bytes& bytes) {
  bytes.clear();
  const std::byte* frame = warp.local_of(lane) + warp.at(fixed::frame)[lane];
  for (const Slot& slot : slots) {
    if (!slot.is_register) bytes.insert(bytes.end(), frame + slot.position, frame + slot.position + slot.size);
    for (u32 offset = 0; slot.is_register && offset < slot.size; offset += 4) {
      const u32 word = warp.at(slot.position + (offset / 4 * row))[lane];
      append(bytes, object_bytes(word).first(std::min(slot.size, 4U)));
    }
  }
}

void write_slots(Warp& warp, unsigned lane, const std::vector<Slot>& slots, const Bytes& bytes) {
  std::byte* frame = warp.local_of(lane) + warp.at(fixed::frame)[lane];
  const std::byte* from = bytes.data();
  for (const Slot& slot : slots) {
    if (!slot.is_register) std::copy_n(from, slot.size, frame + slot.position);
    for (u32 offset = 0; slot.is_register && offset < slot.size; offset += 4) {
      std::memcpy(warp.at(slot.position + (offset / 4 * row)) + lane, from + offset, std::min(slot.size, 4U));
    }
    from += slot.size;
  }
}

std::vector<u32> save_registers(const Warp& warp, unsigned lane, const Routine& routine) {
  std::vector<u32> saved;
  saved.reserve(routine.rows.size() + routine.predicates.size());
  for (const Reg reg : routine.rows) saved.push_back(warp.at(reg)[lane]);
  for (const Reg reg : routine.predicates) saved.push_back(*warp.at(reg) & 1U << lane);
  return saved;
}

void restore_registers(Warp& warp, unsigned lane, const CallFrame& frame) {
  auto saved = frame.saved.begin();
  for (const Reg reg : frame.callee->rows) warp.at(reg)[lane] = *saved++;
  for (const Reg reg : frame.callee->predicates) *warp.at(reg) = (*warp.at(reg) & ~(1U << lane)) | *saved++;
}

} // namespace

void set_stack_top(Warp& warp, const Step& step, unsigned lane, u64 top) {
  if (top > max_local_bytes) stop(warp, step, lane, FaultCause::out_of_range, "the stack overflows", top);
  warp.at(fixed::stack_top)[lane] = top;
  if (top <= warp.local_stride) return;
  const u32 stride = align_up(std::max<u64>(top, std::min(2 * warp.local_stride, max_local_bytes)), 32);
  Bytes grown = warp.machine->random.bytes(std::size_t{stride} * warp_size);
  for (std::size_t each = 0; each < warp_size; ++each) {
    std::copy_n(warp.local_of(each), warp.local_stride, &grown[each * stride]);
  }
  warp.local = std::move(grown);
  warp.local_stride = stride;
}

void call_function(Warp& warp, const Step& step) {
  const Program& program = warp.machine->program;
  const Call& call = program.calls[step.target];
  Bytes arguments;
  for (const unsigned lane : LanesOf{std::exchange(warp.active, 0)}) {
    const u64 address = warp.read64(call.callee, lane);
    const auto found = program.routines.find(address);
    if (found == program.routines.end()) stop(warp, step, lane, FaultCause::trap, "that is no function", address);
    const Routine& callee = found->second;
    if (!have_same_sizes(call.arguments, callee.parameters) || !have_same_sizes(call.results, callee.results)) {
      stop(warp, step, lane, FaultCause::trap, "the function has other parameters than the call");
    }
    if (warp.depth == max_call_depth) stop(warp, step, lane, FaultCause::out_of_range, "the stack overflows");

    std::vector<CallFrame>& stack = warp.calls[lane];
    CallFrame frame{&callee, warp.pc - 1, warp.at(fixed::frame)[lane], warp.at(fixed::stack_top)[lane]};
    if (std::any_of(stack.rbegin(), stack.rend(), [&](const CallFrame& outer) { return outer.callee == &callee; })) {
      frame.saved = save_registers(warp, lane, callee);
    }
    read_slots(warp, lane, call.arguments, arguments);
    // Saved registers count against the stack, as on a card, which bounds the memory that they take here.
    const u64 base = align_up(frame.stack_top + frame_overhead + (4 * frame.saved.size()), callee.frame_alignment);
    set_stack_top(warp, step, lane, base + callee.frame_size);
    warp.at(fixed::frame)[lane] = base;
    write_slots(warp, lane, callee.parameters, arguments);
    stack.push_back(std::move(frame));
    add_path(warp, {1U << lane, callee.entry, warp.depth + 1});
  }
}

void leave_function(Warp& warp) {
  const Program& program = warp.machine->program;
  Bytes results;
  for (const unsigned lane : LanesOf{std::exchange(warp.active, 0)}) {
    const CallFrame& frame = warp.calls[lane].back();
    read_slots(warp, lane, frame.callee->results, results);
    if (!frame.saved.empty()) restore_registers(warp, lane, frame);
    warp.at(fixed::frame)[lane] = frame.frame;
    warp.at(fixed::stack_top)[lane] = frame.stack_top;
    write_slots(warp, lane, program.calls[program.steps[frame.call_pc].target].results, results);
    add_path(warp, {1U << lane, frame.call_pc + 1, warp.depth - 1});
    warp.calls[lane].pop_back();
  }
}

} // namespace baregpu::mock::ptx
