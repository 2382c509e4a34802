#include "base/bits.hpp"
#include "base/random.hpp"
#include "drivers/mm/address_space.hpp"
#include "tests/support/support.hpp"

#include <array>

using namespace baregpu;
using namespace baregpu::mm;

namespace {

/// Three levels, the middle one with 16-byte entries that keep a table's address in their second half.
class TestFormat final : public PageTableFormat {
public:
  static constexpr std::uint64_t page_bit = 1;
  static constexpr std::uint64_t table_bit = 2;

  std::span<const Level> levels() const override { return levels_; }
  Entry table_entry(std::size_t level, VramAddress table) const override {
    return level == 1 ? Entry{0, table.value | table_bit} : Entry{table.value | table_bit};
  }
  Entry page_entry(std::size_t /*level*/, const Page& page) const override {
    return {page.address | (page.run_shift << 4) | page_bit};
  }

private:
  std::array<Level, 3> levels_{{{29, 9}, {21, 8, 16, true}, {12, 9, 8, true}}};
};

struct Translation {
  std::uint64_t address;
  unsigned page_shift;
  unsigned run_shift;
};

/// VRAM that starts as junk, counts writes and must never be read through the BAR.
struct Card final : bus::WindowHandler {
  Bytes memory = Bytes(2_MiB, std::byte{0xff});
  int writes = 0;
  TestFormat format;
  VramAllocator vram{bus::Window::through(*this, memory.size()), {0}, {1_GiB}};
  AddressSpace space{format, vram};

  void read(std::uint64_t /*offset*/, MutableBytes /*out*/) override { FAIL("page tables were read back"); }
  void write(std::uint64_t offset, ByteView data) override {
    std::memcpy(memory.data() + offset, data.data(), data.size());
    ++writes;
  }

  std::optional<Translation> translate(std::uint64_t address) const {
    std::uint64_t table = space.root().value;
    for (const Level& level : format.levels()) {
      const std::uint64_t at = table + (extract_bits(address, level.shift, level.index_bits) * level.entry_bytes);
      const auto entry = load<std::uint64_t>(memory, at);
      if ((entry & TestFormat::page_bit) != 0) {
        return Translation{align_down(entry, page_size) + (address & low_mask(level.shift)), level.shift,
                           static_cast<unsigned>(extract_bits(entry, 4, 8))};
      }
      const auto link = load<std::uint64_t>(memory, at + level.entry_bytes - 8);
      if ((link & TestFormat::table_bit) == 0) break;
      table = align_down(link, page_size);
    }
    return std::nullopt;
  }
};

constexpr auto no_tlb = [] {};

} // namespace

TEST_CASE("ranges never overlap, keep their alignment and merge again when freed") {
  Random random(1);
  RangeAllocator ranges(1000, 1_MiB);
  std::map<std::uint64_t, std::uint64_t> live;
  for (int step = 0; step < 5000; ++step) {
    if (!live.empty() && random.below(5) < 2) {
      const auto victim = std::next(live.begin(), static_cast<long>(random.below(live.size())));
      ranges.free(victim->first, victim->second);
      live.erase(victim);
      continue;
    }
    const std::uint64_t size = random.between(1, 5000);
    const std::uint64_t alignment = std::uint64_t{1} << random.below(12);
    const auto start = ranges.allocate(size, alignment);
    if (!start) {
      REQUIRE(ranges.largest_free_run() < size + alignment - 1);
      continue;
    }
    REQUIRE(*start % alignment == 0);
    REQUIRE(fits_within(*start - 1000, size, 1_MiB));
    const auto next = live.lower_bound(*start);
    if (next != live.end()) REQUIRE(*start + size <= next->first);
    if (next != live.begin()) REQUIRE(std::prev(next)->first + std::prev(next)->second <= *start);
    live[*start] = size;
  }
  for (const auto& [start, size] : live) ranges.free(start, size);
  CHECK(ranges.largest_free_run() == 1_MiB);
}

TEST_CASE("reserved addresses are aligned, kept apart and given back") {
  AddressPool pool({1_GiB}, 16_MiB);
  {
    const AddressRange first = pool.reserve(page_size);
    const AddressRange second = pool.reserve(page_size);
    CHECK(second.start().value >= first.start().value + (2 * page_size));
    CHECK(pool.reserve(5_MiB).start().value % 4_MiB == 0);
    test::check_error(ErrorKind::out_of_memory, "address space", [&] { pool.reserve(15_MiB); });
  }
  CHECK(pool.reserve(15_MiB).start().value == 1_GiB);
}

TEST_CASE("visible memory stays inside a small BAR, and page tables get the last of it") {
  Card card;
  CHECK(card.vram.allocate(1_MiB, Reach::any).window().size() == 0);
  const VramBlock visible = card.vram.allocate(1700_KiB, Reach::visible);
  CHECK(visible.window().size() == 1700_KiB);
  test::check_error(ErrorKind::out_of_memory, "BAR of 2", [&] { card.vram.allocate(200_KiB, Reach::visible); });
  CHECK(card.vram.allocate(200_KiB, Reach::page_table).window().size() == 200_KiB);
}

