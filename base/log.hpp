#pragma once

#include <fmt/core.h>

namespace baregpu {

enum class LogLevel { error, warning, info, debug };

/// Whether BAREGPU_LOG asks for this level. The default is LogLevel::warning.
bool log_enabled(LogLevel level);
void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept;

/// Writes one line to standard error. Safe in destructors.
template <typename... Args> void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) noexcept {
  write_log(level, format, fmt::make_format_args(args...));
}

} // namespace baregpu
