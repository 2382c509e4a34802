#pragma once

#include "fw/manifest.hpp"
#include "fw/source.hpp"

namespace baregpu::fw {

enum class FileState {
  pinned,   ///< Well formed, with the manifest's hash.
  unpinned, ///< Well formed, with another hash.
  missing,
  damaged,
};

std::string_view to_string(FileState state);

struct FileReport {
  Pin pin;
  FileState state = FileState::missing;
  std::string origin;  ///< Empty if it could not be read.
  std::string problem; ///< Why this file fails the check; empty if it does not.
};

/// Checks the files of the named chips. With none named, a chip counts as installed, so that a missing file is a
/// problem, if most of its files are there.
std::vector<FileReport> verify(const Source& source, const std::vector<std::string>& chips);

} // namespace baregpu::fw
