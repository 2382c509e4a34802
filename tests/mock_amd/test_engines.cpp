// The mock's rules, met with packets and page tables that are written out here and not by the driver.
#include "hw/amd/vm.hpp"
#include "tests/mock_amd/bench.hpp"

using namespace baregpu;
using namespace baregpu::test;
using namespace baregpu::hw::amd;

namespace {

const std::uint64_t writable = AMDGPU_PTE_VALID | AMDGPU_PTE_READABLE | AMDGPU_PTE_WRITEABLE;
constexpr std::uint64_t first_page = Bench::mapped + 4_KiB;
constexpr std::uint64_t data = Bench::aperture + Bench::data;

Words fence(std::uint64_t address, std::uint32_t value) { return {5, low32(address), high32(address), value}; }
Words copy(std::uint64_t to, std::uint64_t from, std::uint32_t size) {
  return {1, size - 1, 0, low32(from), high32(from), low32(to), high32(to)};
}
Words pm4(std::uint32_t opcode, Words body) {
  body.insert(body.begin(), (3U << 30) | low32((body.size() - 1) << 16) | (opcode << 8));
  return body;
}

} // namespace

TEST_CASE_FIXTURE(Bench, "the copy engine fills, writes, copies, adds and waits") {
  run_copy({11 | (2U << 30), low32(::data), high32(::data), 0xabcd1234, 15});
  run_copy({2, low32(::data + 4), high32(::data), 1, 7, 0});
  run_copy(copy(::data + 64, ::data, 16));
  run_copy({10 | (0x2fU << 25), low32(::data + 64), high32(::data), 1, 1, 0, 0, 0});
  CHECK(Words{peek(data + 64), peek(data + 68), peek(data + 72), peek(data + 76), peek(data + 80)} ==
        Words{0xabcd1235, 8, 0, 0xabcd1234, 0});

  run_copy({8 | (5 << 28) | (1U << 31), low32(::data + 128), high32(::data), 3, ~0U, 0xfff0004});
  run_copy(fence(::data + 132, 9));
  CHECK(peek(data + 132) == 0);
  poke(data + 128, {4});
  card.host().clock().sleep(1ms);
  CHECK(peek(data + 132) == 9);
  CHECK(violations() == "");
}

TEST_CASE_FIXTURE(Bench, "the compute processor writes, copies and waits on 64 bits") {
  run_compute(pm4(0x37, {5 << 8, low32(::data), high32(::data), 11, 12}));
  run_compute(pm4(0x40, {2 | (2 << 8) | (1 << 16), low32(::data), high32(::data), low32(::data + 8), high32(::data)}));
  run_compute(pm4(0x93, {5 | (1 << 4), low32(::data + 8), high32(::data), 0, 13, ~0U, ~0U, 4}));
  run_compute(pm4(0x50, {0, low32(::data + 8), high32(::data), low32(::data + 16), high32(::data), 8}));
  CHECK(peek(data + 12) == 12);
  CHECK(peek(data + 16) == 0);
  poke(data + 12, {13});
  card.host().clock().sleep(1ms);
  CHECK(Words{peek(data + 16), peek(data + 20)} == Words{11, 13});
  CHECK(violations() == "");
}

TEST_CASE_FIXTURE(Bench, "a translation stays in the TLB until it is invalidated") {
  map(1, data | writable);
  run_copy_in_vmid_1(fence(first_page, 1));
  map(1, (data + 8_KiB) | writable);
  SUBCASE("with an invalidation") {
    invalidate();
    run_copy_in_vmid_1(fence(first_page, 2));
    CHECK(Words{peek(data), peek(data + 8_KiB)} == Words{1, 2});
    CHECK(violations() == "");
  }
  SUBCASE("without one") {
    run_copy_in_vmid_1(fence(first_page, 2));
    CHECK(Words{peek(data), peek(data + 8_KiB)} == Words{2, 0});
    CHECK(violations() == "stale-tlb");
  }
}

