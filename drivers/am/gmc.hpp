#pragma once

#include "drivers/am/hub.hpp"
#include "drivers/am/page_tables.hpp"
#include "drivers/am/soc.hpp"
#include "hcq/backend.hpp"

namespace baregpu::am {

class Gmc;

/// Memory with a GPU address. Destroying it takes the address out of the TLBs before the memory is freed.
class Mapping final : public hcq::Allocation {
public:
  ~Mapping() override;

  std::uint64_t address() const override { return address_.value; }
  bus::Window window() override { return window_; }
  std::uint64_t size() const { return size_; }
  bool is_in_vram() const { return !vram_.empty(); }

private:
  friend class Gmc;
  explicit Mapping(Gmc& gmc) : gmc_(gmc) {}

  Gmc& gmc_;
  mm::GpuAddress address_;
  std::uint64_t size_ = 0; ///< 0 until it is mapped.
  bus::Window window_;
  mm::AddressRange range_;
  std::vector<mm::VramBlock> vram_;
  std::unique_ptr<bus::DmaBuffer> dma_;
};

/// The memory controller: VRAM, the page tables and the hubs that walk them.
class Gmc : Pinned {
public:
  /// Touches no register and no VRAM.
  Gmc(Card& card, Soc& soc);

  mm::VramAllocator& vram() { return vram_; }
  /// Where faulting accesses go, as the card addresses it.
  std::uint64_t dummy_page() const { return setup_.dummy_page; }

  void start_mm_hubs();
  /// The graphics core's hubs exist only once its firmware has powered it up.
  void start_gc_hubs();
  /// After this, freeing memory does not touch the card, whose DMA must have been stopped.
  void detach() { attached_ = false; }

  std::unique_ptr<Mapping> allocate(std::uint64_t size, hcq::Use use);
  /// Maps host memory that someone else owns.
  std::unique_ptr<Mapping> map(std::span<const bus::DmaSegment> segments);

  /// Maps another card's allocation at the address that it has there. Null if this card cannot reach it.
  std::unique_ptr<Mapping> map_peer(const Mapping& other);

  /// Makes new mappings visible to the GPU. False if there were none.
  bool commit_tables();
  /// Makes new mappings, and all that the host has written to VRAM, visible to the GPU.
  void publish();

  struct Fault {
    HubFault details;
    Hub::Kind hub;
  };
  /// Clears the latched fault of every hub, and returns the first.
  std::optional<Fault> take_fault();

private:
  friend class Mapping;
  std::unique_ptr<Mapping> in_vram(std::uint64_t size, mm::PageFlags flags);
  std::unique_ptr<Mapping> in_host(std::uint64_t size);
  std::vector<mm::Extent> reach(const Mapping& other) const;
  void place(Mapping& mapping, std::span<const mm::Extent> extents, mm::PageFlags flags);
  void remove(const Mapping& mapping) noexcept;
  void invalidate_tlbs();

  Card& card_;
  Soc& soc_;
  bool host_memory_is_useful_;
  mm::VramAllocator vram_;
  PageTables format_;
  mm::AddressSpace space_;
  mm::VramBlock spare_pages_;
  std::unique_ptr<bus::DmaBuffer> host_dummy_page_;
  HubSetup setup_;
  std::vector<Hub> mm_hubs_;
  std::vector<Hub> gc_hubs_;
  bool attached_ = true;
};

} // namespace baregpu::am
