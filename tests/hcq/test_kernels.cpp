#include "tests/hcq/rig.hpp"

#include <array>
#include <optional>

using namespace baregpu;
using namespace baregpu::test;

TEST_CASE_FIXTURE(Rig, "a kernel runs once for each workgroup of a three-dimensional grid") {
  Words expected;
  for (std::uint32_t index = 0; index < 5 * 3 * 4; ++index) {
    expected.push_back(1 + (index % 5) + (100 * (index / 5 % 3)) + (10000 * (index / 15)));
  }
  expected.push_back(0);
  const Buffer out = upload(Words(expected.size()));
  device.submit(Queue::compute, CommandList().dispatch(kernel("coordinates"), {{5, 3, 4}}, {out, 5, 3}));
  CHECK((words_of(out) == expected));
}

TEST_CASE_FIXTURE(Rig, "barriers and submissions order kernels") {
  const Kernel step = kernel("step");
  const Buffer data = upload({1, 2});
  Words expected{1, 2};
  CommandList list;
  // Enough arguments to go round the ring that holds them.
  for (std::uint32_t index = 0; index < 2500; ++index) {
    list.dispatch(step, {{2}}, {data, data, index}).barrier();
    for (std::uint32_t& word : expected) word = (word * 3) + index;
    if (index < 1000 || index % 3 == 0) continue;
    device.submit(Queue::compute, list);
    list.clear();
  }
  device.submit(Queue::compute, list);
  CHECK((words_of(data) == expected));
}

TEST_CASE_FIXTURE(Rig, "a kernel sees what the host, a write and a copy put in memory that it has read before") {
  const Kernel step = kernel("step");
  for (const Memory memory : {Memory::device, Memory::visible, Memory::host}) {
    const Buffer in = upload({1}, memory);
    const Buffer out = upload(Words(4), memory);
    const Buffer source = upload({4});
    const Signal turn = device.create_signal();
    const auto run = [&](CommandList& list, std::uint32_t index) {
      device.submit(Queue::compute,
                    list.dispatch(step, {}, {out.slice(4 * index, 4), in, 0}).signal(turn, 2 * (index + 1)));
      list.clear();
    };
    CommandList list;
    run(list, 0);
    in.write(object_bytes(2U));
    run(list, 1);
    run(list.write(in, 3), 2);
    device.submit(Queue::copy, CommandList().wait(turn, 6).copy(in, source, 4).signal(turn, 7));
    run(list.wait(turn, 7), 3);
    CHECK((words_of(out) == Words{3, 6, 9, 12}));
  }
}

TEST_CASE_FIXTURE(Rig, "replays in flight each keep the values of their slots") {
  constexpr std::uint64_t rounds = 20;
  const Signal signal = device.create_signal();
  const Buffer in = upload({10, 20, 30});
  const Buffer out = upload(Words(3 * rounds));
  CommandList list;
  list.wait(signal, Slot{0})
      .dispatch(kernel("step"), {{Slot{2}}}, {Slot{1}, in, Slot{0, 100}})
      .signal(signal, Slot{0, 1});
  const Recording recording = device.record(Queue::compute, list);
  list.clear();

  Words expected;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    recording.submit(std::array<std::uint64_t, 3>{round + 1, out.address() + (12 * round), round % 4});
    for (std::uint32_t x = 0; x < 3; ++x) expected.push_back(x < round % 4 ? (30 * (x + 1)) + 101 + low32(round) : 0);
  }
  signal.signal(1);
  signal.wait(rounds + 1);
  CHECK((words_of(out) == expected));
  check_error(ErrorKind::usage, "uses 3 slots", [&] { recording.submit(); });
}

TEST_CASE_FIXTURE(Rig, "a recorded copy follows its slots") {
  const Recording recording = device.record(Queue::copy, CommandList().copy(Slot{0}, Slot{1, 4}, 4));
  const Buffer source = upload({1, 2, 3});
  const Buffer out = upload({0, 0});
  recording.submit(std::array{out.address(), source.address() + 4});
  recording.submit(std::array{out.address() + 4, source.address()});
  CHECK((words_of(out) == Words{3, 2}));
}

TEST_CASE_FIXTURE(Rig, "a kernel has its constants and private memory, also when it is loaded with work in flight") {
  const Buffer out = upload({7, 0, 0});
  const Recording earlier = device.record(Queue::compute, CommandList().dispatch(kernel("step"), {}, {out, out, 0}));
  earlier.submit();
  device.submit(Queue::compute, CommandList().dispatch(kernel("lookup"), {{2}}, {out.slice(4, 8), 300, 299}));
  earlier.submit();
  CHECK((words_of(out) == Words{63, 7 * 299, 11 * 299}));
}

TEST_CASE_FIXTURE(Rig, "code stays until its work has run, and code loaded in its place is what runs next") {
  const Signal gate = device.create_signal();
  const Buffer out = upload({1, 0});
  std::optional<Kernel> step = kernel("step");
  device.submit(Queue::compute, CommandList().wait(gate, 1).dispatch(*step, {}, {out, out, 2}));
  step.reset();
  gate.signal(1);
  device.synchronize();
  device.submit(Queue::compute, CommandList().dispatch(kernel("coordinates"), {}, {out.slice(4, 4), 1, 1}));
  CHECK((words_of(out) == Words{5, 1}));
}

TEST_CASE_FIXTURE(Rig, "wrong programs and wrong launches are refused, and the device goes on") {
  const Kernel step = kernel("step");
  const Buffer data = upload({1});
  const auto submit = [&](Queue queue, const Launch& launch) {
    device.submit(queue, CommandList().dispatch(step, launch, {data, data, 0}));
  };
  check_error(ErrorKind::bad_input, "absent", [&] { kernel("absent"); });
  check_error(ErrorKind::bad_input, "", [&] { device.load(text_bytes("not a program"), "step"); });
  check_error(ErrorKind::usage, "compute queue", [&] { submit(Queue::copy, {}); });
  check_error(ErrorKind::usage, "", [&] { submit(Queue::compute, {.block = {4096}}); });
  check_error(ErrorKind::usage, "", [&] { submit(Queue::compute, {.shared_bytes = 1 << 30}); });
  submit(Queue::compute, {{0}});
  submit(Queue::compute, {});
  CHECK(words_of(data)[0] == 3);
}