TEST_CASE_FIXTURE(Bench, "HDP shows the CPU its own writes, and the engines only after a flush") {
  run_copy({0});
  poke(copy_ring + 4, copy(::data + 4, ::data, 4));
  poke(data, {7}, false);
  CHECK(peek(data) == 7);
  write("GCVM_INVALIDATE_ENG17_REQ", 0xf80002);
  write("SDMA1_QUEUE0_RB_WPTR", 32);
  write("SDMA1_QUEUE0_RB_WPTR_HI", 0);
  card.host().clock().sleep(1ms);
  CHECK(peek(data + 4) == 0);
  CHECK(violations() == "hdp-not-flushed");
}

TEST_CASE_FIXTURE(Bench, "HDP has drained when the doorbell comes long after the last write") {
  poke(copy_ring, fence(::data, 7), false);
  card.host().clock().sleep(60us);
  write("GCVM_INVALIDATE_ENG17_REQ", 0xf80002);
  write("SDMA1_QUEUE0_RB_WPTR", 16);
  write("SDMA1_QUEUE0_RB_WPTR_HI", 0);
  card.host().clock().sleep(1ms);
  CHECK(peek(data) == 7);
  CHECK(violations() == "");
  CHECK(card.report().has_warning("hdp-not-flushed"));
}

TEST_CASE_FIXTURE(Bench, "a fault is latched, put on the interrupt ring, and hangs its queue until a reset") {
  map(1, data | AMDGPU_PTE_VALID | AMDGPU_PTE_READABLE);
  const std::uint32_t vectors = read("IH_RB_WPTR");
  run_copy_in_vmid_1(copy(first_page + 16, first_page, 4));
  CHECK(read("GCVM_L2_PROTECTION_FAULT_ADDR_LO32") == first_page >> 12);
  // Not writable, by SDMA1, on a write, in VMID 1.
  CHECK(read("GCVM_L2_PROTECTION_FAULT_STATUS") == ((4 << 4) | (14 << 9) | (1 << 18) | (1 << 20)));
  CHECK(read("IH_RB_WPTR") == vectors + 32);
  run_copy(fence(::data, 1));
  CHECK(peek(data) == 0);
  CHECK(violations() == "page-fault");

  write("GCVM_L2_PROTECTION_FAULT_CNTL", read("GCVM_L2_PROTECTION_FAULT_CNTL") | 1);
  CHECK(read("GCVM_L2_PROTECTION_FAULT_STATUS") == 0);
  write("SDMA1_QUEUE0_RB_CNTL", 10 << 1);
  write("SDMA1_QUEUE0_RB_CNTL", (10 << 1) | 1);
  CHECK(violations() == "page-fault queue-not-reset");
}

TEST_CASE("entries that a card would misread are named") {
  const auto rule_for = [](std::uint64_t entry) {
    Bench bench;
    bench.map(1, entry | writable);
    bench.run_copy_in_vmid_1(fence(first_page, 1));
    return bench.violations();
  };
  CHECK(rule_for(Bench::data) == "");
  CHECK(rule_for(data) == "bad-physical-address");
  CHECK(rule_for(Bench::data | AMDGPU_PTE_FRAG(2)) == "bad-fragment");
  CHECK(rule_for(24560_MiB - 1_MiB) == "firmware-vram");
  CHECK(rule_for(0x7000 | AMDGPU_PTE_SYSTEM | AMDGPU_PTE_SNOOPED) == "host-page-cached dma-unmapped");
}

TEST_CASE("packets that a card would choke on are named") {
  const auto rule_for = [](void (Bench::*run)(const Words&), const Words& packets) {
    Bench bench;
    (bench.*run)(packets);
    return bench.violations();
  };
  CHECK(rule_for(&Bench::run_copy, {0xee}) == "unknown-packet");
  CHECK(rule_for(&Bench::run_copy, {11 | (1U << 30), low32(data), high32(data), 0, 15}) == "unknown-packet");
  CHECK(rule_for(&Bench::run_copy, {5, 0}) == "truncated-packet");
  CHECK(rule_for(&Bench::run_copy, fence(data + 2, 1)) == "unaligned-address");
  CHECK(rule_for(&Bench::run_copy, copy(data, data, (1 << 30) + 1)) == "bad-packet");
  CHECK(rule_for(&Bench::run_copy, fence(0x1000, 1)) == "vm-fault");
  CHECK(rule_for(&Bench::run_copy, Words(1025)) == "ring-overrun");
  CHECK(rule_for(&Bench::run_compute, pm4(0x2d, {0, 0})) == "unknown-packet");
  CHECK(rule_for(&Bench::run_compute, pm4(0x58, {0, 0, 0, 0, 0, 0})) == "bad-packet");
  CHECK(rule_for(&Bench::run_compute, pm4(0x76, {0, 0})) == "bad-packet");
  CHECK(rule_for(&Bench::run_compute, pm4(0x49, {0x514, 0, 0, 0, 0, 0, 0})) == "bad-queue");
  // A release into the queue's write pointer, one with a conditional interrupt, and a wait in no memory space.
  CHECK(rule_for(&Bench::run_compute, pm4(0x49, {0x514, 2 << 16, 0, 0, 0, 0, 0})) == "unknown-packet");
  CHECK(rule_for(&Bench::run_compute, pm4(0x49, {0x514, 5 << 24, 0, 0, 0, 0, 0})) == "unknown-packet");
  CHECK(rule_for(&Bench::run_compute, pm4(0x3c, {2 << 4, 0, 0, 0, 0, 4})) == "bad-packet");
  CHECK(rule_for(&Bench::run_compute, pm4(0x15, {1, 1, 1, 1})) == "bad-dispatch");
}

