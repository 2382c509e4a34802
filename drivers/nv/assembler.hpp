#pragma once

#include "base/bytes.hpp"

namespace baregpu::nv {

/// Makes a cubin for sm_`architecture` with ptxas or nvJitLink, or takes it from the cache on disk.
/// ErrorKind::bad_input carries the assembler's complaint; ErrorKind::unsupported says what to install.
Bytes assemble(std::string_view ptx, std::uint32_t architecture);

} // namespace baregpu::nv
