#include "tensor/onnx/external_data.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/text.hpp"

#include <climits>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace baregpu::onnx {
namespace {

[[noreturn]] void fail_to_read(const std::string& path) {
  fail(ErrorKind::io, "cannot read the external data {}: {}", path, describe_errno(errno));
}

std::string real_path(const std::string& path) {
  char resolved[PATH_MAX];
  if (::realpath(path.c_str(), resolved) == nullptr) fail_to_read(path);
  return resolved;
}

Bytes read_piece(const std::string& path, std::uint64_t offset, std::uint64_t size) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::bad_input, "the external data {} is not a regular file", path);
  const auto length = static_cast<std::uint64_t>(status.st_size);
  if (offset > length || size > length - offset) {
    fail(ErrorKind::bad_input, "the external data {} is truncated: it has {} bytes, and {} are needed at offset {}",
         path, length, size, offset);
  }
  Bytes bytes(size);
  for (std::uint64_t done = 0; done < size;) {
    const ssize_t count = ::pread(file.get(), &bytes[done], size - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_read(path);
    if (count == 0) fail(ErrorKind::bad_input, "the external data {} shrank while it was read", path);
    done += count;
  }
  return bytes;
}

} // namespace

ExternalData::ExternalData(const std::string& model_path) : folder_(model_path.substr(0, model_path.rfind('/') + 1)) {
  if (folder_.empty()) folder_ = "./";
}

std::string ExternalData::resolve(const std::string& location) const {
  if (location.empty() || location.find('\0') != std::string::npos)
    fail(ErrorKind::bad_input, "the external data has no valid location");
  const auto refuse = [&] { fail(ErrorKind::bad_input, "the external data {} leaves the model's folder", location); };
  if (location.starts_with('/')) refuse();
  int depth = 0;
  for (const std::string_view part : split(location, '/')) {
    if (!part.empty() && part != ".") depth += part == ".." ? -1 : 1;
    if (depth < 0) refuse();
  }
  std::string root = real_path(folder_);
  if (!root.ends_with('/')) root += '/';
  std::string path = real_path(folder_ + location);
  if (!(path + '/').starts_with(root)) refuse();
  return path;
}

std::shared_ptr<const Bytes> ExternalData::read(const std::string& location, std::uint64_t offset, std::uint64_t size) {
  const std::string path = resolve(location);
  if (size == 0) return std::make_shared<const Bytes>();
  auto& pieces = pieces_[path];
  const auto next = pieces.lower_bound(offset);
  if (next != pieces.end() && next->first == offset && next->second->size() == size) return next->second;
  const bool meets_next = next != pieces.end() && next->first - offset < size;
  const bool meets_previous =
      next != pieces.begin() && offset - std::prev(next)->first < std::prev(next)->second->size();
  if (meets_next || meets_previous)
    fail(ErrorKind::bad_input, "the external data at offset {} of {} overlaps another tensor's", offset, location);
  return pieces[offset] = std::make_shared<const Bytes>(read_piece(path, offset, size));
}

} // namespace baregpu::onnx
