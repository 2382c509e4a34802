#include "tests/am/rig.hpp"

#include "base/file.hpp"

#include <cstdlib>

namespace baregpu::test {

Mock::Mock(const std::string& name, const OpenOptions& options, std::shared_ptr<mock::Host> host)
    : target(runtime::Target::find("mock:" + name, options, std::move(host))) {}

Device Mock::boot() {
  stages.clear();
  return target->boot([this](std::string_view stage, std::string_view detail) { stages[std::string(stage)] = detail; });
}

ByteView compile(const DeviceInfo& info, const std::string& options) {
  const std::string target =
      info.kind == DeviceKind::amd
          ? fmt::format("-c --target=amdgcn-amd-amdhsa -mcpu={} -nogpulib {}", info.architecture, options)
          : "-S --target=nvptx64-nvidia-cuda -march=sm_80 -Wno-unknown-cuda-version";
  static std::map<std::string, Bytes> programs;
  Bytes& program = programs[target];
  if (program.empty()) {
    const char* source = std::getenv("BAREGPU_TEST_KERNELS");
    REQUIRE_MESSAGE(source != nullptr, "set BAREGPU_TEST_KERNELS to the path of tests/am/kernels.c");
    const TemporaryFolder folder;
    std::string command = fmt::format("clang-22 -O2 {} '{}' -o '{}'", target, source, folder / "program");
    if (contains(options, "-DLINK")) command += fmt::format(" && ld.lld-22 -shared '{0}' -o '{0}'", folder / "program");
    REQUIRE(std::system(command.c_str()) == 0); // NOLINT(bugprone-command-processor)
    program = read_file(folder / "program", 1_MiB);
  }
  return program;
}

void check_computes(const Device& device) {
  const Buffer data = upload(device, {1, 2, 3});
  const Kernel add = device.load(compile(device.info()), "add");
  device.submit(Queue::compute, CommandList().dispatch(add, {.grid = {3}}, {data, 10}));
  CHECK((words_of(data) == Words{11, 12, 13}));
}

bool contains(std::string_view text, std::string_view piece) { return text.find(piece) != std::string_view::npos; }

} // namespace baregpu::test
