#include "tensor/models/input_file.hpp"

#include "base/fail.hpp"

#include <cerrno>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace baregpu::models {

// Without O_NONBLOCK, opening a pipe would wait for its writer.
InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!descriptor_ || ::fstat(descriptor(), &status) != 0 || ::fcntl(descriptor(), F_SETFL, 0) != 0)
    fail(ErrorKind::io, "cannot read {}: {}", path_, describe_errno(errno));
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::bad_input, "{} is not a regular file", path_);
  size_ = status.st_size;
}

void InputFile::read(std::uint64_t offset, MutableBytes out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(ErrorKind::io, "cannot read {}: {}", path_, describe_errno(errno));
    if (count == 0) fail(ErrorKind::bad_input, "{} is truncated: it ends before byte {}", path_, offset + out.size());
    offset += count;
    out = out.subspan(count);
  }
}

std::string InputFile::text(std::uint64_t offset, std::uint64_t size) const {
  std::string result(size, '\0');
  read(offset, std::as_writable_bytes(std::span(result)));
  return result;
}

std::string read_text(const std::string& path) {
  const InputFile file(path);
  if (file.size() > max_text_size)
    fail(ErrorKind::bad_input, "{} is longer than the limit of {} bytes", path, max_text_size);
  std::string text = file.text(0, file.size());
  std::size_t kept = 0;
  for (std::size_t i = text.starts_with("\xef\xbb\xbf") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

bool is_folder(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

} // namespace baregpu::models
