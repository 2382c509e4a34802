#include "base/fail.hpp"
#include "fw/download.hpp"

namespace baregpu::fw {

Bytes download(const std::string& /*url*/, std::uint64_t /*limit*/, FunctionRef<void(std::uint64_t)> /*progress*/) {
  fail(ErrorKind::unsupported,
       "this build cannot download: install libcurl4-openssl-dev and build with -Dcurl=enabled");
}

} // namespace baregpu::fw
