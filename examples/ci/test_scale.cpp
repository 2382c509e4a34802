// Runs the project's kernel, and tensor code on its result, on one mock GPU.

#include <baregpu/command_list.hpp>
#include <baregpu/mock.hpp>
#include <baregpu/tensor.hpp>

#include <cstdio>
#include <fstream>
#include <iterator>

using namespace baregpu;

namespace {

Kernel load_kernel(const Device& device, const char* path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error(ErrorKind::io, std::string("cannot open ") + path);
  const std::vector<char> program(std::istreambuf_iterator<char>(file), {});
  return device.load(std::as_bytes(std::span(program)), "scale");
}

/// 2 * (0 + 1 + ... + 999).
float sum_of_doubles(const Device& device, const Kernel& scale) {
  constexpr unsigned count = 1000;
  constexpr unsigned threads = 256;
  const Buffer in = arange(count, DType::f32, device).buffer();
  const Buffer out = device.allocate(count * sizeof(float));
  const Launch launch{{(count + threads - 1) / threads, 1, 1}, {threads, 1, 1}, 0};
  device.submit(Queue::compute, CommandList().dispatch(scale, launch, {out, in, 2.0F, count}));
  return sum(Tensor::from_buffer(out, {count}, DType::f32, device)).item<float>();
}

} // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error(ErrorKind::usage, "usage: test_scale CHIP KERNEL_FILE");
  const MockGpu gpu(argv[1]);
  const Device device = gpu.open();
  const float result = sum_of_doubles(device, load_kernel(device, argv[2]));
  std::printf("the sum on %s is %.0f\n", argv[1], result);

  // A card may give the right sum even for a kernel that runs off its buffer. The mock saw every access.
  const std::vector<MockFinding> violations = gpu.violations();
  for (const MockFinding& finding : violations) std::printf("%s: %s\n", finding.name.c_str(), finding.message.c_str());
  return result == 999000 && violations.empty() ? 0 : 1;
} catch (const Error& error) {
  std::printf("%s\n", error.what());
  return 1;
}
