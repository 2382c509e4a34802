#include "drivers/am/gmc.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace baregpu::am {
namespace {

constexpr std::uint64_t pool_size = std::uint64_t{1} << 43;

/// Every AMD card in the process draws from this, so that a buffer has one address on all of them.
mm::AddressPool& shared_addresses() {
  // Never destroyed: a device that a static object holds is closed after this function's own statics have gone.
  static auto* const pool = new mm::AddressPool(first_mapped_address, pool_size);
  return *pool;
}

/// Far from the rings and signals, so that a kernel which overruns its buffer faults and does not corrupt those.
mm::AddressPool& buffer_addresses() {
  static auto* const pool = new mm::AddressPool(first_mapped_address + pool_size, pool_size);
  return *pool;
}

mm::VramAddress end_of_usable_vram(const Card& card) {
  if (card.vram_size < 2 * card.chip().firmware_vram) {
    fail(ErrorKind::device_fault, "the card reports only {} of VRAM", format_size(card.vram_size));
  }
  return {card.vram_size - card.chip().firmware_vram};
}

bool is_host_memory_useful(const bus::BusLimits& limits) {
  return !limits.slow_round_trips && limits.dma_bytes >= 4_MiB;
}

} // namespace

Mapping::~Mapping() {
  if (size_ != 0) gmc_.remove(*this);
}

Gmc::Gmc(Card& card, Soc& soc)
    : card_(card), soc_(soc), host_memory_is_useful_(is_host_memory_useful(card.link.function().limits())),
      // The first page holds the boot record.
      vram_(card.vram, {mm::page_size}, end_of_usable_vram(card)),
      format_(card.chip().generation, card.physical_address({0})), space_(format_, vram_, first_mapped_address),
      spare_pages_(vram_.allocate(2 * mm::page_size, mm::Reach::visible)) {
  setup_.root_table = card.physical_address(space_.root());
  setup_.default_page = card.physical_address(spare_pages_.address());
  setup_.dummy_page = setup_.default_page + mm::page_size;
  if (host_memory_is_useful_) {
    host_dummy_page_ = card.link.function().allocate_dma(mm::page_size, bus::DmaLayout::scattered);
    setup_.dummy_page = host_dummy_page_->segments().front().address.value;
    setup_.dummy_page_is_host = true;
  }
}

void Gmc::start_mm_hubs() {
  // Neither kind of hub survives a reset, which may have come since the last call.
  mm_hubs_.clear();
  gc_hubs_.clear();
  space_.rewrite_all();
  publish();
  for (const Registers& registers : card_.mmhub()) {
    const Hub& hub = mm_hubs_.emplace_back(card_.link, registers, Hub::Kind::mm, card_.chip().generation);
    hub.start(card_, setup_);
    hub.invalidate_tlb();
  }
}

void Gmc::start_gc_hubs() {
  for (const Registers& registers : card_.gc()) {
    const Hub& hub = gc_hubs_.emplace_back(card_.link, registers, Hub::Kind::gc, card_.chip().generation);
    hub.start(card_, setup_);
    hub.invalidate_tlb();
  }
}

void Gmc::invalidate_tlbs() {
  for (const Hub& hub : gc_hubs_) hub.invalidate_tlb();
  // Of the MM hubs' clients, only SDMA is given mapped addresses.
  if (card_.sdma().empty()) return;
  for (const Hub& hub : mm_hubs_) hub.invalidate_tlb();
}

bool Gmc::commit_tables() {
  bool flushed = false;
  space_.commit([&] {
    soc_.flush_hdp();
    flushed = true;
    invalidate_tlbs();
  });
  return flushed;
}

void Gmc::publish() {
  if (!commit_tables()) soc_.flush_hdp();
}

void Gmc::place(Mapping& mapping, std::span<const mm::Extent> extents, mm::PageFlags flags) {
  std::uint64_t size = 0;
  for (const mm::Extent& extent : extents) size += extent.size;
  if (mapping.range_.size() == 0) mapping.range_ = shared_addresses().reserve(size);
  mapping.address_ = mapping.range_.start();
  space_.map(mapping.address_, extents, flags);
  mapping.size_ = size;
}

void Gmc::remove(const Mapping& mapping) noexcept {
  space_.unmap(mapping.address_, mapping.size_);
  if (!attached_) return;
  try {
    publish();
  } catch (const Error& error) {
    // The memory is about to be freed with its address perhaps still in a TLB. The next wait reports the failure.
    log(LogLevel::debug, "cannot unmap {:#x}: {}", mapping.address(), error.what());
    try {
      card_.link.set_bus_master(false);
    } catch (const Error&) {
      attached_ = false;
    }
  }
}

