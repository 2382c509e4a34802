#include "base/bits.hpp"
#include "tests/mock/toy_card.hpp"
#include "tests/support/support.hpp"

#include <linux/pci_regs.h>

#include <algorithm>

namespace baregpu::test {

using bus::DmaLayout;
using bus::ResetMethod;
using mock::CardFunction;

TEST_CASE("options are parsed, and what is not offered is refused") {
  const std::vector<mock::Scenario> starts{{"amdgpu", ""}};
  const auto options = mock::parse_options("seed=7,bar=256M,start=amdgpu,fault=link-drop@120,fault=no-resize", starts);
  CHECK(options.seed == 7);
  CHECK(options.bar == 256_MiB);
  CHECK(options.start == "amdgpu");
  CHECK(options.fault_number("link-drop", 1) == 120);
  CHECK(options.has_fault("no-resize"));
  CHECK(!options.has_fault("decode-off"));
  for (const char* bad :
       {"seed", "seed=-1", "seed=1,seed=2", "bar=3M", "bar=0", "start=amdgpu", "colour=red", "fault=x",
        "fault=no-resize@1", "fault=link-drop@", "fault=link-drop@1,fault=link-drop@2", ","}) {
    check_error(ErrorKind::usage, "", [&] { mock::parse_options(bad); });
  }
}

TEST_CASE("events run in order, and a long timeout takes few tries") {
  mock::VirtualClock clock;
  std::string order;
  clock.schedule(&order, 2ms, [&] { order += 'b'; });
  clock.schedule(&order, 1ms, [&] { order += 'a'; });
  clock.schedule(&order, 2ms, [&] { order += 'c'; });
  clock.schedule(&clock, 1ms, [&] { order += 'x'; });
  clock.cancel(&clock);
  clock.watch(&order, [&] { order += 'w'; });
  unsigned tries = 0;
  CHECK(!try_poll(clock, 10s, [&] { return ++tries == 0; }));
  CHECK(order == "wabc");
  CHECK(clock.now() == 10s);
  CHECK(tries < 20);
}

TEST_CASE("a seed repeats a run, and another changes its timing") {
  const auto time_taken = [](std::string_view options) {
    ToyCard card(options);
    CardFunction function(card);
    const Bytes page = Random(1).bytes(4_KiB);
    CHECK(round_trip(function, page) == page);
    CHECK(card.report().violations().empty());
    return card.now();
  };
  CHECK(time_taken("seed=1") == time_taken("seed=1"));
  CHECK(time_taken("seed=1") != time_taken("seed=2"));
  CHECK(time_taken("fault=slow@1000000") > 2s);
}

TEST_CASE("a host sizes and resizes a BAR through config space") {
  ToyCard card;
  const auto probed_size = [&] {
    card.write_config(PCI_BASE_ADDRESS_0, 4, ~0U);
    card.write_config(PCI_BASE_ADDRESS_1, 4, ~0U);
    return -join32(card.read_config(PCI_BASE_ADDRESS_1, 4), card.read_config(PCI_BASE_ADDRESS_0, 4) & ~0xfU);
  };
  CHECK(probed_size() == 256_MiB);
  CHECK(PCI_EXT_CAP_ID(card.read_config(0x100, 4)) == PCI_EXT_CAP_ID_REBAR);
  CHECK(card.read_config(0x100 + PCI_REBAR_CAP, 4) == 0xff00 << 4);
  card.write_config(0x100 + PCI_REBAR_CTRL, 4, 15 << PCI_REBAR_CTRL_BAR_SHIFT);
  CHECK(probed_size() == 32_GiB);
  card.write_config(0x100 + PCI_REBAR_CTRL, 4, 16 << PCI_REBAR_CTRL_BAR_SHIFT);
  CHECK(probed_size() == 32_GiB);
}

TEST_CASE("a BAR grows unless the host or the bar option says no") {
  for (const auto& [options, size] : {std::pair{"", 32_GiB}, {"fault=no-resize", 256_MiB}, {"bar=32M", 32_MiB}}) {
    ToyCard card(options);
    CHECK(card.resize_bar(0) == (size == 32_GiB));
    CHECK(card.bar(0).size == size);
    card.write_bar(0, size, Bytes(4));
    CHECK(card.report().has_violation("outside-bar"));
  }
}

TEST_CASE("DMA that hardware would refuse is a named violation") {
  std::string_view options;
  std::string_view violation = "dma-unmapped";
  bool is_master = true;
  bool frees_early = false;
  std::uint64_t size = 4_KiB;
  SUBCASE("no bus mastering") {
    is_master = false;
    violation = "bus-master-off";
  }
  SUBCASE("a read-only IOMMU") {
    options = "fault=dma-read-only";
    violation = "dma-denied";
  }
  SUBCASE("scattered pages taken to be contiguous") { size = 8_KiB; }
  SUBCASE("memory freed under the engine") { frees_early = true; }

  ToyCard card(options);
  CardFunction function(card);
  if (is_master) enable_bus_master(function);
  auto buffer = function.allocate_dma(8_KiB, DmaLayout::scattered);
  start_copy(function, function.bar(0).address, buffer->segments()[1].address, size);
  if (frees_early) buffer.reset();
  function.clock().sleep(1s);
  CHECK(card.report().has_violation(violation));
}

TEST_CASE("a killed driver loses its DMA, and its successor is not blamed") {
  ToyCard card;
  {
    CardFunction first(card);
    enable_bus_master(first);
    const auto buffer = first.allocate_dma(4_KiB, DmaLayout::contiguous);
    first.map_bar(0).write32(0, 42);
    start_copy(first, first.bar(0).address, buffer->segments()[0].address, 4);
    first.kill_at_access(2);
    first.read_config(0, 4);
    check_error(ErrorKind::device_lost, "taken", [&] { first.read_config(0, 4); });
  }
  CardFunction second(card);
  CHECK((second.read_config(PCI_COMMAND, 2) & PCI_COMMAND_MASTER) == 0);
  enable_bus_master(second);
  second.clock().sleep(1s);
  CHECK(second.map_bar(0).read32(0) == 42);
  CHECK(card.report().has_warning("dma-revoked"));
  CHECK(card.report().violations().empty());
}

TEST_CASE("cards on one host share time and reach each other's BARs") {
  const auto host = std::make_shared<mock::Host>();
  ToyCard first_card("", host);
  ToyCard second_card("", host);
  CardFunction first(first_card);
  CardFunction second(second_card);
  enable_bus_master(first);
  first.map_bar(0).write32(0, 42);
  start_copy(first, first.bar(0).address, second.bar(0).address + 8, 4);
  CHECK(try_poll(second.clock(), 1s, [&] { return second.map_bar(0).read32(8) == 42; }));
}

TEST_CASE("an interrupt arrives only once MSI is enabled") {
  ToyCard card;
  CardFunction function(card);
  enable_bus_master(function);
  start_copy(function, {}, {}, 0);
  CHECK(!function.wait_for_interrupt(1s));
  function.enable_interrupts();
  start_copy(function, {}, {}, 0);
  CHECK(function.wait_for_interrupt(1s));
  CHECK(!function.wait_for_interrupt(1s));
}

TEST_CASE("a link drops at the numbered access") {
  ToyCard card("fault=link-drop@3");
  CardFunction function(card);
  CHECK(function.read_config(PCI_VENDOR_ID, 2) == 0x1002);
  CHECK(function.map_bar(5).read32(0) == 0);
  CHECK(function.map_bar(5).read32(0) == ~0U);
  CHECK(function.read_config(PCI_VENDOR_ID, 2) == 0xffff);
}

TEST_CASE("a link drops after writes to VRAM, or at a time") {
  for (const char* options : {"fault=link-drop-on-vram@2", "fault=link-drop-at-time@500"}) {
    ToyCard card(options);
    card.write_bar(5, 0, Bytes(4));
    card.write_bar(0, 0, Bytes(4));
    CHECK(card.is_link_up());
    card.write_bar(0, 0, Bytes(4));
    card.host().clock().sleep(1ms);
    CHECK(!card.is_link_up());
  }
}

TEST_CASE("with no address or no decoding, config space answers and MMIO does not") {
  for (const char* options : {"fault=bars-unassigned", "fault=decode-off"}) {
    ToyCard card(options);
    CardFunction function(card);
    CHECK(function.read_config(PCI_VENDOR_ID, 2) == 0x1002);
    CHECK(function.map_bar(5).read32(0) == ~0U);
  }
}

TEST_CASE("a reset drops pending work and restores the BARs") {
  ToyCard card;
  CardFunction function(card);
  function.resize_bar(0);
  const bus::BarInfo before = function.bar(0);
  start_copy(function, {}, {}, 0);
  CHECK(function.reset(ResetMethod::function_level));
  CHECK(card.resets == 1);
  CHECK(function.map_bar(5).read32(ToyCard::done) == 0);
  CHECK(function.bar(0).address == before.address);
  CHECK(function.bar(0).size == before.size);
}

TEST_CASE("resets that hang, do nothing, or kill") {
  ToyCard hangs("fault=flr-hangs");
  check_error(ErrorKind::timeout, "after a reset", [&] { hangs.reset_and_restore(ResetMethod::function_level); });
  CHECK(hangs.read_config(PCI_VENDOR_ID, 4) == 0xffff0001);
  CHECK(hangs.reset_and_restore(ResetMethod::secondary_bus));
  CHECK(hangs.bar(0).address.value != 0);

  ToyCard ignores("fault=flr-ignored");
  CHECK(ignores.reset_and_restore(ResetMethod::function_level));
  CHECK(ignores.resets == 0);

  ToyCard dies("fault=reset-kills");
  check_error(ErrorKind::device_lost, "reset", [&] { dies.reset_and_restore(ResetMethod::secondary_bus); });
  CHECK(dies.report().has_violation("fatal-reset"));
}

TEST_CASE("a report stays small") {
  mock::Report report;
  for (int index = 0; index < 1000; ++index) report.violation("rule", "number {}", index);
  report.violation("other", "once");
  REQUIRE(report.violations().size() == 9);
  CHECK(report.violations()[7].count == 993);
}

TEST_CASE("sparse memory zeroes exactly the range") {
  mock::SparseMemory memory(64_KiB);
  std::ranges::fill(memory.bytes(), std::byte{1});
  memory.zero(100, 20'000);
  CHECK(std::ranges::count(memory.bytes().subspan(100, 20'000), std::byte{}) == 20'000);
  CHECK(std::ranges::count(memory.bytes(), std::byte{}) == 20'000);
}

} // namespace baregpu::test
