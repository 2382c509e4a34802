#include "drivers/nv/memory.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "drivers/nv/page_format.hpp"
#include "drivers/nv/resources.hpp"
#include "hw/nv/registers.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;

/// Above what GSP keeps for itself, and above any address that was cut to 32 bits.
constexpr std::uint64_t first_address = 64_GiB;
constexpr std::uint64_t first_buffer_address = 192_GiB;

/// One for all cards, so that a buffer has the same address on each. Never destroyed: a static device may outlive it.
mm::AddressPool& shared_addresses() {
  static auto* const pool = new mm::AddressPool({first_address}, first_buffer_address - first_address);
  return *pool;
}

/// Far from the rings and signals, so that a kernel which overruns its buffer faults and does not corrupt those.
mm::AddressPool& buffer_addresses() {
  static auto* const pool =
      new mm::AddressPool({first_buffer_address}, (std::uint64_t{1} << Resources::address_bits) - first_buffer_address);
  return *pool;
}

bus::Window take_bar1(const Card& card, const Chip& chip, mm::VramAddress probe) {
  constexpr hw::Bits busy{0, 2};         // Pending and outstanding, in both kinds of status register.
  card.write(chip.traits.bar1.block, 0); // Physical mode, in VRAM.
  if (chip.traits.bar1.upper_half) card.write(*chip.traits.bar1.upper_half, 0);
  card.wait_for(chip.traits.bar1.status, busy, 0, step_timeout, "BAR1 to show VRAM");

  // The first write to VRAM can make GSP retrain a Thunderbolt link, which may not come back.
  constexpr std::uint32_t pattern = 0xba5e'6901;
  if (probe.value >= card.vram().size())
    fail(ErrorKind::unsupported, "BAR1 reaches none of the VRAM that GSP leaves free");
  card.vram().write32(probe.value, pattern);
  bus::memory_barrier();
  const std::uint32_t found = card.vram().read32(probe.value);
  card.check_link();
  if (found != pattern) fail(ErrorKind::device_fault, "VRAM reads back {:#x} through BAR1, not {:#x}", found, pattern);
  return card.vram();
}

} // namespace

Mapping::~Mapping() {
  try {
    memory_.unmap(*this);
  } catch (const std::exception& error) {
    log(LogLevel::info, "unmapping {:#x}: {}", address(), error.what());
  }
}

MemoryManager::MemoryManager(const Card& card, const Chip& chip, mm::VramAddress start, mm::VramAddress end)
    : card_(card), format_(page_format(chip.traits.mmu_version)), vram_(take_bar1(card, chip, start), start, end),

      tables_(format_, vram_) {}

std::unique_ptr<Mapping> MemoryManager::allocate(std::uint64_t size, hcq::Use use) {
  if (use == hcq::Use::visible || use == hcq::Use::commands) {
    return map(vram_.allocate(size, mm::Reach::visible), {}, mm::page_size);
  }
  Mapping::Backing backing;
  if (use == hcq::Use::device) {
    backing.vram = vram_.allocate_scattered(size);
    backing.addresses = buffer_addresses().reserve(size);
    const std::vector<mm::Extent> extents = mm::extents_of(backing.vram);
    return map(extents, {}, mm::page_size, std::move(backing));
  }
  backing.host = card_.function().allocate_dma(size, bus::DmaLayout::scattered);
  backing.window = backing.host->window();
  const std::vector<mm::Extent> extents = mm::extents_of(backing.host->segments());
  return map(extents, {.uncached = true}, mm::page_size, std::move(backing));
}

std::unique_ptr<Mapping> MemoryManager::map(mm::VramBlock block, mm::PageFlags flags, std::uint64_t alignment) {
  const mm::Extent extent = mm::Extent::of(block);
  Mapping::Backing backing{.window = block.window()};
  backing.vram.push_back(std::move(block));
  return map({&extent, 1}, flags, alignment, std::move(backing));
}

std::unique_ptr<Mapping> MemoryManager::map(std::span<const bus::DmaSegment> segments) {
  return map(mm::extents_of(segments), {.uncached = true}, mm::page_size, {});
}

std::unique_ptr<Mapping> MemoryManager::map(std::span<const mm::Extent> extents, mm::PageFlags flags,
                                            std::uint64_t alignment, Mapping::Backing backing) {
  std::uint64_t size = 0;
  for (const mm::Extent& extent : extents) size += extent.size;
  if (backing.addresses.size() == 0) backing.addresses = shared_addresses().reserve(size, alignment);
  const mm::GpuAddress address = backing.addresses.start();
  return install(std::make_unique<Mapping>(*this, address, size, std::move(backing)), extents, flags);
}

std::unique_ptr<Mapping> MemoryManager::map_peer(const Mapping& other) {
  const Card& owner = other.memory_.card_;
  const void* bus = card_.function().limits().shared_bus;
  if (bus == nullptr || bus != owner.function().limits().shared_bus) return nullptr;
  std::vector<mm::Extent> extents;
  if (other.backing_.host) extents = mm::extents_of(other.backing_.host->segments());
  const bus::BusAddress bar = owner.function().bar(owner.bars().vram).address;
  for (const mm::VramBlock& block : other.backing_.vram) {
    if (block.window().size() == 0) return nullptr;
    extents.push_back({mm::Aperture::peer_bar, bar.value + block.address().value, block.size()});
  }
  return install(std::make_unique<Mapping>(*this, other.address_, other.size_, Mapping::Backing{}), extents,
                 {.uncached = true});
}

std::unique_ptr<Mapping> MemoryManager::install(std::unique_ptr<Mapping> mapping, std::span<const mm::Extent> extents,
                                                mm::PageFlags flags) {
  tables_.map(mapping->address_, extents, flags);
  commit();
  return mapping;
}

void MemoryManager::unmap(const Mapping& mapping) {
  if (retired_) return;
  tables_.unmap(mapping.address_, mapping.size_);
  commit();
}

mm::VramBlock MemoryManager::zeroed_vram(std::uint64_t size, std::uint64_t alignment) {
  mm::VramBlock block = vram_.allocate(size, mm::Reach::visible, alignment);
  block.window().zero(0, block.size());
  return block;
}

std::vector<mm::VramAddress> MemoryManager::pin_tables(mm::GpuAddress address, std::size_t last_level) {
  std::vector<mm::VramAddress> tables = tables_.pin_tables(address, last_level);
  commit();
  return tables;
}

void MemoryManager::commit() {
  tables_.commit([&] { invalidate_tlbs(); });
}

void MemoryManager::invalidate_tlbs() const {
  constexpr std::uint32_t invalidate =
      NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE + NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE;
  // A read through BAR1 returns only when the writes before it are in VRAM.
  bus::memory_barrier();
  card_.vram().read32(root().value);
  card_.write(invalidate, NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_ALL_VA.make(1) |
                              NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_ALL_PDB.make(1) |
                              NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_SYS_MEMBAR.make(1) |
                              NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_TRIGGER.make(1));
  card_.wait_for(invalidate, NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_TRIGGER, 0, step_timeout, "the TLBs to empty");
}

} // namespace baregpu::nv
