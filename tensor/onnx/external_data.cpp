#include "tensor/onnx/external_data.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/models/input_file.hpp"

#include <climits>
#include <cstdlib>

namespace baregpu::onnx {
namespace {

std::string real_path(const std::string& path) {
  char resolved[PATH_MAX];
  if (::realpath(path.c_str(), resolved) == nullptr)
    fail(ErrorKind::io, "cannot read the external data {}: {}", path, describe_errno(errno));
  return resolved;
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

FilePart ExternalData::find(const std::string& location, std::uint64_t offset, std::uint64_t size) {
  FilePart part{resolve(location), offset, size};
  if (const std::uint64_t length = models::InputFile(part.path).size(); !fits_within(offset, size, length)) {
    fail(ErrorKind::bad_input, "the external data {} is truncated: it has {} bytes, and {} are needed at offset {}",
         part.path, length, size, offset);
  }
  if (size == 0) return part;
  auto& sizes = sizes_[part.path];
  const auto next = sizes.lower_bound(offset);
  if (next != sizes.end() && next->first == offset && next->second == size) return part;
  const bool meets_next = next != sizes.end() && next->first - offset < size;
  const bool meets_previous = next != sizes.begin() && offset - std::prev(next)->first < std::prev(next)->second;
  if (meets_next || meets_previous)
    fail(ErrorKind::bad_input, "the external data at offset {} of {} overlaps another tensor's", offset, location);
  sizes[offset] = size;
  return part;
}

} // namespace baregpu::onnx
