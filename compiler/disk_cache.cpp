#include "compiler/disk_cache.hpp"

#include "base/bits.hpp"
#include "base/environment.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"

#include <baregpu/error.hpp>

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

namespace baregpu::compiler::disk_cache {
namespace {

constexpr std::string_view format_version = "baregpu cache 1\n";
constexpr std::uint64_t max_entry_size = 64_MiB;
/// Names are hashes, so one save in 256 has this start and pays for a look at the whole folder.
constexpr std::string_view trimming_prefix = "00";
constexpr std::uint64_t max_folder_size = 1_GiB;

/// What a file starts with. It covers the name too, so that an entry under another's name is a miss.
Bytes header_of(const std::string& name, ByteView contents) {
  Bytes header = copy_bytes(text_bytes(format_version));
  append(header, text_bytes(name));
  append(header, sha256(contents));
  return header;
}

std::string name_of(std::string_view key) { return to_hex(sha256(text_bytes(key))); }

} // namespace

std::optional<Bytes> find(std::string_view folder, std::string_view key) {
  const auto root = environment::cache_directory();
  if (!root) return std::nullopt;
  const std::string name = name_of(key);
  const std::string path = fmt::format("{}/{}/{}", *root, folder, name);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  try {
    const Bytes file = read_file(path, max_entry_size);
    const ByteView header = slice(ByteView(file), 0, format_version.size() + name.size() + sizeof(Sha256));
    const ByteView contents = ByteView(file).subspan(header.size());
    if (std::ranges::equal(header, header_of(name, contents))) return copy_bytes(contents);
    log(LogLevel::info, "ignoring {}: its checksum or version is wrong", path);
  } catch (const Error& error) {
    log(LogLevel::info, "ignoring {}: {}", path, error.what());
  }
  return std::nullopt;
}

void save(std::string_view folder, std::string_view key, ByteView contents) {
  const auto root = environment::cache_directory();
  if (!root) return;
  const std::string name = name_of(key);
  const std::string directory = fmt::format("{}/{}", *root, folder);
  try {
    create_directories(directory);
    write_file(directory + "/" + name, {header_of(name, contents), contents});
    if (name.starts_with(trimming_prefix)) trim(directory, max_folder_size);
  } catch (const Error& error) {
    log(LogLevel::info, "not caching in {}: {}", directory, error.what());
  }
}

void trim(const std::string& directory, std::uint64_t max_size) {
  struct Entry {
    std::time_t used;
    std::uint64_t size;
    std::string path;
  };
  std::vector<Entry> entries;
  std::error_code ignored;
  for (std::filesystem::directory_iterator each(directory, ignored), end; each != end; each.increment(ignored)) {
    struct stat status{};
    if (lstat(each->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    entries.push_back({std::max(status.st_atime, status.st_mtime), align_up(status.st_size, 4_KiB), each->path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  std::uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.size;
    if (total > max_size) std::filesystem::remove(entry.path, ignored);
  }
}

} // namespace baregpu::compiler::disk_cache