std::unique_ptr<Mapping> Gmc::in_vram(std::uint64_t size, mm::PageFlags flags) {
  std::unique_ptr<Mapping> mapping(new Mapping(*this));
  const std::uint64_t alignment = size >= mm::huge_page_size ? mm::huge_page_size : mm::page_size;
  mapping->window_ = mapping->vram_.emplace_back(vram_.allocate(size, mm::Reach::visible, alignment)).window();
  place(*mapping, mm::extents_of(mapping->vram_), flags);
  return mapping;
}

std::unique_ptr<Mapping> Gmc::in_host(std::uint64_t size) {
  std::unique_ptr<Mapping> mapping(new Mapping(*this));
  mapping->dma_ = card_.link.function().allocate_dma(size, bus::DmaLayout::scattered);
  mapping->window_ = mapping->dma_->window();
  place(*mapping, mm::extents_of(mapping->dma_->segments()), {.uncached = true});
  return mapping;
}

std::unique_ptr<Mapping> Gmc::allocate(std::uint64_t size, hcq::Use use) {
  switch (use) {
  case hcq::Use::device: break;
  case hcq::Use::visible: return in_vram(size, {.uncached = true});
  case hcq::Use::host:
  case hcq::Use::signals: return host_memory_is_useful_ ? in_host(size) : in_vram(size, {.uncached = true});
  case hcq::Use::commands:
    // The GPU reads VRAM sooner than host memory, but a small BAR may be full.
    try {
      return in_vram(size, {.uncached = true});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::out_of_memory || !host_memory_is_useful_) throw;
      return in_host(size);
    }
  }
  std::unique_ptr<Mapping> mapping(new Mapping(*this));
  mapping->vram_ = vram_.allocate_scattered(size);
  mapping->range_ = buffer_addresses().reserve(size);
  place(*mapping, mm::extents_of(mapping->vram_), {});
  return mapping;
}

std::unique_ptr<Mapping> Gmc::map(std::span<const bus::DmaSegment> segments) {
  std::unique_ptr<Mapping> mapping(new Mapping(*this));
  place(*mapping, mm::extents_of(segments), {.uncached = true});
  return mapping;
}

std::vector<mm::Extent> Gmc::reach(const Mapping& other) const {
  const Card& owner = other.gmc_.card_;
  const void* bus = card_.link.function().limits().shared_bus;
  const bool same_bus = bus != nullptr && bus == owner.link.function().limits().shared_bus;
  if (other.dma_) return same_bus ? mm::extents_of(other.dma_->segments()) : std::vector<mm::Extent>();

  // A machine has one hive at most.
  const bool linked = card_.hive().size > 1 && owner.hive().size == card_.hive().size;
  const bus::BarInfo bar = owner.link.function().bar(vram_bar);
  std::vector<mm::Extent> extents;
  for (const mm::VramBlock& block : other.vram_) {
    if (linked) {
      extents.push_back({mm::Aperture::peer_link, owner.physical_address(block.address()), block.size()});
    } else if (same_bus && block.window().size() != 0 && format_.can_address(bar.address.value + bar.size - 1)) {
      extents.push_back({mm::Aperture::peer_bar, bar.address.value + block.address().value, block.size()});
    } else {
      return {};
    }
  }
  return extents;
}

std::unique_ptr<Mapping> Gmc::map_peer(const Mapping& other) {
  const std::vector<mm::Extent> extents = reach(other);
  if (extents.empty()) return nullptr;
  std::unique_ptr<Mapping> mapping(new Mapping(*this));
  mapping->address_ = other.address_;
  space_.map(other.address_, extents, {.uncached = true});
  mapping->size_ = other.size_;
  return mapping;
}

std::optional<Gmc::Fault> Gmc::take_fault() {
  std::optional<Fault> first;
  const auto take = [&](std::span<const Hub> hubs, Hub::Kind kind) {
    for (const Hub& hub : hubs) {
      if (const auto fault = hub.take_fault(); fault && !first) first = Fault{*fault, kind};
    }
  };
  take(gc_hubs_, Hub::Kind::gc);
  take(mm_hubs_, Hub::Kind::mm);
  return first;
}

} // namespace baregpu::am
