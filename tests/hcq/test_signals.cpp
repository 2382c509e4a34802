#include "tests/hcq/rig.hpp"

#include <array>
#include <thread>

using namespace baregpu;
using namespace baregpu::test;

namespace {
constexpr std::array both_queues{Queue::compute, Queue::copy};
Queue other(Queue queue) { return queue == Queue::compute ? Queue::copy : Queue::compute; }
} // namespace

TEST_CASE_FIXTURE(Rig, "a queue waits for the host, and the host for a queue") {
  for (const Queue queue : both_queues) {
    const Signal gate = device.create_signal();
    const Signal done = device.create_signal();
    device.submit(queue, CommandList().wait(gate, 2).signal(done, 7));
    gate.signal(1);
    check_error(ErrorKind::timeout, "from 0 to 7", [&] { done.wait(7, 2ms); });
    gate.signal(3);
    done.wait(7);
    CHECK(done.value() == 7);
  }
}

TEST_CASE_FIXTURE(Rig, "a signal keeps order across the values at which narrow counters wrap") {
  for (const std::uint64_t edge : {1_GiB, 2_GiB, 4_GiB, std::uint64_t{1} << 63, UINT64_MAX - 8}) {
    CAPTURE(edge);
    const Signal signal = device.create_signal(edge - 5);
    for (const Queue queue : both_queues) {
      CommandList list;
      for (std::uint64_t step = edge - 4 + static_cast<unsigned>(queue); step < edge + 4; step += 2) {
        list.wait(signal, step).signal(signal, step + 1);
      }
      device.submit(queue, list);
    }
    check_error(ErrorKind::timeout, "", [&] { signal.wait(edge - 4, 1ms); });
    signal.signal(edge - 4);
    signal.wait(edge + 4);
    CHECK(signal.value() == edge + 4);
  }
}

TEST_CASE_FIXTURE(Rig, "a wait ends when the signal jumps far past its value, and not when only the low bits match") {
  for (const Queue queue : both_queues) {
    const Signal signal = device.create_signal();
    const Signal done = device.create_signal();
    device.submit(queue, CommandList().wait(signal, 4_GiB + 5).signal(done, 1));
    device.submit(other(queue), CommandList().signal(signal, 6));
    signal.wait(6);
    check_error(ErrorKind::timeout, "", [&] { done.wait(1, 1ms); });
    device.submit(other(queue), CommandList().signal(signal, 1000_GiB));
    done.wait(1);
    device.submit(queue, CommandList().wait(signal, 3).signal(done, 2));
    done.wait(2);
    CHECK(signal.value() == 1000_GiB);
  }
}

TEST_CASE_FIXTURE(Rig, "a signal cannot fall") {
  const Signal signal = device.create_signal(10);
  check_error(ErrorKind::usage, "from 10 to 9", [&] { signal.signal(9); });
  check_error(ErrorKind::usage, "from 10 to 9", [&] { device.submit(Queue::copy, CommandList().signal(signal, 9)); });
  CHECK(signal.value() == 10);
}

TEST_CASE_FIXTURE(Rig, "a failure travels along the signals that depend on it, and the device goes on") {
  const Signal first = device.create_signal(1);
  const Signal second = device.create_signal();
  const Signal third = device.create_signal();
  device.submit(Queue::compute, CommandList().wait(first, 2).signal(second, 1));
  device.submit(Queue::copy, CommandList().wait(second, 1).signal(third, 1));
  first.fail(Error(ErrorKind::device_fault, "the producer broke"));
  first.wait(1);
  for (const Signal& signal : {first, second, third}) {
    check_error(ErrorKind::device_fault, "the producer broke", [&] { signal.wait(2); });
  }
  check_error(ErrorKind::device_fault, "broke", [&] { device.submit(Queue::copy, CommandList().wait(third, 1)); });
  device.synchronize();
  CHECK(third.value() == 0);
  CHECK(words_of(upload({4}))[0] == 4);
}

