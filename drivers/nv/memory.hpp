#pragma once

#include "drivers/mm/address_space.hpp"
#include "drivers/nv/chip.hpp"
#include "hcq/backend.hpp"

namespace baregpu::nv {

class MemoryManager;

/// Pages at a GPU address, with whatever owns them. Destroying it unmaps them and then frees them.
class Mapping final : public hcq::Allocation {
public:
  /// Empty for another card's memory.
  struct Backing {
    mm::AddressRange addresses;
    std::vector<mm::VramBlock> vram;
    std::unique_ptr<bus::DmaBuffer> host;
    bus::Window window;
  };

  Mapping(MemoryManager& memory, mm::GpuAddress address, std::uint64_t size, Backing backing)
      : memory_(memory), address_(address), size_(size), backing_(std::move(backing)) {}
  ~Mapping() override;

  std::uint64_t address() const override { return address_.value; }
  bus::Window window() override { return backing_.window; }
  /// Of memory that was made from one block.
  mm::VramAddress vram_address() const { return backing_.vram.front().address(); }

private:
  friend class MemoryManager;
  MemoryManager& memory_;
  mm::GpuAddress address_;
  std::uint64_t size_;
  Backing backing_;
};

/// The card's VRAM and its one tree of page tables, which all channels use.
class MemoryManager : Pinned {
public:
  /// Takes BAR1 over from GSP, so that it shows VRAM from address 0.
  MemoryManager(const Card& card, const Chip& chip, mm::VramAddress start, mm::VramAddress end);

  std::unique_ptr<Mapping> allocate(std::uint64_t size, hcq::Use use);
  std::unique_ptr<Mapping> map(mm::VramBlock block, mm::PageFlags flags, std::uint64_t alignment);
  /// For host memory that something else owns.
  std::unique_ptr<Mapping> map(std::span<const bus::DmaSegment> segments);
  /// Maps another card's memory at the address that it has there. Null if the bus or its BAR does not reach it.
  std::unique_ptr<Mapping> map_peer(const Mapping& other);

  mm::VramAllocator& vram() { return vram_; }
  mm::VramBlock zeroed_vram(std::uint64_t size, std::uint64_t alignment = mm::page_size);

  std::span<const mm::Level> levels() const { return format_.levels(); }
  mm::VramAddress root() const { return tables_.root(); }
  /// See mm::AddressSpace::pin_tables.
  std::vector<mm::VramAddress> pin_tables(mm::GpuAddress address, std::size_t last_level);

  /// From now on the card is left alone: nothing runs on it.
  void retire() { retired_ = true; }

private:
  friend class Mapping;
  std::unique_ptr<Mapping> map(std::span<const mm::Extent> extents, mm::PageFlags flags, std::uint64_t alignment,
                               Mapping::Backing backing);
  std::unique_ptr<Mapping> install(std::unique_ptr<Mapping> mapping, std::span<const mm::Extent> extents,
                                   mm::PageFlags flags);
  void unmap(const Mapping& mapping);
  void commit();
  void invalidate_tlbs() const;

  const Card& card_;
  const mm::PageTableFormat& format_;
  mm::VramAllocator vram_;
  mm::AddressSpace tables_;
  bool retired_ = false;
};

} // namespace baregpu::nv
