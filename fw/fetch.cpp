#include "fw/fetch.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "fw/download.hpp"

#include <filesystem>
#include <optional>

namespace baregpu::fw {
namespace {

std::optional<Bytes> read_if_pinned(const std::string& path, const Pin& pin) {
  std::error_code error;
  if (std::filesystem::file_size(path, error) != pin.size) return std::nullopt;
  Bytes bytes = read_file(path, pin.size);
  if (!pin.matches(bytes)) return std::nullopt;
  return bytes;
}

} // namespace

std::string default_fetch_url() {
  return fmt::format("https://gitlab.com/kernel-firmware/linux-firmware/-/raw/{}", pinned_release());
}

Fetcher::Fetcher(std::string url, std::string directory) : url_(std::move(url)), directory_(std::move(directory)) {
  if (!url_.starts_with("http://") && !url_.starts_with("https://")) {
    fail(ErrorKind::usage, "'{}' is not an http:// or https:// address", url_);
  }
  if (directory_.empty()) fail(ErrorKind::usage, "the name of the output folder is empty");
  if (!url_.ends_with('/')) url_ += '/';
}

Bytes Fetcher::contents_of(const Pin& pin, FunctionRef<void(std::uint64_t)> progress) const {
  if (const auto twin = paths_.find(pin.sha256); twin != paths_.end()) {
    if (std::optional<Bytes> bytes = read_if_pinned(twin->second, pin)) return std::move(*bytes);
  }
  const std::string url = url_ + std::string(pin.stored_as.empty() ? pin.name : pin.stored_as);
  Bytes bytes = download(url, pin.size, progress);
  if (!pin.matches(bytes)) {
    fail(ErrorKind::firmware, "{}: {} gave {} bytes with the SHA-256 {}, not the pinned {} bytes with {}", pin.name,
         url, bytes.size(), to_hex(sha256(bytes)), pin.size, pin.sha256);
  }
  return bytes;
}

bool Fetcher::fetch(const Pin& pin, FunctionRef<void(std::uint64_t)> progress) {
  const std::filesystem::path path = std::filesystem::path(directory_) / pin.name;
  const bool needed = !read_if_pinned(path, pin);
  if (needed) {
    create_directories(path.parent_path());
    const Bytes bytes = contents_of(pin, progress);
    // Writing through a link would change the file of another name.
    std::error_code error;
    if (std::filesystem::is_symlink(path, error)) std::filesystem::remove(path, error);
    write_file(path, bytes);
  }
  paths_.emplace(pin.sha256, path);
  return needed;
}

} // namespace baregpu::fw
