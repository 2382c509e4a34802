#pragma once

#include "base/bits.hpp"
#include "base/clock.hpp"
#include "base/random.hpp"
#include "tests/support/buffers.hpp"
#include "tests/support/support.hpp"

#include <baregpu/command_list.hpp>

namespace baregpu::test {

/// Opens the device that BAREGPU_DEVICE names, with the firmware in BAREGPU_TEST_FIRMWARE if that is set.
Device open_test_device();
/// kernels.c, compiled for that device.
ByteView test_program(const Device& device);

/// Each case gets a freshly booted device, and fails if that does not close cleanly.
struct Rig {
  ~Rig();

  Buffer upload(const Words& words, Memory memory = Memory::device) const {
    return test::upload(device, words, memory);
  }
  Kernel kernel(std::string_view name) const { return device.load(test_program(device), name); }

  Device device = open_test_device();
};

} // namespace baregpu::test
