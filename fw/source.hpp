#pragma once

#include "base/bytes.hpp"

#include <functional>
#include <optional>

namespace baregpu::fw {

/// The longest firmware file, before or after decompression.
inline constexpr std::uint64_t max_file_size = std::uint64_t{256} << 20;

struct File {
  std::string name;   ///< As in linux-firmware: "amdgpu/gc_11_0_0_mec.bin".
  std::string origin; ///< Where it came from, for messages. It holds the name.
  Bytes bytes;        ///< Decompressed.
};

/// Where a driver gets its firmware. In each folder it tries NAME, NAME.zst and NAME.xz, and follows links.
class Source {
public:
  using Supplier = std::function<std::optional<Bytes>(const std::string& name)>;

  /// A linux-firmware tree, as the only place.
  static Source directory(std::string path);
  /// What `fw fetch` has cached, then the folders that the kernel searches.
  static Source system();
  /// Files in memory, to which the manifest does not apply. `description` stands for a folder in messages.
  static Source supplied(std::string description, Supplier supplier);

  /// Nothing if the file is not there; ErrorKind::firmware if it is, but cannot be read or decompressed.
  std::optional<File> find(const std::string& name) const;
  /// Like find, but a missing file is ErrorKind::firmware too.
  File load(const std::string& name) const;

  /// Compares a well-formed file with the manifest. Other bytes draw a notice in the log, or in strict mode
  /// ErrorKind::firmware. Strict mode starts as BAREGPU_STRICT_FIRMWARE says, and always holds for NVIDIA's files.
  void check_hash(const File& file) const;
  void set_strict(bool strict) { strict_ = strict; }
  bool is_strict() const { return strict_; }

  /// Lets other files count as pinned. `vouches` is asked only about a file that the manifest does not know.
  void also_trust(std::function<bool(const File&)> vouches) { vouches_ = std::move(vouches); }
  bool vouches_for(const File& file) const { return vouches_ && vouches_(file); }

  /// The places that it searches, for messages.
  std::string describe() const;

private:
  Source(std::vector<std::string> folders, Supplier supplier);

  std::vector<std::string> folders_;
  Supplier supplier_;
  std::function<bool(const File&)> vouches_;
  bool strict_;
};

/// Reads a file, and decompresses it if it starts as zstd or xz does. Failure is ErrorKind::firmware.
Bytes read_firmware_file(const std::string& path);

/// Where `fw fetch` writes by default; nothing if the user has no cache folder.
std::optional<std::string> fetch_cache_directory();

} // namespace baregpu::fw
