#include "drivers/nv/pushbuffer.hpp"

#include "base/bits.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;
using hcq::Encoding;
using hcq::Value;

constexpr std::uint64_t max_line_length = 2_GiB;

constexpr std::uint32_t semaphore_release = NVC56F_SEM_EXECUTE_OPERATION.make(NVC56F_SEM_EXECUTE_OPERATION_RELEASE);
constexpr std::uint32_t after_idle = NVC56F_SEM_EXECUTE_RELEASE_WFI.make(NVC56F_SEM_EXECUTE_RELEASE_WFI_EN);
constexpr std::uint32_t with_flush = NVC6B5_LAUNCH_DMA_FLUSH_ENABLE.make(NVC6B5_LAUNCH_DMA_FLUSH_ENABLE_TRUE);

[[gnu::always_inline]] inline void host_semaphore(Encoding& out, Value address, Value value, std::uint32_t execute) {
  begin_methods(out, Subchannel::host, NVC56F_SEM_ADDR_LO, 5);
  out.address(address);
  out.word(value);
  out.word(0);
  out.word(execute);
}

void engine_semaphore(Encoding& out, Value address, Value value, std::uint32_t type) {
  push_address(out, Subchannel::copy, NVC6B5_SET_SEMAPHORE_A, address);
  push_method(out, Subchannel::copy, NVC6B5_SET_SEMAPHORE_PAYLOAD, value);
  push_method(out, Subchannel::copy, NVC6B5_LAUNCH_DMA, {with_flush | NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE.make(type)});
}

/// Each line starts after the one before it has ended.
void copy_line(Encoding& out, Value destination, Value source, std::uint64_t size, std::uint32_t options) {
  constexpr std::uint32_t launch =
      NVC6B5_LAUNCH_DMA_DATA_TRANSFER_TYPE.make(NVC6B5_LAUNCH_DMA_DATA_TRANSFER_TYPE_NON_PIPELINED) |
      NVC6B5_LAUNCH_DMA_SRC_MEMORY_LAYOUT.make(NVC6B5_LAUNCH_DMA_SRC_MEMORY_LAYOUT_PITCH) |
      NVC6B5_LAUNCH_DMA_DST_MEMORY_LAYOUT.make(NVC6B5_LAUNCH_DMA_DST_MEMORY_LAYOUT_PITCH);
  push_address(out, Subchannel::copy, NVC6B5_OFFSET_IN_UPPER, source);
  push_address(out, Subchannel::copy, NVC6B5_OFFSET_OUT_UPPER, destination);
  push_method(out, Subchannel::copy, NVC6B5_LINE_LENGTH_IN, {size});
  push_method(out, Subchannel::copy, NVC6B5_LAUNCH_DMA, {launch | options});
}

/// A semaphore's report has the clock in its second 8 bytes, and HCQ wants it in the first.
void move_clock_forward(Encoding& out, Value address) { copy_line(out, address, address + 8, 8, with_flush); }

} // namespace

void push_address(Encoding& out, Subchannel subchannel, std::uint32_t method, Value address) {
  begin_methods(out, subchannel, method, 2);
  out.word(address, hcq::high_word);
  out.word(address);
}

void host_acquire(Encoding& out, Value address, Value value, hcq::Compare compare) {
  const std::uint32_t operation =
      compare == hcq::Compare::equal ? NVC56F_SEM_EXECUTE_OPERATION_ACQUIRE : NVC56F_SEM_EXECUTE_OPERATION_ACQ_CIRC_GEQ;
  host_semaphore(out, address, value,
                 NVC56F_SEM_EXECUTE_OPERATION.make(operation) |
                     NVC56F_SEM_EXECUTE_ACQUIRE_SWITCH_TSG.make(NVC56F_SEM_EXECUTE_ACQUIRE_SWITCH_TSG_EN));
}

void host_release(Encoding& out, Value address, Value value) {
  host_semaphore(out, address, value, semaphore_release | after_idle);
}

void host_mark(Encoding& out, std::uint64_t address, std::uint32_t value) {
  host_semaphore(out, {address}, {value}, semaphore_release);
}

void host_timestamp(Encoding& out, Value address) {
  host_semaphore(out, address, {},
                 semaphore_release | after_idle |
                     NVC56F_SEM_EXECUTE_RELEASE_TIMESTAMP.make(NVC56F_SEM_EXECUTE_RELEASE_TIMESTAMP_EN));
  move_clock_forward(out, address);
}

void engine_copy(Encoding& out, Value destination, Value source, std::uint64_t size) {
  for (std::uint64_t done = 0; done < size; done += max_line_length) {
    copy_line(out, destination + done, source + done, std::min(size - done, max_line_length), 0);
  }
}

void engine_release(Encoding& out, Value address, Value value) {
  engine_semaphore(out, address, value, NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE_RELEASE_ONE_WORD_SEMAPHORE);
}

void engine_timestamp(Encoding& out, Value address) {
  engine_semaphore(out, address, {}, NVC6B5_LAUNCH_DMA_SEMAPHORE_TYPE_RELEASE_FOUR_WORD_SEMAPHORE);
  move_clock_forward(out, address);
}

} // namespace baregpu::nv
