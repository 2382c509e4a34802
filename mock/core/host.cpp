#include "mock/core/host.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "mock/core/card.hpp"

#include <algorithm>

namespace baregpu::mock {
namespace {

constexpr std::uint64_t page_size = bus::dma_page_size;
// Above 4 GiB, so that a dropped high half shows, and inside the 39 bits that small IOMMUs translate.
constexpr std::uint64_t first_dma_address = 0x12'3400'0000;
constexpr std::uint64_t dma_address_limit = std::uint64_t{1} << 39;

std::uint64_t size_on_bus(const Host::Mapping& mapping) { return mapping.memory.size() * (mapping.scattered ? 2 : 1); }

} // namespace

Host::Ranges::const_iterator Host::first_overlap(std::uint64_t address, std::uint64_t size) const {
  const auto after = ranges_.upper_bound(address);
  if (after != ranges_.begin()) {
    const auto before = std::prev(after);
    if (address - before->first < before->second.size) return before;
  }
  return after != ranges_.end() && after->first - address < size ? after : ranges_.end();
}

void Host::drop_revoked(std::uint64_t address, std::uint64_t size) {
  for (auto range = first_overlap(address, size); range != ranges_.end() && range->second.revoked;) {
    ranges_.erase(range);
    range = first_overlap(address, size);
  }
}

std::uint64_t Host::find_gap(std::uint64_t size) {
  for (std::uint64_t address : {std::max(next_dma_, first_dma_address), first_dma_address}) {
    while (fits_within(address, size, dma_address_limit)) {
      drop_revoked(address, size);
      const auto used = first_overlap(address, size);
      if (used == ranges_.end()) return address;
      address = used->first + used->second.size + page_size;
    }
  }
  fail(ErrorKind::out_of_memory, "the mock's IOMMU has no room for {} more bytes", size);
}

std::vector<bus::DmaSegment> Host::map(const Mapping& mapping) {
  BAREGPU_ASSERT(!mapping.memory.empty() && mapping.memory.size() % page_size == 0);
  const std::uint64_t size = size_on_bus(mapping);
  const bus::BusAddress start{find_gap(size)};
  ranges_.emplace(start.value, Range{mapping, size});
  next_dma_ = start.value + size + page_size;
  if (!mapping.scattered) return {{start, size}};

  std::vector<bus::DmaSegment> segments;
  segments.reserve(mapping.memory.size() / page_size);
  for (std::uint64_t end = size; end != 0; end -= 2 * page_size) {
    segments.push_back({start + (end - (2 * page_size)), page_size});
  }
  return segments;
}

bool Host::map_at(bus::BusAddress address, const Mapping& mapping) {
  const std::uint64_t size = size_on_bus(mapping);
  if (size == 0 || (address.value | size) % page_size != 0 || address.value + size < address.value) return false;
  drop_revoked(address.value, size);
  if (first_overlap(address.value, size) != ranges_.end()) return false;
  ranges_.emplace(address.value, Range{mapping, size});
  return true;
}

void Host::unmap(bus::BusAddress address, std::uint64_t size) {
  for (auto range = first_overlap(address.value, size); range != ranges_.end();) {
    for (Card* card : cards_) card->on_dma_unmap({range->first}, range->second.size);
    ranges_.erase(range);
    range = first_overlap(address.value, size);
  }
}

void Host::revoke(const void* owner) {
  for (auto& [address, range] : ranges_) {
    if (range.revoked || range.mapping.owner != owner) continue;
    range.revoked = true;
    for (Card* card : cards_) card->on_dma_unmap({address}, range.size);
  }
}

Host::Page Host::find_page(bus::BusAddress address) const {
  const auto found = first_overlap(address.value, 1);
  if (found == ranges_.end()) return {};
  const Range& range = found->second;
  if (range.revoked) return {.revoked = true};
  std::uint64_t offset = address.value - found->first;
  if (range.mapping.scattered) {
    const std::uint64_t slot = offset / page_size;
    if (slot % 2 != 0) return {};
    offset = range.mapping.memory.size() - (((slot / 2) + 1) * page_size) + (offset % page_size);
  }
  return {range.mapping.memory.data() + offset, range.mapping.readable, range.mapping.writable};
}

void Host::plug(Card& card) { cards_.push_back(&card); }
void Host::unplug(Card& card) { std::erase(cards_, &card); }

bus::BusAddress Host::place_bar(std::uint64_t size, bool is_64_bit) {
  // Small BARs go below 4 GiB, so that they do not waste the alignment of large ones.
  const bool high = is_64_bit && size >= 64_MiB;
  std::uint64_t& next = high ? next_high_bar_ : next_low_bar_;
  const std::uint64_t address = align_up(next, size);
  if (!fits_within(address, size, high ? std::uint64_t{1} << 46 : 4_GiB)) {
    fail(ErrorKind::unreachable, "the mock host has no room for another card's BARs");
  }
  next = address + size;
  return {address};
}

std::optional<Host::BarTarget> Host::find_bar(bus::BusAddress address) const {
  for (Card* card : cards_) {
    for (const BarDescription& description : card->description().bars) {
      const bus::BarInfo bar = card->bar(description.index);
      if (bar.address.value != 0 && address.value - bar.address.value < bar.size) {
        return BarTarget{card, description.index, address.value - bar.address.value};
      }
    }
  }
  return std::nullopt;
}

} // namespace baregpu::mock
