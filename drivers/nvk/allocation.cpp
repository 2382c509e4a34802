#include "drivers/nvk/allocation.hpp"

#include "base/bits.hpp"
#include "base/log.hpp"
#include "hw/nv/ioctl.hpp"
#include "hw/nv/mmu.hpp"

namespace baregpu::nvk {
namespace {

using namespace hw::nv::r570;

bool is_on_host(hcq::Use use) { return use == hcq::Use::host || use == hcq::Use::signals; }

std::uint64_t page_size_for(std::uint64_t size, hcq::Use use) {
  return !is_on_host(use) && size >= mm::huge_page_size ? mm::huge_page_size : mm::page_size;
}

std::uint32_t create_memory(Card& card, std::uint64_t size, hcq::Use use) {
  namespace request = NV_MEMORY_ALLOCATION_PARAMS;
  const std::uint64_t page_size = page_size_for(size, use);
  const bool huge = page_size == mm::huge_page_size;
  std::uint32_t attributes = NVOS32_ATTR_PAGE_SIZE.make(huge ? NVOS32_ATTR_PAGE_SIZE_HUGE : NVOS32_ATTR_PAGE_SIZE_4KB) |
                             NVOS32_ATTR_PHYSICALITY.make(NVOS32_ATTR_PHYSICALITY_ALLOW_NONCONTIGUOUS);
  std::uint32_t more_attributes = NVOS32_ATTR2_ZBC.make(NVOS32_ATTR2_ZBC_PREFER_NO_ZBC) |
                                  NVOS32_ATTR2_PAGE_SIZE_HUGE.make(huge ? NVOS32_ATTR2_PAGE_SIZE_HUGE_2MB : 0);
  std::uint32_t flags = NVOS32_ALLOC_FLAGS_MAP_NOT_REQUIRED | NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED |
                        NVOS32_ALLOC_FLAGS_ALIGNMENT_FORCE | NVOS32_ALLOC_FLAGS_IGNORE_BANK_PLACEMENT;
  if (is_on_host(use)) {
    attributes |=
        NVOS32_ATTR_LOCATION.make(NVOS32_ATTR_LOCATION_PCI) | NVOS32_ATTR_COHERENCY.make(NVOS32_ATTR_COHERENCY_CACHED);
    more_attributes |= NVOS32_ATTR2_GPU_CACHEABLE.make(NVOS32_ATTR2_GPU_CACHEABLE_NO);
  } else {
    more_attributes |= NVOS32_ATTR2_GPU_CACHEABLE.make(NVOS32_ATTR2_GPU_CACHEABLE_YES);
    flags |= NVOS32_ALLOC_FLAGS_PERSISTENT_VIDMEM;
  }

  Bytes parameters(request::size_of);
  request::owner.write(parameters, card.client().root());
  request::type.write(parameters, NVOS32_TYPE_IMAGE);
  request::flags.write(parameters, flags);
  request::attr.write(parameters, attributes);
  request::attr2.write(parameters, more_attributes);
  request::format.write(parameters, hw::nv::NV_MMU_PTE_KIND_GENERIC_MEMORY);
  request::size.write(parameters, size);
  request::alignment.write(parameters, page_size);
  return card.client().create(card.device(), is_on_host(use) ? NV01_MEMORY_SYSTEM : NV01_MEMORY_LOCAL_USER, parameters,
                              fmt::format("allocating {} bytes", size));
}

} // namespace

Allocation::Allocation(Card& card, mm::AddressPool& addresses, std::uint64_t size, hcq::Use use)
    : card_(card), size_(align_up(size, page_size_for(size, use))),
      range_(addresses.reserve(size_, page_size_for(size, use))), handle_(create_memory(card, size_, use)) {
  try {
    card.reserve_addresses(address(), size_);
    reserved_ = true;
    card.map_for_gpu(address(), size_, handle_);
    if (use == hcq::Use::device) return;
    mapping_ = is_on_host(use)
                   ? card.map_from_host(handle_, size_)
                   : card.map_from_card(handle_, size_,
                                        NVOS33_FLAGS_CACHING_TYPE.make(NVOS33_FLAGS_CACHING_TYPE_WRITECOMBINED));
    window_ = mapping_->window().part(0, size);
  } catch (...) {
    release();
    throw;
  }
}

void Allocation::release() noexcept {
  try {
    mapping_.reset();
    if (reserved_) card_.release_addresses(address(), size_);
    card_.client().free(card_.device(), handle_, "freeing memory");
  } catch (const std::exception& error) {
    log(LogLevel::info, "{}", error.what());
  }
}

} // namespace baregpu::nvk
