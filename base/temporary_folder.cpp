#include "base/temporary_folder.hpp"

#include "base/fail.hpp"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

namespace baregpu {

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  if (error) fail(ErrorKind::io, "there is no folder for temporary files: {}", error.message());
  path_ = parent / "baregpu-XXXXXX";
  if (::mkdtemp(path_.data()) == nullptr) fail(ErrorKind::io, "cannot create {}: {}", path_, describe_errno(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

} // namespace baregpu
