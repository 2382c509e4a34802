#pragma once

#include "base/bytes.hpp"

#include <utility>

namespace baregpu {

/// Owns a shared, writable mmap. A forked child does not inherit it, so cannot reach a device or its DMA memory.
class SharedMapping {
public:
  SharedMapping() = default;
  /// Zeroed memory if `descriptor` is -1. `flags` are added to MAP_SHARED. If it fails, the object is empty and
  /// errno says why.
  SharedMapping(int descriptor, std::uint64_t offset, std::uint64_t size, int flags = 0);
  SharedMapping(SharedMapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  SharedMapping& operator=(SharedMapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~SharedMapping();

  explicit operator bool() const { return !bytes_.empty(); }
  MutableBytes bytes() const { return bytes_; }

private:
  MutableBytes bytes_;
};

} // namespace baregpu
