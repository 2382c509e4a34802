// For GPUs only: on the cpu, a kernel's fault is the process's own.
#include "tests/hcq/rig.hpp"

#include <algorithm>

using namespace baregpu;
using namespace baregpu::test;

TEST_CASE_FIXTURE(Rig, "a store to an unmapped address fails every call with that address, until recovery") {
  const Kernel step = kernel("step");
  const Buffer data = upload({1});
  const Signal done = device.create_signal();
  device.submit(Queue::compute, CommandList().dispatch(step, {}, {0x7e'dead'0000, data, 0}).signal(done, 1));
  check_error(ErrorKind::device_fault, "0x7edead0000", [&] { done.wait(1); });
  check_error(ErrorKind::device_fault, "0x7edead0000", [&] { device.allocate(4); });
  device.recover();
  device.submit(Queue::compute, CommandList().dispatch(step, {}, {data, data, 1}));
  CHECK(words_of(data)[0] == 4);
  try {
    device.close();
  } catch (const Error& error) {
    // A mock counts the store as a violation. It must be the only one.
    const std::string_view text = error.what();
    CHECK_MESSAGE((std::ranges::count(text, '\n') == 1 && text.find("0x7edead0000") != text.npos), text);
  }
}

TEST_CASE_FIXTURE(Rig, "an endless kernel is stopped by recovery") {
  const Buffer data = upload({0, 5});
  const Buffer second = data.slice(4, 4);
  device.submit(Queue::compute, CommandList().dispatch(kernel("spin"), {}, {data, 0, 0}));
  check_error(ErrorKind::timeout, "compute queue", [&] { device.synchronize(5ms); });
  device.recover();
  device.submit(Queue::compute, CommandList().dispatch(kernel("step"), {}, {second, second, 1}));
  CHECK((words_of(data) == Words{0, 16}));
}

// Not a Rig, whose close would fail on the violations that a mock makes of these stores.
TEST_CASE("a kernel that overruns the last buffer by megabytes faults, and does not reach the driver's memory") {
  const Device device = open_test_device();
  const Kernel step = device.load(test_program(device), "step");
  const Buffer data = device.allocate(4);
  data.write(Bytes(4));
  for (const std::uint64_t distance : {4_KiB, 64_KiB, 1_MiB, 3_MiB}) {
    device.submit(Queue::compute, CommandList().dispatch(step, {}, {data.address() + distance, data, 0}));
    check_error(ErrorKind::device_fault, "", [&] { device.synchronize(); });
    device.recover();
  }
}
