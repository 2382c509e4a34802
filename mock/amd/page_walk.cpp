#include "base/bits.hpp"
#include "hw/amd/soc.hpp"
#include "hw/amd/vm.hpp"
#include "mock/amd/hub.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd;

constexpr unsigned page_shift = 12;
constexpr unsigned level_bits = 9;
constexpr std::uint64_t entry_size = 8;
constexpr std::uint64_t entries_per_page = 4_KiB / entry_size;
constexpr std::uint64_t table_address_mask = 0x0000'ffff'ffff'ffc0;
constexpr std::uint64_t page_address_mask = 0x0000'ffff'ffff'f000;
constexpr std::uint64_t fragment_mask = AMDGPU_PTE_FRAG(~std::uint64_t{0});

Place place_of(std::uint64_t entry, std::uint64_t mask) { return {(entry & AMDGPU_PTE_SYSTEM) != 0, entry & mask}; }

std::uint64_t entry_at(const std::byte* table, std::uint64_t index) {
  std::uint64_t entry = 0;
  std::memcpy(&entry, table + (index * entry_size), sizeof(entry));
  return entry;
}

/// The indices around `index`, within `limits`, whose entries continue `entry` in both directions.
Range matching_entries(const std::byte* table, std::uint64_t index, std::uint64_t entry, unsigned shift, Range limits) {
  const auto continues = [&](std::uint64_t other) {
    return ((entry_at(table, other) ^ (entry + ((other - index) << shift))) & ~fragment_mask) == 0;
  };
  Range found{index, index + 1};
  while (found.start > limits.start && continues(found.start - 1)) --found.start;
  while (found.end < limits.end && continues(found.end)) ++found.end;
  return found;
}

} // namespace

std::uint64_t Hub::own_offset(Place place) const {
  return place.address - (asic_.board.hive.node * asic_.board.hive.segment_size);
}

const std::byte* Hub::peek(Place place) {
  if (place.is_system) return asic_.card.dma_pointer({place.address}, DmaAccess::read);
  return own_offset(place) < asic_.vram.size() ? asic_.vram.view(own_offset(place)) : nullptr;
}

std::optional<std::uint64_t> Hub::read_entry(Place place, const Client& client) {
  std::uint64_t entry = 0;
  if (place.is_system) {
    if (!asic_.card.dma_read({place.address}, writable_object_bytes(entry), "the page walker")) return std::nullopt;
    return entry;
  }
  if (own_offset(place) >= asic_.vram.size()) {
    asic_.report.violation("bad-physical-address", "a page table for {} lies at {:#x}, which is not in its VRAM",
                           client.name, place.address);
    return std::nullopt;
  }
  asic_.vram.check_flushed(own_offset(place), entry_size, "the page walker");
  return entry_at(peek(place), 0);
}

std::optional<Translation> Hub::find_vram(const Client& client, Translation physical, std::uint64_t address) {
  const Hive& hive = asic_.board.hive;
  const std::uint64_t skipped = address - physical.address;
  const std::uint64_t node = (physical.place.address + skipped) / hive.segment_size;
  const std::uint64_t offset = (physical.place.address + skipped) % hive.segment_size;
  Asic* owner = &asic_;
  if (node != hive.node) owner = node < hive.size ? asic_.board.find_node(low32(node)) : nullptr;
  if (owner == nullptr || offset >= owner->vram.size()) {
    asic_.report.violation("bad-physical-address", "{} touched {:#x}, whose physical address {:#x} is not in VRAM",
                           client.name, address, physical.place.address + skipped);
    return std::nullopt;
  }
  const std::uint64_t before = std::min(skipped, offset);
  const std::uint64_t after = std::min(physical.size - skipped, owner->vram.size() - offset);
  return Translation{address - before, before + after, {false, offset - before, owner == &asic_ ? nullptr : owner}};
}

std::optional<Translation> Hub::through_aperture(const Client& client, std::uint64_t address) {
  const std::uint64_t end = (std::uint64_t{controls_.aperture_high->value} + 1) << 18;
  const std::uint64_t start = std::uint64_t{controls_.aperture_low->value} << 18;
  const std::uint64_t vram_end = vram_base + hive_span(asic_.board);
  if (address >= vram_base && address < vram_end) {
    const std::uint64_t first = std::max(start, vram_base);
    return Translation{first, std::min(end, vram_end) - first, {false, first - vram_base}};
  }
  const std::uint64_t bottom = std::uint64_t{unit_.value(reg("MC_VM_AGP_BOT"))} << 24;
  const std::uint64_t top = (std::uint64_t{unit_.value(reg("MC_VM_AGP_TOP"))} + 1) << 24;
  if (address >= bottom && address < top) {
    return Translation{bottom, top - bottom, {true, std::uint64_t{unit_.value(reg("MC_VM_AGP_BASE"))} << 24}};
  }
  asic_.report.violation("system-aperture-hole", "{} touched {:#x}, which is in the system aperture but not in VRAM",
                         client.name, address);
  return std::nullopt;
}

