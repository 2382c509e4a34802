#include "tests/hcq/rig.hpp"

#include "base/file.hpp"

#include <baregpu/open.hpp>

#include <fmt/core.h>

#include <cstdlib>
#include <map>

namespace baregpu::test {
namespace {

std::string target_options(const DeviceInfo& info) {
  switch (info.kind) {
  case DeviceKind::amd: return fmt::format("-c -g --target=amdgcn-amd-amdhsa -mcpu={} -nogpulib", info.architecture);
  case DeviceKind::nvidia:
    return "-S -gline-directives-only --target=nvptx64-nvidia-cuda -march=sm_80 -Wno-unknown-cuda-version";
  case DeviceKind::cpu: break;
  }
  return "-c -fPIC";
}

} // namespace

Device open_test_device() {
  OpenOptions options;
  if (const char* firmware = std::getenv("BAREGPU_TEST_FIRMWARE")) options.firmware_directory = firmware;
  return open_device({}, options);
}

ByteView test_program(const Device& device) {
  static std::map<std::string, Bytes> programs;
  Bytes& program = programs[device.info().architecture];
  if (program.empty()) {
    const char* source = std::getenv("BAREGPU_TEST_KERNELS");
    REQUIRE_MESSAGE(source != nullptr, "set BAREGPU_TEST_KERNELS to the path of tests/hcq/kernels.c");
    // The packed hardware check brings them compiled.
    if (!std::string_view(source).ends_with(".c")) return program = read_file(source, 1_MiB);
    const TemporaryFolder folder;
    const std::string command =
        fmt::format("clang-22 -O2 {} '{}' -o '{}'", target_options(device.info()), source, folder / "program");
    REQUIRE(std::system(command.c_str()) == 0); // NOLINT(bugprone-command-processor)
    program = read_file(folder / "program", 1_MiB);
  }
  return program;
}

Rig::~Rig() { CHECK_NOTHROW(device.close()); }

} // namespace baregpu::test
