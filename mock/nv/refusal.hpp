#pragma once

#include "base/function_ref.hpp"
#include "mock/core/report.hpp"

#include <optional>

namespace baregpu::mock::nv {

struct PageFault {
  std::uint64_t address = 0;
  std::uint32_t type = 0; ///< NV_PFAULT_FAULT_TYPE_*
  bool is_write = false;
};

/// Thrown where the card would give up on a job: a boot stage, an RPC, a channel. The unit that began the job catches
/// it with attempt(), and then fails as that unit does. It never leaves the mock.
struct Refusal {
  std::string rule; ///< The violation's name. Empty if the bus has already reported the cause.
  std::string message;
  std::uint32_t code = 0; ///< For an RPC, the status; for a channel, the Xid. 0 leaves it to the unit.
  std::optional<PageFault> page_fault = {};
};

[[noreturn]] void throw_refusal(std::uint32_t code, std::string_view rule, fmt::string_view format,
                                fmt::format_args args);

template <typename... Args>
[[noreturn]] void refuse(std::string_view rule, fmt::format_string<Args...> format, Args&&... args) {
  throw_refusal(0, rule, format, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void refuse(std::uint32_t code, std::string_view rule, fmt::format_string<Args...> format,
                         Args&&... args) {
  throw_refusal(code, rule, format, fmt::make_format_args(args...));
}

/// Runs `job`, and reports and returns its refusal, if any. Data too short for its structure is one too.
std::optional<Refusal> attempt(Report& report, FunctionRef<void()> job);

} // namespace baregpu::mock::nv