std::optional<Hub::Run> Hub::walk(const Client& client, std::uint64_t address, Access access) {
  const EntryFormat& format = asic_.generation.entries;
  const std::uint32_t context = unit_.value(*controls_.context, client.vmid);
  if (controls_.context_enable.get(context) == 0 || (controls_.l2->value & controls_.l2_enable) == 0) {
    asic_.report.violation("vm-disabled", "{} touched {:#x}, but {} has VMID {} or its L2 cache off", client.name,
                           address, unit_.name(), client.vmid);
    return std::nullopt;
  }
  const std::uint64_t first_page = pair(*controls_.start, client.vmid);
  if (address >> page_shift < first_page || address >> page_shift > pair(*controls_.end, client.vmid)) {
    raise_fault(client, address, access, FaultKind::range);
    return std::nullopt;
  }

  // Tables are indexed from the start of the context's range. Level 0 is the last, but may point further, to -1.
  const std::uint64_t offset = address - (first_page << page_shift);
  Run run{.root = pair(*controls_.root, client.vmid)};
  std::uint64_t parent = run.root;
  unsigned table_shift = 64;
  for (int level = static_cast<int>(controls_.depth.get(context)); level >= -1; --level) {
    if ((parent & AMDGPU_PTE_VALID) == 0) break;
    run.shift = page_shift + (level > 0 ? (level * level_bits) + controls_.block_size.get(context)
                                        : static_cast<unsigned>(format.block_fragment.get(parent)));
    const std::uint64_t index = (offset & low_mask(table_shift)) >> run.shift;
    const Place place = place_of(parent, table_address_mask) + (index * entry_size);
    const std::optional<std::uint64_t> entry = read_entry(place, client);
    if (!entry) return std::nullopt;
    if (level > 0 ? (*entry & format.directory_is_page) == 0 : (*entry & format.translate_further) != 0) {
      run.path.at(run.path_length++) = {place, *entry};
      parent = *entry;
      table_shift = run.shift;
      continue;
    }
    if ((*entry & AMDGPU_PTE_VALID) == 0) {
      raise_fault(client, address, access, FaultKind::invalid);
      return std::nullopt;
    }
    run.address = address - (offset & low_mask(run.shift));
    run.count = 1;
    run.first = {place, *entry};
    if (!check_page(run, client) || !widen(run, client, table_shift)) return std::nullopt;
    return run;
  }
  raise_fault(client, address, access, FaultKind::directory);
  return std::nullopt;
}

bool Hub::check_page(const Run& run, const Client& client) {
  const EntryFormat& format = asic_.generation.entries;
  const std::uint64_t entry = run.first.value;
  const Place place = place_of(entry, page_address_mask);
  const std::uint64_t size = std::uint64_t{1} << run.shift;
  const auto refuse = [&](std::string_view rule, std::string_view what) {
    asic_.report.violation(rule, "the entry {:#x}, which maps {:#x} for {}, {}", entry, run.address, client.name, what);
    return false;
  };
  if ((entry & format.required_in_page) != format.required_in_page) return refuse("bad-entry", "lacks the IS_PTE bit");
  if (place.address % size != 0 && size > 2_MiB)
    return refuse("unaligned-large-page", "is not aligned to its page size");
  // tinygrad does this with pages of 2 MiB.
  if (place.address % size != 0) asic_.report.warning("unaligned-large-page", "a large page is not aligned in memory");
  if (!place.is_system) return true;
  // The card would go on with cached data, so the model goes on too.
  if (asic_.card.host().find_bar({place.address})) return true;
  if (format.memory_type.get(entry) != soc::gfx11::MTYPE_UC)
    refuse("host-page-cached", "lets the GPU cache host memory");
  if ((entry & AMDGPU_PTE_SNOOPED) == 0) {
    asic_.report.warning("host-page-not-snooped", "host memory is mapped without snooping the CPU's caches");
  }
  return true;
}

