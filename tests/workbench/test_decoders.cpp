// What a boot on a mock never shows: other drivers' page sizes, rings that have wrapped, and damage.
#include "base/bits.hpp"
#include "base/random.hpp"
#include "drivers/am/chip.hpp"
#include "workbench/page_tables.hpp"
#include "workbench/rings.hpp"

#include <doctest/doctest.h>

#include <algorithm>

namespace baregpu::workbench {
namespace {

struct Vram {
  Bytes bytes = Bytes(64_KiB);

  PageWalker walker(AddressSpace space) {
    return {std::move(space), [this](Place place, MutableBytes out) -> std::optional<std::string> {
              if (place.space != Place::Space::vram || !fits_within(place.address, out.size(), bytes.size())) {
                return "out of reach";
              }
              std::copy_n(bytes.begin() + place.address, out.size(), out.begin());
              return std::nullopt;
            }};
  }
  /// GPU addresses are those of VRAM.
  PageWalker identity() { return walker({.first = 1, .aperture_size = bytes.size()}); }
};

TEST_CASE("NVIDIA's pages of 64 KiB and 2 MiB are walked") {
  // In version 2 an address lies from bit 8 up, in pages; that of a table of big pages from bit 4, in 256 bytes.
  Vram vram;
  constexpr std::uint64_t in_vram = 2;
  for (std::uint64_t page = 0; page < 3; ++page) store(vram.bytes, page * 4_KiB, ((page + 1) << 8) | in_vram);
  store(vram.bytes, 0x3000, std::uint64_t{0x41 << 4} | in_vram);
  store(vram.bytes, 0x4100 + (8 * 3), std::uint64_t{0x5550 << 8} | 0x41);
  store(vram.bytes, 0x3010, std::uint64_t{0x600 << 8} | 5);
  const PageWalker walker = vram.walker(nvidia_address_space(2, {}));

  const Translation big = walker.translate(0x3'1234);
  REQUIRE(big.place);
  CHECK(big.page_size == 64_KiB);
  CHECK(big.place->address == 0x555'1234);
  CHECK(big.steps.back().entry.flags.back().name == "READ_ONLY");
  const Translation huge = walker.translate(0x2f'0000);
  REQUIRE(huge.place);
  CHECK(huge.page_size == 2_MiB);
  CHECK(huge.place->space == Place::Space::host);
  CHECK(huge.place->address == 0x6f'0000);
  CHECK_FALSE(walker.translate(0x4'0000).place);
  CHECK(walker.list().ranges.size() == 2);
}

TEST_CASE("AMD's flat table is walked from the start of its range") {
  Vram vram;
  store(vram.bytes, 0x1000 + (8 * 700), std::uint64_t{0xabc000 | 0x63});
  const PageWalker walker = vram.walker(amd_address_space({.generation = am::Generation::rdna3,
                                                           .table_base = 0x1001,
                                                           .first = 0x7000'0000,
                                                           .last = 0x7000'0000 + 4_MiB - 1,
                                                           .vram_size = vram.bytes.size()}));
  const Translation found = walker.translate(0x7000'0000 + (700 * 4_KiB) + 8);
  REQUIRE(found.place);
  CHECK(found.place->space == Place::Space::host);
  CHECK(found.place->address == 0xabc008);
  CHECK(walker.translate(0x7040'0000).steps.empty());
}

TEST_CASE("tables that many entries share are listed only so far") {
  Vram vram;
  const AmdContext context{.generation = am::Generation::rdna3,
                           .table_base = 1,
                           .last = low_mask(48),
                           .depth = 3,
                           .vram_size = vram.bytes.size()};
  for (std::uint64_t at = 0; at < 4_KiB; at += 8) store(vram.bytes, at, std::uint64_t{0x1001});
  for (std::uint64_t at = 0; at < 4_KiB; at += 8) store(vram.bytes, 0x1000 + at, std::uint64_t{0x2001});
  CHECK(vram.walker(amd_address_space(context)).list().problem.find("too many") != std::string::npos);
}

TEST_CASE("a ring that has wrapped is decoded from the start of a packet") {
  constexpr std::uint64_t size = 512;
  constexpr std::uint32_t count = 250;
  Vram vram;
  std::uint64_t written = 0;
  for (std::uint32_t index = 0; index < count; ++index) {
    // DISPATCH_DIRECT, whose grid looks like padding.
    for (const std::uint32_t word : {0xc0031500U, index, 0xffff1000U, 1U, 1U})
      store(vram.bytes, 4 * (written++ % size), word);
  }
  // The second stops in the middle of a packet.
  for (const std::uint64_t unread : {10, 8}) {
    const Ring ring{.size = size, .read = (written - unread) % size, .write = written};
    const RingContents contents = read_ring(ring, {}, vram.identity(), 60);
    REQUIRE(contents.packets.size() == 62);
    CHECK(contents.first_unread == 60);
    std::uint32_t index = count - 62;
    for (const Packet& packet : contents.packets) {
      CHECK(packet.address == 4 * (5 * index % size));
      CHECK(packet.fields.at(0).value == index++);
    }
  }
}

TEST_CASE("an indirect buffer that calls itself is followed only so far") {
  Vram vram;
  const std::uint32_t call[] = {0xc0023f00, 0, 0, 4};
  std::ranges::copy(object_bytes(call), vram.bytes.begin());
  const PageWalker memory = vram.identity();
  const std::vector<Packet> packets = decode_packets(PacketFormat::pm4, {}, call, 0, &memory);
  const Packet* last = &packets.at(0);
  while (!last->children.empty()) last = &last->children.at(0);
  CHECK(last->note.find("too deeply") != std::string::npos);
}

TEST_CASE("noise is decoded to its last word") {
  Random random(1);
  Vram vram;
  const PageWalker memory = vram.identity();
  for (const std::string_view chip : {"gfx942", "gfx1100", "gfx1201", "ad102", "gb202"}) {
    for (const std::string_view format : {"pm4", "sdma", "aql", "gpfifo", "pushbuffer"}) {
      constexpr std::uint32_t masks[] = {0xc007ff00, 0xe007e3ff, 0x3041f, 0x1f, 0xffc, 0};
      std::vector<std::uint32_t> words(2000);
      for (std::uint32_t& word : words) word = low32(random.next()) & masks[random.next() % std::size(masks)];
      std::size_t decoded = 0;
      for (const Packet& packet : decode_packets(parse_packet_format(format), dialect_of(chip), words, 0, &memory)) {
        decoded += packet.words.size();
      }
      CHECK(decoded == words.size());
    }
  }
}

} // namespace
} // namespace baregpu::workbench
