// The checks that need to know what became of a buffer. Those that one launch can show are in tests/outside.
#include "tests/hcq/rig.hpp"

#include <fmt/core.h>

#include <utility>

namespace baregpu::test {
namespace {

struct Checked {
  /// Reads `count` words of `in` and writes as many of `out`.
  void step(Operand out, Operand in, std::uint32_t count) const {
    CommandList list;
    list.dispatch(kernel, {{count}}, {out, in, 1});
    device.submit(Queue::compute, list);
  }

  /// The report must name the kernel, its source line, the instruction, the thread and the buffer.
  void expect(std::string_view rule, bool writes, std::uint64_t buffer, std::uint32_t word) const {
    std::string report;
    try {
      device.close();
    } catch (const Error& error) {
      CHECK(error.kind() == ErrorKind::check_failed);
      report = error.what();
    }
    const bool is_amd = device.info().kind == DeviceKind::amd;
    for (const std::string& text : std::initializer_list<std::string>{
             fmt::format("{}: kernel step", rule), "kernels.c:27",
             writes ? (is_amd ? "_store_" : "st.") : (is_amd ? "_load_" : "ld."),
             fmt::format("({}, 0, 0), thread (0, 0, 0)", word),
             fmt::format("{} {:#x}, offset {} of the buffer of 400 bytes at {:#x}", writes ? "writes" : "reads",
                         buffer + (4 * word), 4 * word, buffer)}) {
      CHECK_MESSAGE(report.find(text) != std::string::npos, text, " is not in ", report);
    }
  }

  Device device = open_test_device();
  Kernel kernel = device.load(test_program(device), "step");
  Buffer first = device.allocate(400);
  Buffer second = device.allocate(400);
};

TEST_CASE_FIXTURE(Checked, "bytes count as written by the host, a kernel or a copy") {
  first.write(Bytes(200), 200);
  first.write(Bytes(200));
  step(second, first, 50);
  second.slice(200, 200).copy_from(first.slice(0, 200));
  step(first, second, 100);
  CHECK_NOTHROW(device.close());
}

TEST_CASE_FIXTURE(Checked, "a read of what an earlier kernel left out is reported") {
  first.write(Bytes(400));
  step(second, first, 99);
  step(first, second, 100);
  expect("uninitialized-read", false, second.address(), 99);
}

TEST_CASE_FIXTURE(Checked, "recycled memory is unwritten again") {
  first.write(Bytes(400));
  device.synchronize();
  const std::uint64_t address = std::exchange(first, {}).address();
  first = device.allocate(400);
  REQUIRE(first.address() == address);
  step(second, first, 1);
  expect("uninitialized-read", false, address, 0);
}

TEST_CASE_FIXTURE(Checked, "work from before a free may use the buffer, and later work may not") {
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
    expect("use-after-free", true, address, 0);
  }
}

TEST_CASE_FIXTURE(Checked, "a read of a freed buffer is reported") {
  first.write(Bytes(400));
  device.synchronize();
  const std::uint64_t address = std::exchange(first, {}).address();
  step(second, address, 1);
  expect("use-after-free", false, address, 0);
}

TEST_CASE_FIXTURE(Checked, "a write past the end is reported, though its page is mapped") {
  const Buffer longer = device.allocate(404);
  longer.write(Bytes(404));
  step(second, longer, 101);
  expect("out-of-bounds", true, second.address(), 100);
}

TEST_CASE_FIXTURE(Checked, "a page fault is a violation even if the program recovers") {
  first.write(Bytes(400));
  step(0x7e'dead'0000, first, 1);
  check_error(ErrorKind::device_fault, "kernels.c:27", [&] { device.synchronize(); });
  device.recover();
  check_error(ErrorKind::check_failed, "page-fault: kernel step", [&] { device.close(); });
}

} // namespace
} // namespace baregpu::test
