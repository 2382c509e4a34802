#include "mock/chips.hpp"
#include "tests/mock_nv/bench.hpp"

#include <linux/pci_regs.h>

using namespace baregpu;
using namespace baregpu::test;

namespace {

constexpr std::uint64_t data = ChannelBench::data;
constexpr std::uint32_t release_operation = 1;
constexpr std::uint32_t after_idle = 1 << 20;
constexpr std::uint32_t wide = 1 << 24;
constexpr std::uint32_t timed = 1 << 25;

Words copy(std::uint64_t to, std::uint64_t from, std::uint32_t size, std::uint32_t launch = 0x182) {
  return methods(4, 0x400, {high32(from), low32(from), high32(to), low32(to)}) + methods(4, 0x418, {size}) +
         methods(4, 0x300, {launch});
}

} // namespace

TEST_CASE("pages of every size lead to the right byte, in both table formats") {
  for (const std::string_view chip : {"ga102", "gh100"}) {
    for (const unsigned shift : {12, 16, 21, 29}) {
      ChannelBench bench(chip);
      const std::uint64_t last_word = (std::uint64_t{1} << shift) - 4;
      bench.map(64_GiB, 1_GiB, shift);
      bench.run(semaphore(64_GiB + last_word, shift, release_operation));
      CHECK(bench.peek(1_GiB + last_word) == shift);
      CHECK(bench.violations() == "");
      bench.run(semaphore(64_GiB + last_word + 4, 1, release_operation));
      REQUIRE(bench.faults.size() == 1);
      CHECK(bench.faults[0].xid == 31);
      CHECK(bench.faults[0].page_fault->address == 64_GiB + last_word + 4);
      CHECK(bench.faults[0].page_fault->type == (shift < 21 ? 2 : 0));
    }
  }
}

TEST_CASE("page entries that forbid a write, or are malformed, stop the channel") {
  struct Case {
    std::string_view chip;
    std::uint64_t physical, flags;
    std::string_view violation, words;
  };
  for (const Case& each :
       {Case{"ga102", 1_GiB, 1 << 6, "page-fault", "read-only"},
        Case{"gb202", 1_GiB, 4 << 3, "page-fault", "read-only"},
        Case{"ga102", 1_GiB, 1 << 5, "page-fault", "privileged"},
        Case{"gb202", 1_GiB, 2 << 3, "page-fault", "privileged"}, Case{"gb202", 1_GiB, 7 << 8, "page-fault", "kind"},
        Case{"ga102", 1_GiB, 2, "page-fault", "peer"}, Case{"ga102", 1_GiB + 4_KiB, 0, "misaligned-page", "2^21"},
        Case{"ga102", 30_GiB, 0, "outside-vram", "past the end"},
        Case{"ga102", 20_GiB, 0, "firmware-vram", "belongs to firmware"}}) {
    ChannelBench bench(each.chip);
    bench.memory.reserve_from(20_GiB);
    bench.map(64_GiB, each.physical, 21, each.flags);
    bench.run(semaphore(64_GiB, 1, release_operation) + semaphore(data, 1, release_operation));
    CHECK(bench.violations() == each.violation);
    CHECK(bench.faults.at(0).message.find(each.words) != std::string::npos);
    CHECK(bench.peek(data) == 0);
  }
}

TEST_CASE("the TLB keeps an old translation until it is invalidated") {
  ChannelBench bench;
  bench.map(64_GiB, 1_GiB, 12);
  bench.run(semaphore(64_GiB, 1, release_operation));
  bench.map(64_GiB, 2_GiB, 12);
  bench.mmu.invalidate(mock::nv::in_vram(4_KiB));
  bench.run(semaphore(64_GiB, 2, release_operation));
  CHECK(bench.peek(1_GiB) == 2);
  CHECK(bench.violations() == "stale-tlb");
  bench.mmu.invalidate(mock::nv::in_vram(0));
  bench.run(semaphore(64_GiB, 3, release_operation));
  CHECK(bench.peek(2_GiB) == 3);
}

