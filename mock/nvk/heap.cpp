#include "mock/nvk/heap.hpp"

#include "base/bits.hpp"
#include "hw/nv/rm.hpp"

namespace baregpu::mock::nvk {
namespace {

constexpr std::uint64_t most_host_memory = 64_GiB;

} // namespace

std::uint64_t Heap::vram_size() const { return align_down(board_.model.vram_size() - 448_MiB, huge_page); }

std::shared_ptr<Allocation> Heap::allocate_vram(std::uint64_t size, std::uint64_t alignment) {
  std::uint64_t start = align_up(huge_page, alignment);
  for (const auto& [used, length] : used_) {
    if (fits_within(start, size, used)) break;
    start = std::max(start, align_up(used + length, alignment));
  }
  if (!fits_within(start, size, vram_size())) refuse(NV_ERR_NO_MEMORY, "", "VRAM is full");
  used_[start] = size;
  return {new Allocation{in_vram(start), size, true}, [this](const Allocation* allocation) {
            board_.memory.clear(allocation->start.address, allocation->size);
            used_.erase(allocation->start.address);
            bar_bytes_ -= allocation->bar_bytes;
            delete allocation;
          }};
}

std::shared_ptr<Allocation> Heap::allocate_host(std::uint64_t size, bool is_gpu_cached) {
  if (size > most_host_memory) refuse(NV_ERR_NO_MEMORY, "", "the host has too little memory");
  auto memory = std::make_unique<SparseMemory>(size);
  const bus::BusAddress address = board_.card.host().map({.memory = memory->bytes(), .owner = this}).front().address;
  return {new Allocation{in_host(address.value), size, is_gpu_cached, std::move(memory)},
          [this, address](const Allocation* allocation) {
            board_.card.host().unmap(address);
            delete allocation;
          }};
}

void Heap::take_bar(Allocation& allocation, std::uint64_t size) {
  if (!fits_within(bar_bytes_, size, board_.card.bar(board_.model.vram_bar()).size)) {
    refuse(NV_ERR_NO_MEMORY, "", "BAR1 is full");
  }
  allocation.bar_bytes += size;
  bar_bytes_ += size;
}

} // namespace baregpu::mock::nvk
