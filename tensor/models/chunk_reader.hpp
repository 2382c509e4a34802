#pragma once

#include "base/pinned.hpp"
#include "tensor/models/input_file.hpp"

#include <deque>
#include <memory>
#include <optional>

struct io_uring;

namespace baregpu::models {

/// Reads parts of a file into the caller's memory: in the background and past the page cache if the kernel allows,
/// and otherwise when they are asked for. The memory must outlive the reader.
class ChunkReader : Pinned {
public:
  /// O_DIRECT wants offsets, sizes and addresses in whole blocks.
  static constexpr std::uint64_t block_size = 4_KiB;
  static constexpr std::size_t max_pending = 16;

  explicit ChunkReader(const InputFile& file);
  ~ChunkReader();

  /// All in whole blocks, of which the last may pass the file's end.
  void start(std::uint64_t offset, MutableBytes into);
  /// Waits for the oldest read.
  void finish();
  /// "io_uring+O_DIRECT", "io_uring" or "read".
  std::string_view method() const;

private:
  struct Read {
    std::uint64_t offset;
    MutableBytes into;
    /// Nothing while it is in flight; then its length, or a negative errno.
    std::optional<int> result;
  };

  bool reap();

  const InputFile& file_;
  FileDescriptor direct_;
  std::unique_ptr<io_uring> ring_;
  bool uses_ring_ = false;
  int in_flight_ = 0;
  std::deque<Read> pending_;
};

} // namespace baregpu::models
