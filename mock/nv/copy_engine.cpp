#include "mock/nv/copy_engine.hpp"

#include "base/bits.hpp"
#include "hw/nv/methods.hpp"
#include "hw/nv/rm.hpp"

namespace baregpu::mock::nv {
namespace {

constexpr std::uint64_t bytes_per_nanosecond = 100;

constexpr std::uint64_t most_overlapping_lines = 256;
constexpr std::uint64_t modelled_flags =
    NVC6B5_LAUNCH_DMA_DATA_TRANSFER_TYPE.mask() | NVC6B5_LAUNCH_DMA_FLUSH_ENABLE.mask() |
    NVC6B5_LAUNCH_DMA_FLUSH_TYPE.mask() | NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE.mask() |
    NVC6B5_LAUNCH_DMA_SRC_MEMORY_LAYOUT.mask() | NVC6B5_LAUNCH_DMA_DST_MEMORY_LAYOUT.mask() |
    NVC6B5_LAUNCH_DMA_MULTI_LINE_ENABLE.mask() | NVC6B5_LAUNCH_DMA_DISABLE_PLC.mask() |
    NVC7B5_LAUNCH_DMA_SEMAPHORE_PAYLOAD_SIZE.mask() |
    NVC6B5_LAUNCH_DMA_INTERRUPT_TYPE.make(NVC6B5_LAUNCH_DMA_INTERRUPT_TYPE_NON_BLOCKING);

} // namespace

CopyEngine::CopyEngine(Board board) : board_(board) {
  for (const std::uint32_t method :
       {NVC6B5_NOP, NVC6B5_SET_SEMAPHORE_A, NVC6B5_SET_SEMAPHORE_B, NVC6B5_SET_SEMAPHORE_PAYLOAD,
        NVC7B5_SET_SEMAPHORE_PAYLOAD_UPPER, NVC6B5_OFFSET_IN_UPPER, NVC6B5_OFFSET_IN_LOWER, NVC6B5_OFFSET_OUT_UPPER,
        NVC6B5_OFFSET_OUT_LOWER, NVC6B5_PITCH_IN, NVC6B5_PITCH_OUT, NVC6B5_LINE_LENGTH_IN, NVC6B5_LINE_COUNT}) {
    state_[method] = 0;
  }
}

Duration CopyEngine::execute(VirtualMemory& memory, QueueHistory& history, std::uint32_t method, std::uint32_t data) {
  if (const auto found = state_.find(method); found != state_.end()) {
    found->second = data;
    return {};
  }
  if (method != NVC6B5_LAUNCH_DMA) {
    refuse(ROBUST_CHANNEL_CE0_ERROR, "unknown-method", "the mock's copy engine has no method {:#x}", method);
  }
  if ((data & ~modelled_flags) != 0) {
    refuse(ROBUST_CHANNEL_CE0_ERROR, "unknown-method", "the mock lacks LAUNCH_DMA's flags {:#x}",
           data & ~modelled_flags);
  }
  Duration time{};
  if (NVC6B5_LAUNCH_DMA_DATA_TRANSFER_TYPE.get(data) != NVC6B5_LAUNCH_DMA_DATA_TRANSFER_TYPE_NONE) {
    time = transfer(memory, history, data);
    has_unflushed_writes_ = true;
  }
  if (NVC6B5_LAUNCH_DMA_FLUSH_ENABLE.get(data) != 0) has_unflushed_writes_ = false;
  if (NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE.get(data) != NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE_NONE) {
    signal(memory, data);
    history.note_signal();
  }
  if (NVC6B5_LAUNCH_DMA_INTERRUPT_TYPE.get(data) != 0) board_.report().used("interrupts", Fidelity::unmodelled);
  return time;
}

std::uint64_t CopyEngine::address(std::uint32_t upper_method, std::string_view name) const {
  const unsigned upper_bits = board_.model.has_fsp() ? 25 : NVC6B5_OFFSET_IN_UPPER_UPPER.width;
  return method_address(state_.at(upper_method), state_.at(upper_method + 4), upper_bits, name);
}

Duration CopyEngine::transfer(VirtualMemory& memory, QueueHistory& history, std::uint32_t command) {
  if (NVC6B5_LAUNCH_DMA_SRC_MEMORY_LAYOUT.get(command) != NVC6B5_LAUNCH_DMA_SRC_MEMORY_LAYOUT_PITCH ||
      NVC6B5_LAUNCH_DMA_DST_MEMORY_LAYOUT.get(command) != NVC6B5_LAUNCH_DMA_DST_MEMORY_LAYOUT_PITCH) {
    refuse(ROBUST_CHANNEL_CE0_ERROR, "copy-layout", "a copy of plain memory needs the pitch layout on both sides");
  }
  const std::uint64_t from = address(NVC6B5_OFFSET_IN_UPPER, "OFFSET_IN");
  const std::uint64_t to = address(NVC6B5_OFFSET_OUT_UPPER, "OFFSET_OUT");
  const std::uint64_t length = state_[NVC6B5_LINE_LENGTH_IN];
  const std::uint64_t lines = NVC6B5_LAUNCH_DMA_MULTI_LINE_ENABLE.get(command) != 0 ? state_[NVC6B5_LINE_COUNT] : 1;
  if (lines > 1 << 24)
    refuse(ROBUST_CHANNEL_CE0_ERROR, "copy-layout", "the mock does not copy {} lines at once", lines);
  // Otherwise the mapped memory bounds the work, which is all done in one step.
  const bool overlaps = state_[NVC6B5_PITCH_OUT] < std::max<std::uint64_t>(length, 1);
  if (overlaps && lines > most_overlapping_lines) {
    refuse(ROBUST_CHANNEL_CE0_ERROR, "copy-layout", "the mock does not copy {} lines over each other", lines);
  }
  for (std::uint64_t line = 0; line < lines; ++line) {
    const std::uint64_t target = to + (line * state_[NVC6B5_PITCH_OUT]);
    const std::uint64_t source = from + (line * state_[NVC6B5_PITCH_IN]);
    history.note_copy(target, source, length);
    memory.copy(target, source, length);
  }
  return 1us + Duration(lines * length / bytes_per_nanosecond);
}

void CopyEngine::signal(VirtualMemory& memory, std::uint32_t command) {
  const std::uint32_t type = NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE.get(command);
  if (type > NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE_RELEASE_FOUR_WORD_SEMAPHORE) {
    refuse(ROBUST_CHANNEL_CE0_ERROR, "unknown-method", "the mock has no conditional semaphores");
  }
  if (has_unflushed_writes_) board_.report().warning("copy-not-flushed", "a semaphore may overtake the copy before it");
  release(board_.card, memory,
          {.address = address(NVC6B5_SET_SEMAPHORE_A, "SET_SEMAPHORE"),
           .value = join32(state_[NVC7B5_SET_SEMAPHORE_PAYLOAD_UPPER], state_[NVC6B5_SET_SEMAPHORE_PAYLOAD]),
           .is_64_bit = NVC7B5_LAUNCH_DMA_SEMAPHORE_PAYLOAD_SIZE.get(command) != 0,
           .has_timestamp = type == NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE_RELEASE_FOUR_WORD_SEMAPHORE});
}

} // namespace baregpu::mock::nv
