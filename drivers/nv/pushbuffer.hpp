#pragma once

#include "hcq/backend.hpp"

/// Methods that every channel understands: the host's semaphores and the copy engine.
namespace baregpu::nv {

/// The copy engine's number is fixed by the hardware. The host's own methods work on any.
enum class Subchannel : std::uint32_t { host = 0, compute = 1, copy = 4 };

/// Announces `count` words for consecutive methods.
void begin_methods(hcq::Encoding& out, Subchannel subchannel, std::uint32_t method, std::uint32_t count);
void push_method(hcq::Encoding& out, Subchannel subchannel, std::uint32_t method, hcq::Value value);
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
