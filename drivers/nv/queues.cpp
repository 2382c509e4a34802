#include "drivers/nv/queues.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/nv/kernel.hpp"
#include "drivers/nv/pushbuffer.hpp"
#include "hw/nv/methods.hpp"

namespace baregpu::nv {

using namespace hw::nv;
using hcq::Encoding;
using hcq::Value;

void ChannelQueue::start(ChannelPort port) {
  channel_.start(port);
  Encoding words;
  push_method(words, Subchannel::copy, NVC56F_SET_OBJECT, {gpu_.family->copy_class});
  channel_.submit_set_up(words);
}

void ChannelQueue::poll(Encoding& out, Value address, Value value, hcq::Compare compare) {
  host_acquire(out, address, value, compare);
}

void ChannelQueue::copy(Encoding& out, Value destination, Value source, std::uint64_t size) {
  engine_copy(out, destination, source, size);
}

void ChannelQueue::submit(std::span<const std::uint32_t> words, std::uint64_t address) {
  channel_.submit(address, words.size());
}

void ComputeQueue::start(ChannelPort port) {
  ChannelQueue::start(port);
  Encoding words;
  push_method(words, Subchannel::compute, NVC56F_SET_OBJECT, {gpu_.family->compute_class});
  push_address(words, Subchannel::compute, NVC6C0_SET_SHADER_LOCAL_MEMORY_WINDOW_A, {local_window});
  push_address(words, Subchannel::compute, NVC6C0_SET_SHADER_SHARED_MEMORY_WINDOW_A, {shared_window});
  channel_.submit_set_up(words);
  if (local_memory_) bind_local_memory(local_memory_, local_thread_bytes_);
}

std::uint64_t ComputeQueue::local_bytes_per_tpc(std::uint32_t thread_bytes) const {
  return align_up(std::uint64_t{thread_bytes} * 32 * gpu_.warps_per_sm * gpu_.sms_per_tpc, 32_KiB);
}

void ComputeQueue::bind_local_memory(const Buffer& memory, std::uint32_t thread_bytes) {
  constexpr std::uint32_t every_sm = 0xff;
  Encoding words;
  push_method(words, Subchannel::compute, NVC6C0_WAIT_FOR_IDLE, {});
  push_address(words, Subchannel::compute, NVC6C0_SET_SHADER_LOCAL_MEMORY_A, {memory.address()});
  push_address(words, Subchannel::compute, NVC6C0_SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_A,
               {local_bytes_per_tpc(thread_bytes)});
  push_method(words, Subchannel::compute, NVC6C0_SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_C, {every_sm});
  channel_.submit_set_up(words);
}

void ComputeQueue::reserve_local_memory(const Device& device, std::uint32_t thread_bytes) {
  if (thread_bytes <= local_thread_bytes_) return;
  // Growing by a quarter at least bounds the number of set-up pushbuffers.
  const std::uint32_t granted = align_up(std::max(thread_bytes, local_thread_bytes_ + (local_thread_bytes_ / 4)), 256);
  constexpr std::uint64_t alignment = 128_KiB;
  const std::uint64_t size = align_up(local_bytes_per_tpc(granted) * gpu_.max_tpc_count, alignment);
  const Buffer memory = device.allocate(size + alignment);
  const Buffer aligned = memory.slice(align_up(memory.address(), alignment) - memory.address(), size);
  bind_local_memory(aligned, granted);
  local_memory_ = aligned;
  local_thread_bytes_ = granted;
}

void ComputeQueue::release(Encoding& out, Value address, Value value, bool /*interrupt*/) {
  host_release(out, address, value);
}

void ComputeQueue::timestamp(Encoding& out, Value address) { host_timestamp(out, address); }

void ComputeQueue::barrier(Encoding& out) {
  constexpr std::uint32_t all_caches = NVC6C0_INVALIDATE_SHADER_CACHES_NO_WFI_INSTRUCTION.make(1) |
                                       NVC6C0_INVALIDATE_SHADER_CACHES_NO_WFI_GLOBAL_DATA.make(1) |
                                       NVC6C0_INVALIDATE_SHADER_CACHES_NO_WFI_CONSTANT.make(1);
  push_method(out, Subchannel::compute, NVC6C0_WAIT_FOR_IDLE, {});
  push_method(out, Subchannel::compute, NVC6C0_INVALIDATE_SHADER_CACHES_NO_WFI, {all_caches});
}

void ComputeQueue::dispatch(Encoding& out, const hcq::Dispatch& dispatch) {
  const auto& program = static_cast<const Program&>(dispatch.kernel);
  const Value qmd = program.describe_launch(out, dispatch);
  host_mark(out, channel_.mark_address(), program.number());
  begin_methods(out, Subchannel::compute, NVC6C0_SEND_PCAS_A, 1);
  out.word(qmd, {.from = 8});
  // The scheduler caches QMDs by address, and addresses are reused.
  push_method(out, Subchannel::compute, NVC6C0_SEND_SIGNALING_PCAS2_B,
              {NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_INVALIDATE_COPY_SCHEDULE});
}

void CopyQueue::release(Encoding& out, Value address, Value value, bool /*interrupt*/) {
  engine_release(out, address, value);
}

void CopyQueue::timestamp(Encoding& out, Value address) { engine_timestamp(out, address); }

void CopyQueue::dispatch(Encoding& /*out*/, const hcq::Dispatch& /*dispatch*/) {
  fail(ErrorKind::usage, "the copy queue cannot run kernels");
}

} // namespace baregpu::nv
