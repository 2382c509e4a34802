#pragma once

#include "base/bytes.hpp"

#include <initializer_list>
#include <string>
#include <utility>

namespace baregpu {

/// Owns a file descriptor.
class FileDescriptor {
public:
  FileDescriptor() = default;
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

private:
  int descriptor_ = -1;
};

/// Reads a whole file or pipe. ErrorKind::io if that fails, ErrorKind::bad_input if it is longer than `limit`.
Bytes read_file(const std::string& path, std::uint64_t limit);

/// Replaces a file so that readers, and a crash, see either the old contents or all the new ones.
void write_file(const std::string& path, ByteView contents);
void write_file(const std::string& path, std::initializer_list<ByteView> pieces);

/// Creates a folder and its missing parents.
void create_directories(const std::string& path);

bool file_exists(const std::string& path);

} // namespace baregpu
