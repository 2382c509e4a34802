#pragma once

#include "mock/core/queue_order.hpp"
#include "mock/nv/mmu.hpp"

namespace baregpu::mock::nv {

/// A semaphore release, as the host interface, the copy engine and the compute engine all make them.
struct Release {
  std::uint64_t address = 0;
  std::uint64_t value = 0;
  bool is_64_bit = false;
  /// Sixteen bytes are written: the value, widened, and then the time.
  bool has_timestamp = false;
};

void check_semaphore_alignment(std::uint64_t address, std::uint64_t size);
void release(Card& card, VirtualMemory& memory, const Release& what);

/// Joins the halves of an address, and refuses one whose upper half has more bits than the method holds.
std::uint64_t method_address(std::uint32_t upper, std::uint32_t lower, unsigned upper_bits, std::string_view method);

} // namespace baregpu::mock::nv
