#include "mock/nv/semaphore.hpp"

#include "base/bits.hpp"

#include <atomic>

namespace baregpu::mock::nv {

void check_semaphore_alignment(std::uint64_t address, std::uint64_t size) {
  if (address % size != 0) refuse("semaphore-alignment", "a semaphore of {} bytes lies at {:#x}", size, address);
}

void release(Card& card, VirtualMemory& memory, const Release& what) {
  const std::uint64_t size = what.is_64_bit || what.has_timestamp ? 8 : 4;
  check_semaphore_alignment(what.address, what.has_timestamp ? 16 : size);
  if (what.has_timestamp) memory.write(what.address + 8, object_bytes(timestamp(card)));
  // The driver may be another process, which must see the results before the value.
  std::atomic_thread_fence(std::memory_order_release);
  const std::uint64_t value = what.is_64_bit ? what.value : low32(what.value);
  memory.write(what.address, object_bytes(value).first(size));
}

std::uint64_t method_address(std::uint32_t upper, std::uint32_t lower, unsigned upper_bits, std::string_view method) {
  const std::uint64_t address = join32(upper, lower);
  if (upper > low_mask(upper_bits)) {
    refuse("address-too-wide", "{} holds addresses of {} bits, which {:#x} is not", method, 32 + upper_bits, address);
  }
  return address;
}

} // namespace baregpu::mock::nv
