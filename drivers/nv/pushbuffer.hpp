#pragma once

#include "hcq/backend.hpp"
#include "hw/nv/methods.hpp"

/// Methods that every channel understands: the host's semaphores and the copy engine.
namespace baregpu::nv {

/// The copy engine's number is fixed by the hardware. The host's own methods work on any.
enum class Subchannel : std::uint32_t { host = 0, compute = 1, copy = 4 };

/// Announces `count` words for consecutive methods.
[[gnu::always_inline]] inline void begin_methods(hcq::Encoding& out, Subchannel subchannel, std::uint32_t method,
                                                 std::uint32_t count) {
  using namespace hw::nv;
  out.word(NVC56F_DMA_INCR_OPCODE.make(NVC56F_DMA_INCR_OPCODE_VALUE) | NVC56F_DMA_INCR_COUNT.make(count) |
           NVC56F_DMA_INCR_SUBCHANNEL.make(static_cast<std::uint32_t>(subchannel)) |
           NVC56F_DMA_INCR_ADDRESS.make(method / 4));
}

[[gnu::always_inline]] inline void push_method(hcq::Encoding& out, Subchannel subchannel, std::uint32_t method,
                                               hcq::Value value) {
  begin_methods(out, subchannel, method, 1);
  out.word(value);
}

/// For a pair of methods that take the upper half first, as the engines' do.
void push_address(hcq::Encoding& out, Subchannel subchannel, std::uint32_t method, hcq::Value address);

void host_acquire(hcq::Encoding& out, hcq::Value address, hcq::Value value, hcq::Compare compare);
/// Stores once the engines are idle and their writes are visible.
void host_release(hcq::Encoding& out, hcq::Value address, hcq::Value value);
/// Stores as soon as the host reads the method, which may be before earlier work has run.
void host_mark(hcq::Encoding& out, std::uint64_t address, std::uint32_t value);
void host_timestamp(hcq::Encoding& out, hcq::Value address);

void engine_copy(hcq::Encoding& out, hcq::Value destination, hcq::Value source, std::uint64_t size);
void engine_release(hcq::Encoding& out, hcq::Value address, hcq::Value value);
void engine_timestamp(hcq::Encoding& out, hcq::Value address);

} // namespace baregpu::nv
