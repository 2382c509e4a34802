#include "mock/core/sparse_memory.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <new>

namespace baregpu::mock {
namespace {

/// Zeroing this much takes less time than the system calls for a mapping of its own.
bool belongs_on_heap(std::uint64_t size) { return size != 0 && size <= 256_KiB; }
constexpr std::align_val_t heap_alignment{4_KiB};

} // namespace

SparseMemory::SparseMemory(std::uint64_t size) {
  if (belongs_on_heap(size)) {
    bytes_ = {static_cast<std::byte*>(::operator new(size, heap_alignment)), size};
    std::memset(bytes_.data(), 0, size);
    return;
  }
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

SparseMemory::~SparseMemory() {
  if (belongs_on_heap(size())) {
    ::operator delete(bytes_.data(), heap_alignment);
  } else {
    ::munmap(bytes_.data(), bytes_.size());
  }
}

void SparseMemory::zero(std::uint64_t offset, std::uint64_t size) {
  const MutableBytes range = slice(bytes_, offset, size);
  static const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const std::uint64_t first = align_up(offset, page);
  const std::uint64_t last = align_down(offset + size, page);
  if (belongs_on_heap(bytes_.size()) || first >= last ||
      ::madvise(bytes_.data() + first, last - first, MADV_DONTNEED) != 0) {
    std::memset(range.data(), 0, range.size());
    return;
  }
  std::memset(range.data(), 0, first - offset);
  std::memset(bytes_.data() + last, 0, offset + size - last);
}

} // namespace baregpu::mock