TEST_CASE_FIXTURE(Rig, "recovery drops stuck work, fails its signals and keeps buffers") {
  const Buffer kept = upload({1, 2});
  const Signal never = device.create_signal();
  const Signal behind = device.create_signal();
  device.synchronize();
  for (const Queue queue : both_queues)
    device.submit(queue, CommandList().wait(never, 1).write(kept, 9).signal(behind, 1));
  check_error(ErrorKind::timeout, "queue", [&] { device.synchronize(1ms); });
  device.recover();
  check_error(ErrorKind::timeout, "dropped", [&] { behind.wait(1); });
  never.signal(1);
  device.submit(Queue::compute, CommandList().write(kept.slice(4, 4), 3));
  CHECK((words_of(kept) == Words{1, 3}));
}

TEST_CASE_FIXTURE(Rig, "a write on one queue ends a poll on the other") {
  for (const Queue queue : both_queues) {
    const Buffer flag = upload({0}, Memory::host);
    const Signal done = device.create_signal();
    device.submit(queue, CommandList().poll(flag, 0xfeedc0de).signal(done, 1));
    device.submit(other(queue), CommandList().write(flag, 0xffffffff));
    check_error(ErrorKind::timeout, "", [&] { done.wait(1, 1ms); });
    device.submit(other(queue), CommandList().write(flag, 0xfeedc0de));
    done.wait(1);
  }
}

TEST_CASE_FIXTURE(Rig, "timestamps rise") {
  CHECK(device.info().timestamp_hertz > 0);
  for (const Queue queue : both_queues) {
    const Buffer times = upload(Words(16));
    const Signal gate = device.create_signal();
    const Signal begun = device.create_signal();
    device.submit(queue, CommandList().timestamp(times).signal(begun, 1).wait(gate, 1).timestamp(times.slice(32, 16)));
    begun.wait(1);
    check_error(ErrorKind::timeout, "", [&] { gate.wait(1, 2ms); });
    gate.signal(1);
    const Words words = words_of(times);
    const std::uint64_t ticks = join32(words[9], words[8]) - join32(words[1], words[0]);
    CHECK(ticks >= device.info().timestamp_hertz / 1000);
    CHECK(ticks < device.info().timestamp_hertz * 1000);
  }
}

TEST_CASE_FIXTURE(Rig, "more submissions than a ring holds all run, in order") {
  constexpr std::uint32_t count = 6000;
  for (const Queue queue : both_queues) {
    const Signal signal = device.create_signal();
    CommandList list;
    for (std::uint32_t index = 0; index < count; ++index) {
      list.clear();
      // Lengths vary, so that the end of the ring falls inside every kind of packet.
      for (std::uint32_t extra = 0; extra <= index % 5; ++extra) list.wait(signal, index);
      device.submit(queue, list.signal(signal, index + 1));
    }
    signal.wait(count);
    CHECK(signal.value() == count);
  }
}

TEST_CASE_FIXTURE(Rig, "one list can be longer than a ring") {
  constexpr std::uint32_t count = 40'000;
  for (const Queue queue : both_queues) {
    const Buffer out = upload(Words(count));
    Words expected;
    CommandList list;
    for (std::uint32_t index = 0; index < count; ++index) {
      list.write(out.slice(4 * index, 4), expected.emplace_back(index * 7));
    }
    device.submit(queue, list);
    CHECK((words_of(out) == expected));
  }
}

TEST_CASE_FIXTURE(Rig, "threads share a device") {
  std::array<bool, 3> right{};
  std::vector<std::jthread> threads;
  for (std::uint32_t thread = 0; thread < right.size(); ++thread) {
    threads.emplace_back([&, thread] {
      const Signal signal = device.create_signal();
      for (std::uint32_t round = 1; round <= 40; ++round) {
        const Buffer source = upload({thread, round});
        const Buffer destination = device.allocate(8);
        device.submit(Queue::copy, CommandList().copy(destination, source, 8).signal(signal, round));
        signal.wait(round);
        if (words_of(destination) != Words{thread, round}) return;
      }
      right[thread] = true;
    });
  }
  threads.clear();
  CHECK((right == std::array{true, true, true}));
}

TEST_CASE("closing with a queue that waits for the host says so at once") {
  const Device device = open_test_device();
  device.submit(Queue::compute, CommandList().wait(device.create_signal(), 1));
  check_error(ErrorKind::usage, "waited for the host", [&] { device.close(); });
}
