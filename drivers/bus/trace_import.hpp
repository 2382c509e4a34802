#pragma once

#include "drivers/bus/trace.hpp"

namespace baregpu::bus {

/// Reads a trace in any known format: baregpu's, Linux's mmiotrace, or ftrace's text with the events
/// amdgpu_device_rreg and amdgpu_device_wreg. Of Linux's, it keeps the first AMD or NVIDIA card that is touched.
/// Gives the name of the format.
std::string_view read_any_trace(const std::string& path,
                                FunctionRef<void(const TraceRecord& record, std::uint64_t line)> sink);

} // namespace baregpu::bus
