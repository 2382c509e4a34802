#include "base/log.hpp"

#include "base/environment.hpp"

#include <array>
#include <cstdio>
#include <exception>
#include <string_view>

namespace baregpu {
namespace {

constexpr std::array<std::string_view, 4> level_names{"error", "warning", "info", "debug"};

LogLevel chosen_level() {
  const auto name = environment::log_level();
  for (std::size_t i = 0; i < level_names.size(); ++i) {
    if (name == level_names[i]) return static_cast<LogLevel>(i);
  }
  return LogLevel::warning;
}

} // namespace

bool log_enabled(LogLevel level) {
  static const LogLevel chosen = chosen_level();
  return level <= chosen;
}

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept {
  try {
    if (!log_enabled(level)) return;
    fmt::print(stderr, "baregpu: {}: {}\n", level_names[static_cast<std::size_t>(level)], fmt::vformat(format, args));
  } catch (const std::exception&) {
    std::clearerr(stderr); // There is nowhere left to report that the log cannot be written.
  }
}

} // namespace baregpu
