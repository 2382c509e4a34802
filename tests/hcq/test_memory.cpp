#include "tests/hcq/rig.hpp"

#include <algorithm>

using namespace baregpu;
using namespace baregpu::test;

TEST_CASE_FIXTURE(Rig, "every kind of memory gives back what was written, at any offset") {
  Random random(1);
  for (const Memory memory : {Memory::device, Memory::visible, Memory::host}) {
    Bytes expected = random.bytes(20'001);
    const Buffer buffer = device.allocate(expected.size(), memory);
    CHECK(buffer.address() % 256 == 0);
    buffer.write(expected);
    for (int round = 0; round < 8; ++round) {
      const Bytes patch = random.bytes(random.between(1, 5000));
      const std::uint64_t offset = random.below(expected.size() - patch.size());
      buffer.write(patch, offset);
      std::ranges::copy(patch, expected.begin() + static_cast<std::ptrdiff_t>(offset));
    }
    Bytes actual(expected.size() - 3);
    buffer.read(actual, 3);
    CHECK(std::ranges::equal(actual, std::span(expected).subspan(3)));
  }
}

TEST_CASE_FIXTURE(Rig, "a transfer that goes round the staging slots arrives whole") {
  const Bytes data = Random(2).bytes(9_MiB + 7);
  const Buffer buffer = device.allocate(data.size());
  buffer.write(data);
  Bytes actual(data.size());
  buffer.read(actual);
  CHECK((actual == data));
}

TEST_CASE_FIXTURE(Rig, "copies of any size and alignment touch only their range") {
  Random random(3);
  const Bytes data = random.bytes(70'000);
  for (const Memory memory : {Memory::device, Memory::host}) {
    const Buffer source = device.allocate(data.size(), memory);
    const Buffer destination = device.allocate(data.size());
    Bytes expected(data.size());
    source.write(data);
    destination.write(expected);
    CommandList list;
    for (const std::uint64_t size : {1, 2, 3, 4, 255, 4096, 4097, 65'537}) {
      const std::uint64_t from = random.below(data.size() - size);
      const std::uint64_t to = random.below(data.size() - size);
      list.copy(destination.slice(to, size), source.slice(from, size), size);
      std::memcpy(&expected[to], &data[from], size);
    }
    device.submit(Queue::copy, list);
    Bytes actual(data.size());
    destination.read(actual);
    CHECK((actual == expected));
  }
}

TEST_CASE_FIXTURE(Rig, "a copy sees the result of the copy before it") {
  const Buffer first = upload({1, 2, 3});
  const Buffer second = upload({0, 0, 0});
  const Buffer third = upload({0, 0, 0});
  device.submit(Queue::copy, CommandList().copy(second, first, 12).copy(first, third, 12).copy(third, second, 12));
  CHECK((words_of(third) == Words{1, 2, 3}));
  CHECK((words_of(first) == Words{0, 0, 0}));
}

TEST_CASE_FIXTURE(Rig, "freed memory is reused, but not while a queue may touch it") {
  const Signal gate = device.create_signal();
  const Buffer result = upload({0});
  std::uint64_t address = 0;
  {
    const Buffer source = upload({77});
    address = source.address();
    device.submit(Queue::copy, CommandList().wait(gate, 1).copy(result, source, 4));
  }
  const Buffer meanwhile = device.allocate(4);
  CHECK(meanwhile.address() != address);
  gate.signal(1);
  CHECK(words_of(result)[0] == 77);
  CHECK(device.allocate(4).address() == address);
}

TEST_CASE_FIXTURE(Rig, "running out of memory leaves the device usable") {
  const Buffer kept = upload({5});
  check_error(ErrorKind::out_of_memory, "", [&] { device.allocate(device.info().memory_bytes + 1_GiB); });
  check_error(ErrorKind::out_of_memory, "", [&] { device.allocate(UINT64_MAX); });
  CHECK(words_of(kept)[0] == 5);
  CHECK(words_of(upload({6}))[0] == 6);
}

TEST_CASE_FIXTURE(Rig, "an access outside a buffer is refused") {
  const Buffer buffer = device.allocate(16);
  Bytes bytes(8);
  check_error(ErrorKind::usage, "8 bytes at offset 9", [&] { buffer.write(bytes, 9); });
  check_error(ErrorKind::usage, "buffer of 16", [&] { buffer.read(bytes, UINT64_MAX); });
  check_error(ErrorKind::usage, "slice", [&] { buffer.slice(8, 9); });
  check_error(ErrorKind::usage, "does not fit", [&] { CommandList().copy(device.allocate(32), buffer, 17); });
  check_error(ErrorKind::usage, "overlaps", [&] { CommandList().copy(buffer.slice(4, 8), buffer, 8); });
  check_error(ErrorKind::usage, "never allocated", [&] { Buffer().read(bytes); });
  CHECK(device.allocate(0).size() == 0);
}

TEST_CASE_FIXTURE(Rig, "handles outlive a closed device, and say that it is closed") {
  const Buffer buffer = upload({1});
  const Signal signal = device.create_signal();
  device.close();
  check_error(ErrorKind::usage, "closed", [&] { words_of(buffer); });
  check_error(ErrorKind::usage, "closed", [&] { signal.value(); });
  check_error(ErrorKind::usage, "closed", [&] { device.allocate(1); });
}

TEST_SUITE("slow") {
  TEST_CASE_FIXTURE(Rig, "one copy can be longer than 4 GiB") {
    constexpr std::uint64_t size = 4_GiB + 1_MiB + 4;
    const Buffer source = device.allocate(size);
    const Buffer destination = device.allocate(size + 4);
    const std::array<std::uint64_t, 7> places{0, 1_GiB - 4, 1_GiB, 2_GiB, 4_GiB - 4, 4_GiB, size - 4};
    for (std::uint32_t mark = 0; mark < places.size(); ++mark) source.write(object_bytes(mark + 1), places[mark]);
    destination.write(object_bytes(99U), size);
    device.submit(Queue::copy, CommandList().copy(destination, source, size));
    for (std::uint32_t mark = 0; mark < places.size(); ++mark) {
      CHECK(words_of(destination.slice(places[mark], 4))[0] == mark + 1);
    }
    CHECK(words_of(destination.slice(size, 4))[0] == 99);
  }
}
