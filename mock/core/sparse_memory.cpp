#include "mock/core/sparse_memory.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

namespace baregpu::mock {

SparseMemory::SparseMemory(std::uint64_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    fail(ErrorKind::out_of_memory, "cannot reserve {} of address space for a mock: {}", format_size(size),
         describe_errno(errno));
  }
  // With huge pages, each scattered write would cost 2 MiB.
  ::madvise(start, size, MADV_NOHUGEPAGE);
  ::madvise(start, size, MADV_DONTDUMP);
  bytes_ = {static_cast<std::byte*>(start), size};
}

SparseMemory::~SparseMemory() { ::munmap(bytes_.data(), bytes_.size()); }

void SparseMemory::zero(std::uint64_t offset, std::uint64_t size) {
  const MutableBytes range = slice(bytes_, offset, size);
  static const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const std::uint64_t first = align_up(offset, page);
  const std::uint64_t last = align_down(offset + size, page);
  if (first >= last || ::madvise(bytes_.data() + first, last - first, MADV_DONTNEED) != 0) {
    std::memset(range.data(), 0, range.size());
    return;
  }
  std::memset(range.data(), 0, first - offset);
  std::memset(bytes_.data() + last, 0, offset + size - last);
}

} // namespace baregpu::mock