TEST_CASE_FIXTURE(Bench, "a copy ring's write pointer falls only in a minor pointer update") {
  run_copy(fence(::data, 1));
  write("SDMA1_QUEUE0_RB_CNTL", 10 << 1);
  CHECK(read("SDMA1_QUEUE0_RB_RPTR") == 16);
  std::string expected;
  SUBCASE("with one") { write("SDMA1_QUEUE0_MINOR_PTR_UPDATE", 1); }
  SUBCASE("without") { expected = "sdma-stale-pointer"; }
  for (const char* name : {"SDMA1_QUEUE0_RB_RPTR", "SDMA1_QUEUE0_RB_WPTR", "SDMA1_QUEUE0_RB_WPTR_HI"}) write(name, 0);
  write("SDMA1_QUEUE0_RB_CNTL", (10 << 1) | 1);
  CHECK(violations() == expected);
}

TEST_CASE_FIXTURE(Bench, "register sequences that hang cards are named") {
  std::string expected;
  SUBCASE("a write where an update is needed") {
    write("GCVM_L2_CNTL", 1);
    expected = "reserved-bits";
  }
  SUBCASE("dequeueing an idle slot") {
    write("GRBM_GFX_CNTL", (1 << 2) | (2 << 8));
    write("CP_HQD_DEQUEUE_REQUEST", 2);
    expected = "dequeue-while-inactive";
  }
  SUBCASE("stopping the SMU's features under active queues") {
    write("MP1_SMN_C2PMSG_90", 0);
    write("MP1_SMN_C2PMSG_66", 7);
    expected = "shutdown-order";
  }
  SUBCASE("two doorbells in one write") {
    card.write_bar(2, 0, Bytes(16));
    expected = "unaligned-register";
  }
  SUBCASE("a reset with bus mastering on") {
    write("MP1_SMN_C2PMSG_75", 2);
    expected = "reset-with-bus-master";
  }
  card.host().clock().sleep(1ms);
  CHECK(violations() == expected);
}

TEST_CASE("random packets and register writes never harm the host") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const auto word = [&] {
      const Words likely{0, 1, 4, low32(data), high32(data), low32(random.below(64)), low32(random.next())};
      return likely[random.below(likely.size())];
    };
    Bench bench;
    Words body(random.between(1, 8));
    for (std::uint32_t& each : body) each = word();
    bench.run_compute(pm4(std::array{0x15U, 0x37U, 0x3cU, 0x3fU, 0x40U, 0x49U, 0x76U, 0x79U}[seed % 8], body));
    body[0] = std::array{2U, 4U, 5U, 6U, 8U, 10U, 14U}[seed % 7];
    bench.run_copy(body);
    for (const char* first : {"CP_MQD_BASE_ADDR", "SDMA1_QUEUE0_RB_CNTL", "IH_RB_CNTL", "MP0_SMN_C2PMSG_35"}) {
      bench.write("GRBM_GFX_CNTL", (1 << 2) | (3 << 8));
      for (int count = 0; count < 20; ++count) bench.write(first, word(), low32(random.below(56)));
    }
    CHECK_NOTHROW(bench.card.host().clock().sleep(10ms));
  }
}
