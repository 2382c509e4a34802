#include "base/mapping.hpp"

#include <sys/mman.h>

namespace baregpu {

SharedMapping::SharedMapping(int descriptor, std::uint64_t offset, std::uint64_t size, int flags) {
  flags |= MAP_SHARED | (descriptor < 0 ? MAP_ANONYMOUS : 0);
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, static_cast<off_t>(offset));
  if (start == MAP_FAILED) return;
  ::madvise(start, size, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(start), size};
}

SharedMapping::~SharedMapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

} // namespace baregpu
