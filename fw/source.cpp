#include "fw/source.hpp"

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "fw/decompress.hpp"
#include "fw/manifest.hpp"
#include "fw/nv_firmware.hpp"

#include <atomic>
#include <cerrno>
#include <sys/stat.h>
#include <sys/utsname.h>

namespace baregpu::fw {
namespace {

/// False for a dangling link too. A pipe would block the read for ever, so only regular files pass.
bool is_present(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno == ENOENT || errno == ENOTDIR) return false;
    fail(ErrorKind::firmware, "cannot read {}: {}", path, describe_errno(errno));
  }
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::firmware, "{} is not a regular file", path);
  return true;
}

} // namespace

Source::Source(std::vector<std::string> folders, Supplier supplier)
    : folders_(std::move(folders)), supplier_(std::move(supplier)),
      strict_(environment::strict_firmware().value_or("0") != "0") {}

Source Source::directory(std::string path) {
  if (path.empty()) fail(ErrorKind::usage, "the name of the firmware folder is empty");
  return {{std::move(path)}, nullptr};
}

Source Source::system() {
  std::vector<std::string> folders;
  if (const auto cache = fetch_cache_directory()) folders.push_back(*cache);
  utsname kernel{};
  ::uname(&kernel);
  for (const std::string folder : {"/lib/firmware/updates", "/lib/firmware"}) {
    folders.push_back(folder + "/" + kernel.release);
    folders.push_back(folder);
  }
  folders.emplace_back("/usr/lib/firmware");
  return {std::move(folders), nullptr};
}

Source Source::supplied(std::string description, Supplier supplier) {
  return {{std::move(description)}, std::move(supplier)};
}

std::optional<File> Source::find(const std::string& name) const {
  if (supplier_) {
    std::optional<Bytes> bytes = supplier_(name);
    if (!bytes) return std::nullopt;
    return File{name, fmt::format("{} ({})", name, describe()), std::move(*bytes)};
  }
  for (const std::string& folder : folders_) {
    for (const std::string_view suffix : {"", ".zst", ".xz"}) {
      const std::string path = fmt::format("{}/{}{}", folder, name, suffix);
      if (is_present(path)) return File{name, path, read_firmware_file(path)};
    }
  }
  return std::nullopt;
}

File Source::load(const std::string& name) const {
  std::optional<File> file = find(name);
  if (!file) {
    fail(ErrorKind::firmware, "{} is missing: not found in {}{}", name, describe(),
         folders_.size() > 1 ? "; install linux-firmware or run `baregpu fw fetch`" : "");
  }
  return std::move(*file);
}

void Source::check_hash(const File& file) const {
  if (supplier_ || is_pinned(file.name, file.bytes) || vouches_for(file)) return;
  const std::string message = fmt::format("{}: its SHA-256 {} is not the one pinned from linux-firmware {}",
                                          file.origin, to_hex(sha256(file.bytes)), pinned_release());
  if (is_always_strict(file.name)) {
    fail(ErrorKind::firmware, "{}; an intact file of version {} is needed", message, gsp_version);
  }
  if (strict_) fail(ErrorKind::firmware, "{}, which strict mode requires", message);
  // Another release differs in most of its files, and one line says enough.
  static std::atomic_flag noticed;
  log(noticed.test_and_set() ? LogLevel::info : LogLevel::warning, "{}; it is well formed, so it is used", message);
}

std::string Source::describe() const { return join(folders_, ", "); }

Bytes read_firmware_file(const std::string& path) {
  Bytes bytes;
  try {
    bytes = read_file(path, max_file_size);
  } catch (const Error& error) {
    throw Error(ErrorKind::firmware, error.what());
  }
  try {
    return decompress(std::move(bytes), max_file_size);
  } catch (const Error& error) {
    fail(ErrorKind::firmware, "{}: {}", path, error.what());
  }
}

std::optional<std::string> fetch_cache_directory() {
  const auto cache = environment::cache_directory();
  return cache ? std::optional(*cache + "/firmware") : std::nullopt;
}

} // namespace baregpu::fw
