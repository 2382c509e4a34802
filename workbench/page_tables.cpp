#include "workbench/page_tables.hpp"

#include "base/bits.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baregpu::workbench {
namespace {

constexpr std::uint64_t page_size = 4_KiB;
/// Pages of tables that a list may read. Damaged tables can lead anywhere, any number of times.
constexpr unsigned most_reads = 8192;
constexpr std::size_t most_ranges = 65536;

TableEntry decode_entry(const AddressSpace& space, const Table& table, ByteView bytes) {
  return space.decode(table, load<std::uint64_t>(bytes), table.entry_size == 16 ? load<std::uint64_t>(bytes, 8) : 0);
}

void add_page(std::vector<MappedRange>& ranges, MappedRange page) {
  // These say how the run is laid out, and not what may be done with it.
  std::erase_if(page.flags, [](const hw::FieldValue& flag) {
    return flag.name == "FRAG" || flag.name == "PDE_PTE" || flag.name == "IS_PTE";
  });
  const auto is_same = [](const hw::FieldValue& a, const hw::FieldValue& b) {
    return a.name == b.name && a.value == b.value;
  };
  MappedRange* last = ranges.empty() ? nullptr : &ranges.back();
  if (last != nullptr && last->start + last->size == page.start && last->first_page.space == page.first_page.space &&
      std::ranges::equal(last->flags, page.flags, is_same)) {
    last->size += page.size;
  } else {
    ranges.push_back(std::move(page));
  }
}

} // namespace

std::string_view to_string(Place::Space space) {
  constexpr std::string_view names[] = {"vram", "host", "peer"};
  return names[static_cast<std::size_t>(space)];
}

void PageWalker::descend(const Table& table, std::uint64_t offset, Translation& result) const {
  const std::uint64_t index = (offset >> table.shift) % table.entry_count;
  Bytes bytes(table.entry_size);
  if (const auto problem = read_(table.place + (index * table.entry_size), bytes)) {
    result.problem = fmt::format("its {} cannot be read: {}", table.name, *problem);
    return;
  }
  const TableEntry entry = decode_entry(space_, table, bytes);
  result.steps.push_back({table, index, entry});
  if (entry.page) {
    result.page_size = std::uint64_t{1} << table.shift;
    result.place = *entry.page + (offset % result.page_size);
    result.problem.clear();
    return;
  }
  result.problem = fmt::format("entry {} of its {} is invalid", index, table.name);
  for (const Table& next : entry.tables) {
    if (!result.place) descend(next, offset, result);
  }
}

Translation PageWalker::translate(std::uint64_t address) const {
  Translation result;
  if (address - space_.aperture_start < space_.aperture_size) {
    result.place = Place{Place::Space::vram, address - space_.aperture_start};
  } else if (address < space_.first || address > space_.last) {
    result.problem = fmt::format("the tables cover only {:#x} to {:#x}", space_.first, space_.last);
  } else {
    descend(space_.root, address - space_.first, result);
  }
  return result;
}

void PageWalker::list(const Table& table, std::uint64_t start, MappedRanges& result, unsigned& reads_left) const {
  const std::uint64_t size = table.entry_count * table.entry_size;
  for (std::uint64_t done = 0; done < size;) {
    if (reads_left == 0 || result.ranges.size() >= most_ranges) {
      result.problem = "there are too many tables or ranges to list them all";
      return;
    }
    --reads_left;
    const Place place = table.place + done;
    Bytes bytes(std::min(size - done, page_size - (place.address % page_size)));
    if (const auto problem = read_(place, bytes)) {
      result.problem = fmt::format("a {} cannot be read: {}", table.name, *problem);
      return;
    }
    for (std::uint64_t at = 0; at < bytes.size(); at += table.entry_size, done += table.entry_size) {
      TableEntry entry = decode_entry(space_, table, ByteView(bytes).subspan(at));
      const std::uint64_t address = start + ((done / table.entry_size) << table.shift);
      if (entry.page)
        add_page(result.ranges, {address, std::uint64_t{1} << table.shift, *entry.page, std::move(entry.flags)});
      for (const Table& next : entry.tables) list(next, address, result, reads_left);
    }
  }
}

MappedRanges PageWalker::list() const {
  MappedRanges result;
  unsigned reads_left = most_reads;
  list(space_.root, space_.first, result, reads_left);
  std::ranges::stable_sort(result.ranges, {}, &MappedRange::start);
  return result;
}

std::optional<std::string> PageWalker::read(std::uint64_t address, MutableBytes out) const {
  if (address % 4 != 0) return fmt::format("{:#x} is not a multiple of 4", address);
  while (!out.empty()) {
    const Translation found = translate(address);
    if (!found.place) return fmt::format("{:#x} is not mapped: {}", address, found.problem);
    const std::uint64_t size = std::min<std::uint64_t>(out.size(), page_size - (address % page_size));
    if (auto problem = read_(*found.place, out.first(size))) return problem;
    out = out.subspan(size);
    address += size;
  }
  return std::nullopt;
}

} // namespace baregpu::workbench