bool Hub::widen(Run& run, const Client& client, unsigned table_shift) {
  const Place page{run.first.place.is_system, align_down(run.first.place.address, 4_KiB)};
  const std::byte* table = peek(page);
  if (table == nullptr) return true;
  const std::uint64_t index = (run.first.place.address - page.address) / entry_size;
  const std::uint64_t entries = std::uint64_t{1}
                                << std::min(table_shift - std::min(run.shift, table_shift), level_bits);
  const std::uint64_t table_start = align_down(index, entries);
  Range found = matching_entries(table, index, run.first.value, run.shift, {table_start, table_start + entries});

  // The TLB takes a fragment's word for it that the whole aligned block is contiguous.
  const unsigned fragment_shift = page_shift + extract_bits(run.first.value, std::countr_zero(fragment_mask), 5);
  if (fragment_shift > run.shift) {
    const std::uint64_t block = std::min(std::uint64_t{1} << (fragment_shift - run.shift), entries_per_page);
    const std::uint64_t start = align_down(index, block);
    if (found.start > start || found.end < start + block) {
      asic_.report.violation("bad-fragment", "the entry {:#x} for {:#x} claims a fragment that is not contiguous",
                             run.first.value, run.address);
      return false;
    }
  }

  // Older runs stay as they are, stale or not.
  const auto& runs = tlb_[client.vmid];
  const auto next = runs.upper_bound(run.address);
  const std::uint64_t floor = next == runs.begin() ? 0 : std::min(std::prev(next)->second.end(), run.address);
  found.start = index - std::min(index - found.start, (run.address - floor) >> run.shift);
  if (next != runs.end()) {
    found.end = std::clamp(index + ((next->first - run.address) >> run.shift), index + 1, found.end);
  }
  const std::uint64_t before = (index - found.start) << run.shift;
  run.address -= before;
  run.first = {page + (found.start * entry_size), run.first.value - before};
  run.count = found.end - found.start;
  return true;
}

const Hub::Run* Hub::find_run(const Client& client, std::uint64_t address, Access access) {
  auto& runs = tlb_[client.vmid];
  const auto next = runs.upper_bound(address);
  if (next != runs.begin() && address < std::prev(next)->second.end()) return &std::prev(next)->second;
  // As on cards since gfx9, an entry that is not valid is never cached.
  const std::optional<Run> run = walk(client, address, access);
  return run ? &runs.insert_or_assign(run->address, *run).first->second : nullptr;
}

Range Hub::still_mapped(const Run& run, const Client& client, std::uint64_t address, Range wanted) {
  const std::uint64_t index = (address - run.address) >> run.shift;
  const std::uint64_t entry = run.first.value + (index << run.shift);
  const auto is_current = [&](Place place, std::uint64_t value) {
    const std::byte* now = peek(place);
    if (!place.is_system) asic_.vram.check_flushed(own_offset(place), entry_size, "the page walker");
    return now != nullptr && ((entry_at(now, 0) ^ value) & ~fragment_mask) == 0;
  };
  bool is_fresh = run.root == pair(*controls_.root, client.vmid);
  for (const Entry& step : std::span(run.path).first(run.path_length)) is_fresh &= is_current(step.place, step.value);
  is_fresh &= is_current(run.first.place + (index * entry_size), entry);

  Range found{index, index + 1};
  if (is_fresh) {
    const Range limits{(std::max(wanted.start, run.address) - run.address) >> run.shift,
                       ceil_div(std::min(wanted.end, run.end()) - run.address, std::uint64_t{1} << run.shift)};
    found = matching_entries(peek(run.first.place), index, entry, run.shift, limits);
  } else {
    asic_.report.violation("stale-tlb", "{} used an old translation of {:#x}: its entry changed with no invalidation",
                           client.name, align_down(address, 4_KiB));
  }
  return {run.address + (found.start << run.shift), run.address + (found.end << run.shift)};
}

std::optional<Translation> Hub::translate(const Client& client, std::uint64_t address, Access access, Range wanted) {
  // Addresses in the upper half are sign-extended.
  const std::uint64_t upper = address & ~low_mask(48);
  if (upper != 0 && upper != ~low_mask(48)) {
    raise_fault(client, address, access, FaultKind::range);
    return std::nullopt;
  }
  if ((controls_.l1->value & controls_.l1_enables) != controls_.l1_enables) {
    asic_.report.violation("vm-disabled", "{} touched {:#x} before {} was enabled", client.name, address, unit_.name());
    return std::nullopt;
  }
  address -= upper;
  wanted = {std::max(wanted.start, upper) - upper, wanted.end - upper};

  std::optional<Translation> result;
  const std::uint64_t block = address >> 18;
  if (client.vmid == 0 && block >= controls_.aperture_low->value && block <= controls_.aperture_high->value &&
      controls_.aperture_high->value != 0) {
    result = through_aperture(client, address);
  } else if (const Run* run = find_run(client, address, access)) {
    constexpr std::pair<std::uint64_t, FaultKind> needs[] = {{AMDGPU_PTE_READABLE, FaultKind::read},
                                                             {AMDGPU_PTE_WRITEABLE, FaultKind::write},
                                                             {AMDGPU_PTE_EXECUTABLE, FaultKind::execute}};
    const auto [permission, kind] = needs[static_cast<unsigned>(access)];
    const Range range = still_mapped(*run, client, address, wanted);
    const Place place = place_of(run->first.value, page_address_mask) + (range.start - run->address);
    if ((run->first.value & permission) == 0) {
      raise_fault(client, address, access, kind);
    } else {
      result = {range.start, range.end - range.start, place};
    }
  }
  if (result && !result->place.is_system) result = find_vram(client, *result, address);
  if (result) result->address += upper;
  return result;
}

} // namespace baregpu::mock::amd