TEST_CASE("a scattered allocation uses the gaps of a fragmented card, or nothing") {
  VramAllocator vram({}, {0}, {64_MiB});
  std::vector<VramBlock> blocks;
  for (int count = 0; count < 16; ++count) blocks.push_back(vram.allocate(4_MiB, Reach::any));
  for (std::size_t index = 0; index < blocks.size(); index += 2) blocks[index] = {};

  test::check_error(ErrorKind::out_of_memory, "out of VRAM", [&] { vram.allocate_scattered(33_MiB); });
  CHECK(vram.free_bytes() == 32_MiB);
  const std::vector<VramBlock> pieces = vram.allocate_scattered(30_MiB + 12_KiB);
  CHECK(pieces.size() == 8);
  CHECK(vram.free_bytes() == 2_MiB - 12_KiB);
}

TEST_CASE("VRAM that firmware claims is withdrawn, unless it is in use") {
  VramAllocator vram({}, {1_MiB}, {64_MiB});
  const VramBlock used = vram.allocate(1_MiB, Reach::any);
  CHECK_FALSE(vram.withdraw({0}, 2_MiB));
  CHECK(vram.withdraw({60_MiB}, 1_GiB));
  CHECK(vram.withdraw({1_GiB}, UINT64_MAX));
  CHECK(vram.free_bytes() == 58_MiB);
}

TEST_CASE("huge pages need both addresses aligned") {
  Card card;
  card.space.map({1_GiB}, std::array{Extent::of({8_MiB}, 4_MiB + 64_KiB)});
  card.space.map({2_GiB}, std::array{Extent::of({8_MiB + 64_KiB}, 4_MiB)});
  card.space.commit(no_tlb);
  CHECK(card.translate(1_GiB + 3_MiB)->page_shift == 21);
  CHECK(card.translate(1_GiB + 3_MiB)->run_shift == 22);
  CHECK(card.translate(1_GiB + 4_MiB)->run_shift == 16);
  CHECK(card.translate(2_GiB)->page_shift == 12);
  CHECK(card.translate(2_GiB)->run_shift == 16);
}

TEST_CASE("a commit writes each changed table once, and frees tables only after the invalidation") {
  Card card;
  const std::uint64_t free_at_first = card.vram.free_bytes();
  card.space.map({1_GiB}, std::array{Extent::of({page_size}, 1_MiB), Extent::of({16_MiB}, 512_KiB)});
  CHECK(card.writes == 0);
  card.space.commit(no_tlb);
  CHECK(card.writes == 3);
  card.space.commit([] { FAIL("nothing had changed"); });

  card.space.unmap({1_GiB}, 1536_KiB);
  card.space.commit([&] { CHECK(card.vram.free_bytes() == free_at_first - (2 * page_size)); });
  CHECK(card.vram.free_bytes() == free_at_first);
}

TEST_CASE("pinned tables outlive the mappings in them") {
  Card card;
  const std::vector<VramAddress> path = card.space.pin_tables({1_GiB}, 2);
  card.space.map({1_GiB}, std::array{Extent::of({4_MiB}, 4_MiB)});
  card.space.commit(no_tlb);
  CHECK(card.translate(1_GiB + 5)->address == 4_MiB + 5);
  card.space.unmap({1_GiB}, 4_MiB);
  CHECK(card.space.pin_tables({1_GiB}, 2) == path);
}

TEST_CASE("a mapping that runs out of tables leaves nothing behind") {
  Card card;
  test::check_error(ErrorKind::out_of_memory, "host-visible",
                    [&] { card.space.map({0}, std::array{Extent::of({page_size}, 2_GiB)}); });
  card.space.commit(no_tlb);
  CHECK(card.space.table_count() == 1);
  CHECK_FALSE(card.translate(0));
}

TEST_CASE("random mappings translate as they were made") {
  Random random(2);
  Card card;
  AddressPool pool({511_MiB}, 4_GiB);
  std::vector<std::pair<AddressRange, Extent>> live;
  for (int step = 0; step < 200; ++step) {
    const std::uint64_t unit = page_size << random.below(10);
    const Extent extent = Extent::of({random.below(999) * unit}, random.between(1, 6) * unit);
    live.emplace_back(pool.reserve(extent.size), extent);
    card.space.map(live.back().first.start(), std::array{extent});
    if (random.below(3) == 0) {
      std::swap(live[random.below(live.size())], live.back());
      card.space.unmap(live.back().first.start(), live.back().first.size());
      live.pop_back();
    }
    card.space.commit(no_tlb);
  }
  for (const auto& [range, extent] : live) {
    const std::uint64_t offset = random.below(extent.size);
    REQUIRE(card.translate(range.start().value + offset)->address == extent.address + offset);
    REQUIRE_FALSE(card.translate(range.start().value + extent.size));
  }
  for (const auto& [range, extent] : live) card.space.unmap(range.start(), range.size());
  CHECK(card.space.table_count() == 1);
}
