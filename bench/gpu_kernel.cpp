// Runs one f16 workload on a device and prints its code, for gpu_kernels.py.

#include <baregpu/jit.hpp>
#include <baregpu/open.hpp>
#include <baregpu/ops.hpp>

#include <cstdio>

namespace {

using namespace baregpu;

Tensor workload(std::string_view name, const Device& device) {
  const auto input = [&](Shape shape) {
    const Tensor like = zeros(std::move(shape), DType::f16, device);
    return Tensor::from_bytes(std::vector<std::byte>(2 * like.size()), like.shape(), DType::f16, device);
  };
  if (name == "matmul") return matmul(input({1024, 1024}), input({1024, 1024}));
  if (name == "matvec") return matmul(input({2048, 2048}), input({2048}));
  if (name == "attention") return attention(input({4, 512, 64}), input({4, 512, 64}), input({4, 512, 64}));
  throw Error(ErrorKind::usage, "the workloads are matmul, matvec and attention");
}

} // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw Error(ErrorKind::usage, "usage: gpu_kernel DEVICE WORKLOAD");
    const Device device = open_device(argv[1]);
    const Tensor result = workload(argv[2], device);
    for (const CompilerStage stage : {CompilerStage::loops, CompilerStage::assembly}) {
      std::printf("%s\f", explain({&result, 1}, stage).c_str());
    }
    eval(result);
    device.close();
  } catch (const Error& error) {
    std::fprintf(stderr, "gpu_kernel: %s\n", error.what());
    return 1;
  }
}
