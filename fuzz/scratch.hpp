#pragma once

#include "base/bytes.hpp"

namespace baregpu::fuzz {

/// The process's temporary folder, made by the first call and removed at exit. Forked children share it.
const std::string& scratch_folder();
/// Empties that folder, so that no input sees the files of another.
void clear_scratch();
/// Writes a file there and gives its path. `name` never comes from an input.
std::string write_scratch(std::string_view name, ByteView contents);

} // namespace baregpu::fuzz
