#pragma once

#include "base/bytes.hpp"
#include "base/pinned.hpp"

namespace baregpu::mock {

/// Zeroed memory of any size, such as a card's VRAM, that costs the host only the pages that are written.
class SparseMemory : Pinned {
public:
  explicit SparseMemory(std::uint64_t size);
  ~SparseMemory();

  std::uint64_t size() const { return bytes_.size(); }
  MutableBytes bytes() { return bytes_; }
  ByteView bytes() const { return bytes_; }

  /// Zeroes a range, and gives its whole pages back to the host.
  void zero(std::uint64_t offset, std::uint64_t size);

private:
  MutableBytes bytes_;
};

} // namespace baregpu::mock
