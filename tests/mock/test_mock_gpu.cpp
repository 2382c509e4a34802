#include "tests/support/support.hpp"

#include <baregpu/mock.hpp>

#include <algorithm>
#include <array>

namespace baregpu::test {
namespace {

constexpr std::array chips{"gfx1100", "ad102"};

void check_copies(const Device& device) {
  const std::vector<std::byte> sent(100'000, std::byte{0x5a});
  std::vector<std::byte> received(sent.size());
  const Buffer buffer = device.allocate(sent.size());
  buffer.write(sent);
  buffer.read(received);
  CHECK(std::ranges::equal(sent, received));
}

} // namespace

TEST_CASE("a mock outlives its devices, which it takes one at a time") {
  for (const char* chip : chips) {
    const MockGpu gpu(chip);
    for (int round = 0; round < 2; ++round) {
      const Device device = gpu.open();
      check_error(ErrorKind::usage, "already", [&] { gpu.open(); });
      check_copies(device);
      device.close();
    }
    CHECK(gpu.violations().empty());
    CHECK(!gpu.fidelity().approximate.empty());
  }
  check_error(ErrorKind::usage, "no mock", [] { MockGpu("gfx1"); });
}

TEST_CASE("a snapshot of a card in use is what a killed driver leaves") {
  for (const char* chip : chips) {
    const MockGpu gpu(chip);
    const Device first = gpu.open();
    check_copies(first);
    const MockSnapshot snapshot = gpu.snapshot();
    for (int round = 0; round < 2; ++round) {
      gpu.restore(snapshot);
      check_copies(gpu.open());
    }
    check_error(ErrorKind::device_lost, "snapshot", [&] { check_copies(first); });
    gpu.restore(gpu.snapshot());
    check_copies(gpu.open());
    CHECK(gpu.violations().empty());
  }
}

TEST_CASE("a snapshot holds the options and the findings") {
  const MockGpu gpu("gfx1100,fault=dma-read-only");
  const MockSnapshot clean = gpu.snapshot();
  CHECK_THROWS_AS(check_copies(gpu.open()), Error);
  REQUIRE(!gpu.violations().empty());
  CHECK(gpu.violations().front().name == "dma-denied");

  const MockGpu other("ad102");
  other.restore(gpu.snapshot());
  REQUIRE(other.violations().size() == gpu.violations().size());
  CHECK(other.violations().front().message == gpu.violations().front().message);
  gpu.restore(clean);
  CHECK(gpu.violations().empty());
}

} // namespace baregpu::test
