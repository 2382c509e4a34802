#include "base/fail.hpp"

#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

namespace baregpu {

std::string_view to_string(ErrorKind kind) noexcept {
  switch (kind) {
  case ErrorKind::usage: return "usage";
  case ErrorKind::bad_input: return "bad_input";
  case ErrorKind::firmware: return "firmware";
  case ErrorKind::io: return "io";
  case ErrorKind::unsupported: return "unsupported";
  case ErrorKind::out_of_memory: return "out_of_memory";
  case ErrorKind::timeout: return "timeout";
  case ErrorKind::device_fault: return "device_fault";
  case ErrorKind::device_lost: return "device_lost";
  case ErrorKind::unreachable: return "unreachable";
  case ErrorKind::check_failed: return "check_failed";
  }
  return "unknown";
}

Error::Error(ErrorKind kind, std::string message) : kind_(kind), message_(std::move(message)) {}

Error Error::within(std::string_view context) const { return {kind_, fmt::format("{}: {}", context, message_)}; }

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

std::string describe_errno(int code) { return std::generic_category().message(code); }

void assertion_failed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "baregpu: internal error at {}:{}: {}\n", file, line, condition);
  std::abort();
}

} // namespace baregpu
