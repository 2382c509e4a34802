#pragma once

#include "base/bytes.hpp"

#include <optional>

namespace baregpu::amdgcn {

/// "file:line" for the code `offset` bytes from a kernel's entry, from the DWARF line table of a code object, linked
/// or not. Nothing if there is none, or it is damaged.
std::optional<std::string> source_line(ByteView code_object, std::string_view kernel, std::int64_t offset);

} // namespace baregpu::amdgcn
