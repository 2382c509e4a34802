// The checks that need to know what became of a buffer. Those that one launch can show are in tests/outside.
#include "base/bits.hpp"
#include "base/file.hpp"
#include "tests/support/support.hpp"

#include <baregpu/command_list.hpp>
#include <baregpu/open.hpp>

#include <fmt/core.h>

#include <utility>

namespace baregpu::test {
namespace {

const Bytes& program() {
  static const Bytes compiled = [] {
    const TemporaryDirectory folder;
    const std::string command =
        fmt::format("clang-22 -O2 -c --target=amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib '{}' -o '{}'",
                    std::getenv("BAREGPU_TEST_KERNELS"), folder / "program");
    REQUIRE(std::system(command.c_str()) == 0); // NOLINT(bugprone-command-processor)
    return read_file(folder / "program", 1_MiB);
  }();
  return compiled;
}

struct Rig {
  /// Reads `count` words of `in` and writes as many of `out`.
  void step(Operand out, Operand in, std::uint32_t count) const {
    CommandList list;
    list.dispatch(kernel, {{count}}, {out, in, 1});
    device.submit(Queue::compute, list);
  }

  void expect(std::string_view violation) const {
    check_error(ErrorKind::check_failed, violation, [&] { device.close(); });
  }

  Device device = open_device("mock:gfx1100");
  Kernel kernel = device.load(program(), "step");
  Buffer first = device.allocate(400);
  Buffer second = device.allocate(400);
};

TEST_CASE_FIXTURE(Rig, "bytes count as written by the host, a kernel or a copy") {
  first.write(Bytes(200), 200);
  first.write(Bytes(200));
  step(second, first, 50);
  second.slice(200, 200).copy_from(first.slice(0, 200));
  step(first, second, 100);
  CHECK_NOTHROW(device.close());
}

TEST_CASE_FIXTURE(Rig, "a read of what an earlier kernel left out is reported") {
  first.write(Bytes(400));
  step(second, first, 99);
  step(first, second, 100);
  expect(fmt::format("uninitialized-read: kernel step: reads {:#x}, offset 396", second.address() + 396));
}

TEST_CASE_FIXTURE(Rig, "recycled memory is unwritten again") {
  first.write(Bytes(400));
  device.synchronize();
  const std::uint64_t address = std::exchange(first, {}).address();
  first = device.allocate(400);
  REQUIRE(first.address() == address);
  step(second, first, 1);
  expect("uninitialized-read");
}

TEST_CASE_FIXTURE(Rig, "work from before a free may use the buffer, and later work may not") {
  first.write(Bytes(400));
  step(second.address(), first, 100);
  const std::uint64_t address = second.address();
  SUBCASE("before") {
    second = {};
    CHECK_NOTHROW(device.close());
  }
  SUBCASE("after") {
    device.synchronize();
    second = {};
    step(address, first, 1);
    expect("use-after-free: kernel step: writes");
  }
}

} // namespace
} // namespace baregpu::test
