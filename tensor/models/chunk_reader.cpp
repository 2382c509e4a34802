#include "tensor/models/chunk_reader.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/pinned.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fcntl.h>
#include <liburing.h>
#include <optional>
#include <sys/mman.h>

namespace baregpu::models {
namespace {

/// O_DIRECT wants offsets, sizes and addresses in whole blocks.
constexpr std::uint64_t block_size = 4_KiB;
/// One huge page, which a disk can fill with a single request.
constexpr std::uint64_t chunk_size = 2_MiB;
constexpr std::size_t slot_count = 8;

std::vector<Extent> chunks_over(std::span<const Extent> extents, std::uint64_t file_size) {
  std::vector<Extent> chunks;
  std::uint64_t covered = 0;
  for (const Extent& extent : extents) {
    while (extent.size != 0 && covered < std::min(extent.end(), file_size)) {
      const std::uint64_t offset = std::max(covered, align_down(extent.offset, block_size));
      covered = chunks.emplace_back(Extent{offset, std::min(chunk_size, file_size - offset)}).end();
    }
  }
  return chunks;
}

/// Slots that are filled in the background if the kernel allows, and otherwise when they are asked for.
class Slots : Pinned {
public:
  explicit Slots(const InputFile& file)
      : file_(file),
        memory_(static_cast<std::byte*>(std::aligned_alloc(chunk_size, slot_count * chunk_size)), std::free) {
    if (!memory_) throw std::bad_alloc();
    ::madvise(memory_.get(), slot_count * chunk_size, MADV_HUGEPAGE);
    const int status = io_uring_queue_init(slot_count, &ring_, 0);
    has_ring_ = uses_ring_ = status == 0;
    if (!has_ring_) {
      log(LogLevel::info, "no io_uring ({}), so {} gets plain reads", describe_errno(-status), file.path());
      return;
    }
    direct_ = FileDescriptor(::open(file.path().c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
  }

  ~Slots() {
    if (!has_ring_) return;
    while (in_flight_ > 0 && reap()) {
    }
    // The kernel may still write to memory whose reads could not be waited for.
    if (in_flight_ > 0) [[maybe_unused]]
      const std::byte* leaked = memory_.release();
    io_uring_queue_exit(&ring_);
  }

  std::string_view method() const { return uses_ring_ ? (direct_ ? "io_uring+O_DIRECT" : "io_uring") : "read"; }

  void start(std::size_t slot, Extent chunk) {
    results_[slot] = 0;
    if (!uses_ring_) return;
    io_uring_sqe* request = io_uring_get_sqe(&ring_);
    io_uring_prep_read(request, direct_ ? direct_.get() : file_.descriptor(), memory_.get() + (slot * chunk_size),
                       align_up(chunk.size, block_size), chunk.offset);
    request->user_data = slot;
    uses_ring_ = io_uring_submit(&ring_) == 1;
    if (!uses_ring_) return;
    results_[slot].reset();
    ++in_flight_;
  }

  ByteView finish(std::size_t slot, Extent chunk) {
    while (!results_[slot]) {
      if (!reap()) fail(ErrorKind::io, "io_uring stopped answering while reading {}", file_.path());
    }
    // Some file systems refuse only the read itself. A real error comes again from the plain read, with its name.
    if (*results_[slot] < 0) uses_ring_ = false;
    const MutableBytes bytes(memory_.get() + (slot * chunk_size), chunk.size);
    const std::uint64_t done = std::min<std::uint64_t>(std::max(*results_[slot], 0), chunk.size);
    file_.read(chunk.offset + done, bytes.subspan(done));
    return bytes;
  }

private:
  bool reap() {
    io_uring_cqe* completion = nullptr;
    const int status = io_uring_wait_cqe(&ring_, &completion);
    if (status != 0) return status == -EINTR;
    results_[completion->user_data] = completion->res;
    io_uring_cqe_seen(&ring_, completion);
    --in_flight_;
    return true;
  }

  const InputFile& file_;
  std::unique_ptr<std::byte, void (*)(void*)> memory_;
  FileDescriptor direct_;
  io_uring ring_{};
  bool has_ring_ = false;
  bool uses_ring_ = false;
  int in_flight_ = 0;
  /// Nothing while a read is in flight; then its length, or a negative errno.
  std::array<std::optional<int>, slot_count> results_;
};

} // namespace

std::string_view read_chunks(const InputFile& file, std::span<const Extent> extents,
                             FunctionRef<void(std::uint64_t, ByteView)> consume) {
  if (!extents.empty() && extents.back().end() > file.size())
    fail(ErrorKind::bad_input, "{} was truncated after its header was read", file.path());
  const std::vector<Extent> chunks = chunks_over(extents, file.size());
  Slots slots(file);
  std::size_t started = 0;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    for (; started < std::min(chunks.size(), i + slot_count); ++started)
      slots.start(started % slot_count, chunks[started]);
    consume(chunks[i].offset, slots.finish(i % slot_count, chunks[i]));
  }
  return slots.method();
}

} // namespace baregpu::models
