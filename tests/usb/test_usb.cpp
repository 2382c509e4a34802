#include "base/bits.hpp"
#include "mock/usb/bridge.hpp"
#include "runtime/target.hpp"
#include "tests/support/support.hpp"

#include <baregpu/command_list.hpp>

#include <linux/pci_regs.h>

using namespace baregpu;
using namespace baregpu::test;
using bus::UsbStatus;
using bus::UsbTransfer;
namespace asm2464 = hw::asm2464;

namespace {

std::shared_ptr<runtime::Target> bridged(std::string_view options = "") {
  return runtime::Target::find(fmt::format("mock-usb:gfx1100{}", options));
}

/// Uploads, copies on the card and downloads, with several steps each way.
void round_trip(const Device& device, std::uint64_t seed, std::uint64_t size = 800_KiB + 3) {
  const Bytes data = Random(seed).bytes(size);
  const Buffer first = device.allocate(size);
  const Buffer second = device.allocate(size);
  first.write(data);
  device.submit(Queue::copy, CommandList().copy(second, first, size));
  Bytes result(size);
  second.read(result);
  CHECK((result == data));
}

/// Speaks to the mock bridge with no driver in between.
struct RawBridge {
  UsbTransfer run(UsbTransfer transfer) const {
    device->submit(transfer);
    device->wait(transfer);
    return transfer;
  }

  void request(std::uint8_t number, std::uint16_t value, std::uint16_t index, MutableBytes data = {}) const {
    REQUIRE(run({0, asm2464::vendor_out, number, value, index, data}).is_whole());
  }

  void tlp(std::uint8_t type, unsigned byte_enables, std::uint16_t mode, std::uint64_t address,
           std::uint32_t value) const {
    Bytes data(12);
    store(data, 0, address);
    store(data, 8, value);
    request(asm2464::request_tlp, type | (byte_enables << 8), mode, data);
  }

  std::uint64_t completion() const {
    std::uint64_t reply = 0;
    REQUIRE(run({0, asm2464::vendor_in, asm2464::request_tlp, 0, 0, writable_object_bytes(reply)}).is_whole());
    return reply;
  }

  std::shared_ptr<runtime::Target> target = bridged();
  std::unique_ptr<bus::UsbDevice> device = target->bridge()->connect();
};

} // namespace

TEST_CASE("enumeration finds the card behind four ports and gives it its whole VRAM") {
  const auto target = bridged();
  const auto function = target->open_function();
  CHECK(function->read_config(PCI_VENDOR_ID, 2) == 0x1002);
  CHECK(function->bar(0).size >= 24_GiB);
  for (const unsigned index : {0, 2, 5}) {
    CHECK(function->bar(index).size == target->card()->bar(index).size);
    CHECK(function->bar(index).address.value == target->card()->bar(index).address.value);
  }
  function->write_config(PCI_CACHE_LINE_SIZE, 1, 0x10);
  CHECK(function->read_config(PCI_CACHE_LINE_SIZE, 1) == 0x10);
  CHECK(target->report()->describe_violations() == "");
}

TEST_CASE("adjacent writes share one stream, and a long one is cut to fit its timeout") {
  const auto target = bridged();
  const Device device = target->boot();
  const Buffer buffer = device.allocate(4_MiB + 1, Memory::visible);
  const Bytes data = Random(1).bytes(4_MiB);
  const std::uint64_t before = target->bridge()->transfer_count();
  buffer.write(data, 1);
  CHECK(target->bridge()->transfer_count() - before < 50);
  Bytes result(data.size());
  buffer.read(result, 1);
  CHECK((result == data));
  device.close();
}

TEST_CASE("no data can be mistaken for the mark that ends a half") {
  const Device device = bridged()->boot();
  // Every dword of these is what an earlier or a later mark could be.
  for (const int fill : {0, 0xff, 0xff, 0, 0}) {
    for (const std::uint64_t size : {508_KiB, 512_KiB + 100, std::uint64_t{508}, 256_KiB - 4}) {
      const Bytes data(size, static_cast<std::byte>(fill));
      const Buffer buffer = device.allocate(size);
      buffer.write(Random(size).bytes(size));
      buffer.write(data);
      Bytes result(size);
      buffer.read(result);
      CHECK((result == data));
    }
  }
  device.close();
}

TEST_CASE("the one-byte flags wrap, within a transfer and between transfers") {
  const Device device = bridged()->boot();
  for (std::uint64_t round = 0; round < 260; ++round) round_trip(device, round, 16);
  round_trip(device, 1, 66_MiB);
  device.close();
}

TEST_CASE("each way that a bridge can be unusable has its own message and remedy") {
  const auto refused = [](std::string_view fault, std::string_view text) {
    check_error(ErrorKind::unreachable, text, [&] { bridged(fmt::format(",fault={}", fault))->boot(); });
  };
  refused("stock-firmware", "flash the open firmware");
  refused("usb2", "480 Mbit/s (USB 2): plug it into a USB 3 port");
  check_error(ErrorKind::device_lost, "finds no card: check that it is seated",
              [] { bridged(",fault=no-card")->boot(); });
  refused("no-permission", "60-baregpu-usb.rules");
}

