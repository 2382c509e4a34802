#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace baregpu {

/// Why an operation failed. Later releases may add kinds.
enum class ErrorKind {
  usage,         ///< The caller asked for something that makes no sense.
  bad_input,     ///< A file or message is malformed, or past a stated limit.
  firmware,      ///< A firmware file is missing, damaged or of the wrong version.
  io,            ///< The host refused to read or write a file.
  unsupported,   ///< The request is well formed, but this build or device cannot do it.
  out_of_memory, ///< The device stays usable.
  timeout,       ///< The device did not do something before its deadline.
  device_fault,  ///< The device reported a fault, or answered wrongly.
  device_lost,   ///< The device stopped answering. This is permanent.
  unreachable,   ///< The device cannot be opened.
  check_failed,  ///< A result was wrong, or a mock saw a violation.
};

/// The enumerator's name, such as "device_lost".
std::string_view to_string(ErrorKind kind) noexcept;

/// The only exception type that baregpu throws, apart from std::bad_alloc.
class Error : public std::exception {
public:
  Error(ErrorKind kind, std::string message);

  ErrorKind kind() const noexcept { return kind_; }
  const char* what() const noexcept override { return message_.c_str(); }

  /// The same error, with "context: " before its message.
  Error within(std::string_view context) const;

private:
  ErrorKind kind_;
  std::string message_;
};

} // namespace baregpu
