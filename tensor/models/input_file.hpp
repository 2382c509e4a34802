#pragma once

#include "base/bits.hpp"
#include "base/file.hpp"

namespace baregpu::models {

/// The longest JSON file, other text file, or header of a weights file.
constexpr std::uint64_t max_text_size = 100_MiB;

/// A regular file, open for reading.
class InputFile {
public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  int descriptor() const { return descriptor_.get(); }

  /// Fills `out`, or throws that the file is truncated.
  void read(std::uint64_t offset, MutableBytes out) const;
  std::string text(std::uint64_t offset, std::uint64_t size) const;

private:
  std::string path_;
  FileDescriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// A whole file, without its byte-order mark and with LF for each CRLF.
std::string read_text(const std::string& path);

bool is_folder(const std::string& path);

} // namespace baregpu::models
