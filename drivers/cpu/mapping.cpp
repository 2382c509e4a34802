#include "drivers/cpu/mapping.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <sys/mman.h>

namespace baregpu::cpu {

Mapping::Mapping(std::uint64_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail(ErrorKind::out_of_memory, "cpu cannot allocate {}: {}", format_size(size), describe_errno(errno));
  }
  bytes_ = {static_cast<std::byte*>(start), size};
  // Only advice: without huge pages, large tensors are slower but still right.
  if (size >= 4_MiB) ::madvise(start, size, MADV_HUGEPAGE);
}

Mapping::~Mapping() { ::munmap(bytes_.data(), bytes_.size()); }

void Mapping::make_executable() {
  if (::mprotect(bytes_.data(), bytes_.size(), PROT_READ | PROT_EXEC) != 0) {
    fail(ErrorKind::unsupported, "the host does not let a kernel's code run: {}", describe_errno(errno));
  }
  char* start = reinterpret_cast<char*>(bytes_.data());
  __builtin___clear_cache(start, start + bytes_.size());
}

} // namespace baregpu::cpu