TEST_CASE("an NVIDIA card behind the bridge is refused with the reason") {
  check_error(ErrorKind::unsupported, "GSP boots from host memory",
              [] { runtime::Target::find("mock-usb:ad102")->boot(); });
}

TEST_CASE("the card boots from each start state, with its power off, and through a glitch") {
  for (const std::string_view options :
       {",start=warm", ",start=dirty", ",start=amdgpu", ",fault=pcie-off", ",fault=tlp-glitch@90", ",bar=256M"}) {
    CAPTURE(options);
    const Device device = bridged(options)->boot();
    round_trip(device, 1);
    device.close();
  }
}

namespace {

/// Injects each fault at `count` moments, or at all of them. Every run must be right, or end as a lost device.
void sweep_faults(std::optional<std::uint64_t> count) {
  const auto clean = bridged();
  round_trip(clean->boot(), 1);
  const std::uint64_t total = clean->bridge()->transfer_count();
  Random random(5);
  for (const std::string_view fault : {"usb-unplug", "usb-stall", "usb-short", "usb-timeout", "usb-error"}) {
    std::uint64_t survived = 0;
    for (std::uint64_t run = 0; run < count.value_or(total); ++run) {
      // Half of the moments are among the last transfers, which move the data.
      const std::uint64_t moment = !count ? run + 1 : total - random.below(run % 2 == 0 ? total : 250);
      const std::string options = fmt::format(",seed={},fault={}@{}", run, fault, moment);
      CAPTURE(options);
      try {
        const Device device = bridged(options)->boot();
        round_trip(device, run);
        device.close();
        ++survived;
      } catch (const Error& error) {
        const std::string_view message = error.what();
        CAPTURE(message);
        CHECK(error.kind() == ErrorKind::device_lost);
        CHECK(message.find(fault == "usb-unplug" ? "unplugged" : "USB transfer") != std::string_view::npos);
      }
    }
    if (fault != "usb-unplug") CHECK(survived > 0);
  }
}

} // namespace

TEST_CASE("a failed transfer at a seeded moment ends in a right result or a clear error") { sweep_faults(24); }

TEST_SUITE("release") {
  TEST_CASE("a failed transfer at every moment ends in a right result or a clear error") { sweep_faults(std::nullopt); }
}

TEST_CASE_FIXTURE(RawBridge, "the mock routes nothing until the ports are set up") {
  const auto status = [&] { return extract_bits(completion(), 37, 3); };
  tlp(asm2464::tlp_config_type_1, 0xf, 0, 1 << 24, 0);
  CHECK(status() == 1);
  tlp(asm2464::tlp_config_type_0 | asm2464::tlp_has_data, 0x2, 0, PCI_PRIMARY_BUS, 0x100);
  CHECK(target->report()->has_violation("usb-bus-numbers-split"));
  tlp(asm2464::tlp_config_type_0 | asm2464::tlp_has_data, 0xf, 0, PCI_PRIMARY_BUS, 0x040100);
  tlp(asm2464::tlp_config_type_1, 0xf, 0, 1 << 24, 0);
  CHECK(status() == 0);
  tlp(asm2464::tlp_memory | asm2464::tlp_has_data, 0xf, 0, 256_MiB, 0);
  CHECK(target->report()->has_violation("usb-unrouted-write"));
}

TEST_CASE_FIXTURE(RawBridge, "the mock refuses a mode that the firmware lacks") {
  tlp(asm2464::tlp_memory | asm2464::tlp_has_data, 0xf, 3, 256_MiB, 1);
  CHECK(target->report()->has_violation("usb-bad-stream"));
}

TEST_CASE_FIXTURE(RawBridge, "the mock is wedged by a stream that outlasts its timeout") {
  Bytes data(4_MiB);
  tlp(asm2464::tlp_memory | asm2464::tlp_has_data, 0xf, 1, 256_MiB, low32(data.size() / 4));
  CHECK(run({.endpoint = asm2464::bulk_out, .data = data}).status == UsbStatus::timed_out);
  CHECK(target->report()->has_violation("usb-stream-timeout"));
  CHECK(run({0, asm2464::vendor_out, asm2464::request_power, 1}).status == UsbStatus::timed_out);
}

TEST_CASE_FIXTURE(RawBridge, "the mock sends its SRAM only after the card's trigger, and takes data only when armed") {
  Bytes data(1024);
  CHECK(run({.endpoint = asm2464::bulk_out, .data = data}).status == UsbStatus::timed_out);
  request(asm2464::request_sram, 2 | asm2464::sram_to_host, 0x100);
  CHECK(run({.endpoint = asm2464::bulk_in, .data = data}).status == UsbStatus::timed_out);
  request(asm2464::request_sram, 64, 0x21f);
  CHECK(target->report()->has_violation("usb-sram-range"));
}
