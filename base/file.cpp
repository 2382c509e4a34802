#include "base/file.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>
#include <unistd.h>

namespace baregpu {
namespace {

[[noreturn]] void fail_io(std::string_view action, const std::string& path) {
  fail(ErrorKind::io, "cannot {} {}: {}", action, path, describe_errno(errno));
}

[[noreturn]] void fail_too_long(const std::string& path, std::uint64_t limit) {
  fail(ErrorKind::bad_input, "{} is longer than the limit of {} bytes", path, limit);
}

void write_pieces(const FileDescriptor& file, std::initializer_list<ByteView> pieces, const std::string& path) {
  for (ByteView rest : pieces) {
    while (!rest.empty()) {
      const ssize_t written = ::write(file.get(), rest.data(), rest.size());
      if (written < 0 && errno != EINTR) fail_io("write", path);
      if (written > 0) rest = rest.subspan(static_cast<std::size_t>(written));
    }
  }
}

/// The file that a chain of symbolic links ends at, so that replacing it keeps the links.
std::string link_target(const std::string& path) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(path, error);
  return error ? path : target.string();
}

} // namespace

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Bytes read_file(const std::string& path, std::uint64_t limit) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail_io("read", path);
  const auto stated_size = static_cast<std::uint64_t>(status.st_size);
  if (S_ISREG(status.st_mode) && stated_size > limit) fail_too_long(path, limit);

  // Pipes and sysfs files do not state their size, so read until the end either way.
  Bytes contents(std::max(stated_size + 1, 4_KiB));
  std::size_t size = 0;
  while (true) {
    if (size == contents.size()) contents.resize(size * 2);
    const ssize_t count = ::read(file.get(), contents.data() + size, contents.size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_io("read", path);
    if (count > 0) size += static_cast<std::size_t>(count);
    if (size > limit) fail_too_long(path, limit);
  }
  contents.resize(size);
  return contents;
}

void write_file(const std::string& path, ByteView contents) { write_file(path, {contents}); }

void write_file(const std::string& path, std::initializer_list<ByteView> pieces) {
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    // A pipe or /dev/null is written to, never replaced.
    const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file) fail_io("write", path);
    write_pieces(file, pieces, path);
    return;
  }

  static std::atomic<unsigned> serial;
  const std::string target = link_target(path);
  const std::string temporary = fmt::format("{}.{}-{}-{}.part", target, ::getpid(), ::time(nullptr), serial++);
  const mode_t mode = exists ? status.st_mode & 0777 : 0666;
  const FileDescriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file) fail_io("write", path);
  try {
    write_pieces(file, pieces, path);
    if (::fsync(file.get()) != 0 || ::rename(temporary.c_str(), target.c_str()) != 0) fail_io("write", path);
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

void create_directories(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail(ErrorKind::io, "cannot create the folder {}: {}", path, error.message());
}

bool file_exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

} // namespace baregpu