TEST_CASE("each kind of acquire holds the channel until its condition is met") {
  struct Case {
    std::uint32_t execute;
    std::uint64_t payload, blocks, passes;
  };
  for (const Case& each : {Case{0, 5, 6, 5 + 4_GiB}, Case{0 | wide, 5, 5 + 4_GiB, 5},
                           Case{2, 0xffff'fff0, 1, 0xffff'fff0}, Case{3, 0xffff'fff0, 0xffff'ffef, 1},
                           Case{3 | wide, 4_GiB, 4_GiB - 1, 4_GiB}, Case{4, 6, 9, 4}, Case{5, 0xffff'fffe, 1, 2}}) {
    ChannelBench bench;
    bench.poke(data, object_bytes(each.blocks));
    bench.run(semaphore(data, each.payload, each.execute) + semaphore(data + 16, 1, release_operation));
    CHECK(bench.peek(data + 16) == 0);
    bench.poke(data, object_bytes(each.passes));
    bench.card->host().clock().sleep(1ms);
    bench.card->host().clock().sleep(1ms);
    CHECK(bench.peek(data + 16) == 1);
  }
}

TEST_CASE("a release with a timestamp writes sixteen bytes") {
  ChannelBench bench;
  bench.poke(data, Bytes(16, std::byte{0xff}));
  bench.run(semaphore(data, 7 + 4_GiB, release_operation | timed));
  CHECK(bench.peek<std::uint64_t>(data) == 7);
  CHECK(mock::nv::timestamp(*bench.card) - bench.peek<std::uint64_t>(data + 8) < 1'000'000'000);
}

TEST_CASE("every form of method header is understood, and a run may span segments") {
  ChannelBench bench;
  const std::uint32_t not_incrementing = (3U << 29) | (2 << 16) | (0x64 / 4);
  const std::uint32_t immediate_release = (4U << 29) | (release_operation << 16) | (0x6c / 4);
  const std::uint32_t incrementing_once = (5U << 29) | (3 << 16) | (0x5c / 4);
  bench.run({0, incrementing_once, low32(data), 9, 0, not_incrementing, 1});
  bench.run({2, immediate_release, 7U << 29, 0xdead'beef});
  CHECK(bench.peek(data) == 2);
  CHECK(bench.violations() == "");
}

TEST_CASE("what the host interface or an engine would not take is refused by name") {
  const std::pair<Words, std::string_view> cases[] = {
      {{6U << 29}, "pushbuffer-word"},
      {methods(0, 0x4, {0}), "unknown-method"},
      {methods(1, 0x1b00, {0}), "unknown-method"},
      {methods(4, 0x700, {0}), "unknown-method"},
      {methods(2, 0x100, {0}), "subchannel"},
      {methods(1, 0, {0xc9c0}), "wrong-class"},
      {semaphore(data + 4, 1, release_operation | wide), "semaphore-alignment"},
      {semaphore(data + 8, 1, release_operation | timed), "semaphore-alignment"},
      {semaphore(1024_GiB, 1, release_operation), "address-too-wide"},
      {copy(data, data + 64, 4, 0x2), "copy-layout"},
  };
  for (const auto& [words, violation] : cases) {
    ChannelBench bench;
    bench.run(words);
    CHECK(bench.violations() == violation);
    CHECK(bench.faults.size() == 1);
  }
}

TEST_CASE("a semaphore in host memory that the GPU may cache is refused") {
  ChannelBench bench;
  bench.map(64_GiB, 1_GiB, 12, 2 << 1);
  bench.run(semaphore(64_GiB, 0, 0));
  CHECK(bench.violations() == "cached-host-memory");
}

TEST_CASE("a bus master cannot reach VRAM through a BAR that the host could not use") {
  const auto card = mock::make_card("ga102,start=wpr2");
  card->config().set_command(PCI_COMMAND_MASTER, true);
  card->dma_write(card->bar(1).address, object_bytes(1), "a peer");
  CHECK(card->report().has_violation("bar1-virtual"));
}

TEST_CASE("a release overtakes a copy unless it waits for idle") {
  for (const std::uint32_t wait : {0U, after_idle}) {
    ChannelBench bench;
    bench.poke(data, object_bytes(1));
    bench.run(copy(data + 64, data, 4) + semaphore(data, 2, release_operation | wait));
    CHECK(bench.peek(data + 64) == (wait != 0 ? 1 : 2));
  }
}

TEST_CASE("a copy of untouched VRAM clears its target, and moves what was written") {
  ChannelBench bench;
  for (std::uint64_t offset = 0; offset < 12_GiB; offset += 512_MiB) bench.map(64_GiB + offset, 1_GiB + offset, 29);
  bench.poke(1_GiB + 3_GiB, object_bytes(0x600d));
  bench.poke(7_GiB + 2_GiB, object_bytes(0xbad));
  bench.run(copy(70_GiB + 4, 64_GiB, UINT32_MAX));
  CHECK(bench.peek(7_GiB + 3_GiB + 4) == 0x600d);
  CHECK(bench.peek(7_GiB + 2_GiB) == 0);
  CHECK(bench.violations() == "");
}

TEST_CASE("Blackwell reports no read position, and wants one more bit in its doorbell") {
  for (const auto& [chip, get, token] : {std::tuple{"ad102", 1U, 1U}, std::tuple{"gb202", 0U, 0x4000'0001U}}) {
    ChannelBench bench(chip);
    bench.run({0});
    CHECK(bench.peek(ChannelBench::userd + 0x88) == get);
    CHECK(bench.fifo.token_of(*bench.channel) == token);
    CHECK(mock::nv::attempt(bench.card->report(), [&, wrong = token ^ 0x4000'0000] { bench.fifo.ring(wrong); }));
    CHECK(bench.violations() == "doorbell-token");
  }
}

TEST_CASE("random pushbuffers end in a violation or in nothing, never in a crash") {
  Random random(1);
  unsigned refused = 0;
  for (int round = 0; round < 200; ++round) {
    ChannelBench bench(round % 2 == 0 ? "ga102" : "gb202");
    const Words parts[] = {copy(data, data + 64, 32), semaphore(data, 1, release_operation | after_idle),
                           methods(1, 0x2b4, {low32(data >> 8)}) + methods(1, 0x2c0, {3})};
    Words words = parts[random.below(3)] + parts[random.below(3)];
    words[random.below(words.size())] ^= 1U << random.below(32);
    bench.poke(data, random.bytes(512));
    bench.run(words);
    CHECK(bench.faults.empty() == bench.violations().empty());
    refused += bench.faults.size();
  }
  CHECK(refused > 20);
  CHECK(refused < 190);
}

TEST_CASE("the resource manager checks handles, parents, classes and sizes, and frees whole trees") {
  ChannelBench bench;
  mock::nv::ResourceManager resources(bench.board, bench.mmu, bench.fifo);
  const auto allocate = [&](std::uint32_t handle, std::uint32_t parent, std::uint32_t object_class, std::size_t size) {
    Bytes parameters(size);
    return resources.allocate({1, handle}, parent, object_class, parameters) == 0;
  };
  CHECK(allocate(1, 0, 0, 120));
  CHECK(allocate(2, 1, 0x80, 56));
  CHECK(allocate(3, 2, 0x2080, 4));
  CHECK(bench.violations() == "");
  CHECK(!allocate(3, 2, 0x2080, 4));
  CHECK(!allocate(4, 1, 0x2080, 4));
  CHECK(!allocate(4, 2, 0x2080, 8));
  CHECK(!allocate(4, 2, 0xc86f, 368));
  CHECK(resources.control({1, 3}, 0x2080'ffff, {}) != 0);
  CHECK(resources.free({1, 2}) == 0);
  CHECK(resources.free({1, 3}) != 0);
  for (const std::string_view rule : {"rm-handle", "rm-parameter-size", "unknown-class", "unknown-control"}) {
    CHECK(bench.card->report().has_violation(rule));
  }
}
