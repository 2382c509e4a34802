#include "fuzz/scratch.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/temporary_folder.hpp"
#include "fuzz/target.hpp"

#include <cerrno>
#include <fcntl.h>
#include <filesystem>
#include <unistd.h>

namespace baregpu::fuzz {

const std::string& scratch_folder() {
  static const TemporaryFolder folder;
  return folder.path();
}

void clear_scratch() {
  for (const auto& entry : std::filesystem::directory_iterator(scratch_folder())) std::filesystem::remove_all(entry);
}

// write_file() waits for the disk, which would take most of a run. So does ext4 for a file that was truncated.
std::string write_scratch(std::string_view name, ByteView contents) {
  std::string path = fmt::format("{}/{}", scratch_folder(), name);
  if (name.find('/') != std::string_view::npos) create_directories(path.substr(0, path.rfind('/')));
  ::unlink(path.c_str());
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file || ::write(file.get(), contents.data(), contents.size()) != std::ssize(contents)) {
    report_finding(fmt::format("cannot write {}: {}", path, describe_errno(errno)));
  }
  return path;
}

} // namespace baregpu::fuzz
