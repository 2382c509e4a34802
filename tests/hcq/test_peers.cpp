#include "base/bits.hpp"
#include "base/clock.hpp"
#include "base/random.hpp"
#include "tests/support/support.hpp"

#include <baregpu/command_list.hpp>
#include <baregpu/open.hpp>

#include <fmt/core.h>

#include <sys/resource.h>

using namespace baregpu;
using namespace baregpu::test;

namespace {

Buffer upload(const Device& device, ByteView data) {
  Buffer buffer = device.allocate(data.size());
  buffer.write(data);
  return buffer;
}

Bytes contents(const Buffer& buffer) {
  Bytes bytes(buffer.size());
  buffer.read(bytes);
  return bytes;
}

/// Eight GPUs copy between each other's buffers in a seeded order that only signals enforce.
void stress(std::uint64_t seed) {
  constexpr std::uint64_t count = 8;
  constexpr std::uint64_t size = 24_KiB;
  constexpr std::array chips{"gfx1100", "gfx1201", "gfx942", "gfx1200", "gfx950"};
  CAPTURE(seed);
  Random random(seed);
  std::vector<std::string> names;
  for (std::uint64_t index = 0; index < count; ++index) {
    names.push_back(fmt::format("mock:{},seed={}", chips[seed % chips.size()], random.next()));
  }
  const std::vector<Device> devices = open_devices(names);

  std::vector<Bytes> expected;
  std::vector<Buffer> buffers;
  std::vector<Signal> signals;
  for (const Device& device : devices) {
    buffers.push_back(upload(device, expected.emplace_back(random.bytes(size))));
    signals.push_back(device.create_signal());
    device.synchronize();
  }

  // A buffer's signal counts its uses, and each use waits for the one before. Nothing is submitted until all is
  // planned.
  std::vector<std::uint64_t> uses(count);
  std::vector<CommandList> lists(count);
  for (int step = 0; step < 100; ++step) {
    const std::uint64_t from = random.below(count);
    const std::uint64_t to = (from + random.between(1, count - 1)) % count;
    const std::uint64_t length = random.between(1, size / 2);
    const std::uint64_t source = random.below(size - length);
    const std::uint64_t destination = random.below(size - length);
    CommandList& list = lists[std::array{from, to, random.below(count)}[random.below(3)]];
    list.wait(signals[from], uses[from]).wait(signals[to], uses[to]);
    list.copy(buffers[to].slice(destination, length), buffers[from].slice(source, length), length);
    list.signal(signals[from], ++uses[from]).signal(signals[to], ++uses[to]);
    std::memcpy(&expected[to][destination], &expected[from][source], length);
  }
  for (std::uint64_t index = 0; index < count; ++index) devices[index].submit(Queue::copy, lists[index]);

  for (std::uint64_t index = 0; index < count; ++index) {
    signals[index].wait(uses[index]);
    CHECK((contents(buffers[index]) == expected[index]));
  }
  for (const Device& device : devices) device.close();
}

} // namespace

TEST_CASE("eight GPUs pass peer copies that are ordered by each other's signals") {
  for (std::uint64_t seed = 0; seed < 5; ++seed) stress(seed);
}

TEST_SUITE("slow") {
  TEST_CASE("eight GPUs pass under 100 seeds, in under 1 GB") {
    for (std::uint64_t seed = 0; seed < 100; ++seed) stress(seed);
    rusage usage{};
    REQUIRE(getrusage(RUSAGE_SELF, &usage) == 0);
    MESSAGE("peak memory: ", usage.ru_maxrss / 1024, " MiB");
    CHECK(usage.ru_maxrss * 1024 < 1'000'000'000);
  }
}

TEST_CASE("a buffer is copied between any two devices") {
  const std::vector<std::string> names{"mock:gfx1100", "mock:gfx1100",     "mock:gfx1100,bar=256M",
                                       "mock:ad102",   "mock-usb:gfx1100", "cpu"};
  const std::vector<Device> devices = open_devices(names);
  Random random(1);
  for (const Device& from : devices) {
    for (const Device& to : devices) {
      const Bytes data = random.bytes(70'001);
      const Buffer destination = to.allocate(data.size());
      destination.copy_from(upload(from, data));
      CHECK((contents(destination) == data));
    }
  }
  check_error(ErrorKind::usage, "8 bytes", [&] { devices[0].allocate(4).copy_from(devices[1].allocate(8)); });
  for (const Device& device : devices) device.close();
}

TEST_CASE("memory out of reach is refused in a list, with the way round") {
  const Device first = open_device("mock:gfx1100");
  for (const char* name : {"mock:gfx1100", "mock:ad102", "cpu"}) {
    const Device other = open_device(name);
    check_error(ErrorKind::unsupported, "Buffer::copy_from",
                [&] { first.submit(Queue::copy, CommandList().copy(first.allocate(4), other.allocate(4), 4)); });
  }
}

TEST_CASE("signals cross between vendors, and so does a failure") {
  const Device amd = open_device("mock:gfx1100");
  const Device nvidia = open_device("mock:ad102");
  const Signal ball = amd.create_signal();
  for (std::uint64_t value = 1; value < 9; ++value) {
    (value % 2 == 0 ? amd : nvidia).submit(Queue::compute, CommandList().wait(ball, value).signal(ball, value + 1));
  }
  ball.signal(1);
  ball.wait(9);

  const Signal after = nvidia.create_signal();
  nvidia.submit(Queue::copy, CommandList().wait(ball, 10).signal(after, 1));
  amd.submit(Queue::copy, CommandList().copy(0x7e'dead'0000, amd.allocate(4), 4).signal(ball, 10));
  check_error(ErrorKind::device_fault, "0x7edead0000", [&] { after.wait(1); });
  nvidia.close();
}

TEST_CASE("a peer's buffer is not reused while another device may still touch it") {
  const std::vector<Device> devices = open_devices(std::vector<std::string>(2, "mock:gfx1100"));
  const Bytes data = Random(1).bytes(4_KiB);
  const Signal gate = devices[1].create_signal();
  const Buffer result = devices[1].allocate(data.size());
  {
    const Buffer source = upload(devices[0], data);
    devices[0].synchronize();
    devices[1].submit(Queue::copy, CommandList().wait(gate, 1).copy(result, source, data.size()));
  }
  const Buffer next = upload(devices[0], Bytes(data.size()));
  devices[0].synchronize();
  gate.signal(1);
  CHECK((contents(result) == data));
}
