#pragma once

#include <baregpu/error.hpp>

#include <fmt/core.h>

namespace baregpu {

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);
[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

/// Throws an Error with a formatted message.
template <typename... Args> [[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, format, fmt::make_format_args(args...));
}

/// The system's text for an errno value.
std::string describe_errno(int code);

} // namespace baregpu

/// For the project's own invariants only. Bad files, arguments and device replies go through fail().
#define BAREGPU_ASSERT(condition)                                                                                      \
  ((condition) ? static_cast<void>(0) : ::baregpu::assertion_failed(#condition, __FILE__, __LINE__))
