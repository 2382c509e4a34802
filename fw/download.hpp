#pragma once

#include "base/bytes.hpp"
#include "base/function_ref.hpp"

namespace baregpu::fw {

/// The body at an HTTP or HTTPS address, which must not be longer than `limit`. Failure is ErrorKind::io.
/// `progress` is told the count of bytes so far. libcurl is loaded by the first call.
Bytes download(const std::string& url, std::uint64_t limit, FunctionRef<void(std::uint64_t)> progress);

} // namespace baregpu::fw
