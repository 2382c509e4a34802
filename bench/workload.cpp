// Times one operation on the arrays in a folder, for peers.py, which chooses the shapes and checks the results.
//
// The operands are 0.npy, 1.npy and so on. Runs take 0.npy and other.npy by turns as the first, and their results go
// to result0.npy and result1.npy. Every sample must end with those same results.

#include "base/clock.hpp"
#include "base/fail.hpp"

#include <baregpu/jit.hpp>
#include <baregpu/npy.hpp>
#include <baregpu/open.hpp>
#include <baregpu/ops.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>

namespace {

using namespace baregpu;
using Operands = std::vector<Tensor>;

/// Layers that differ in a constant, so that each is compiled.
Tensor layers(const Operands& x) {
  Tensor y = x.at(0);
  for (std::int64_t layer = 0; layer < x.at(2).size(); ++layer)
    y = relu(matmul(y, x[1]) + (1.0 / static_cast<double>(layer + 2)));
  return y;
}

/// Many nodes and few distinct kernels, so that the time is that of tracing and planning.
Tensor steps(const Operands& x) {
  Tensor y = x.at(0);
  for (std::int64_t step = 0; step < x.at(2).size(); ++step) y = (y * 0.5) + x[1];
  return y;
}

Tensor compute(std::string_view name, const Operands& x) {
  if (name == "a @ b") return matmul(x.at(0), x.at(1));
  if (name == "a.T @ b") return matmul(transpose(x.at(0)), x.at(1));
  if (name == "a @ b.T") return matmul(x.at(0), transpose(x.at(1)));
  if (name == "a.T @ b.T") return matmul(transpose(x.at(0)), transpose(x.at(1)));
  if (name == "conv") return conv(x.at(0), x.at(1), {.padding = {1}});
  if (name == "conv, stride 2") return conv(x.at(0), x.at(1), {.stride = {2}, .padding = {1}});
  if (name == "attention") return attention(x.at(0), x.at(1), x.at(2));
  if (name == "causal attention") return attention(x.at(0), x.at(1), x.at(2), {.causal = true});
  if (name == "softmax") return softmax(x.at(0));
  if (name == "softmax down columns") return softmax(x.at(0), 0);
  if (name == "layer norm") return (layer_norm(x.at(0)) * x.at(1)) + x.at(2);
  if (name == "-a") return -x.at(0);
  if (name == "relu(a * b + c)") return relu((x.at(0) * x.at(1)) + x.at(2));
  if (name == "silu(a) * b") return silu(x.at(0)) * x.at(1);
  if (name == "gelu(a + b)") return gelu(x.at(0) + x.at(1));
  if (name == "sigmoid(a) * tanh(b) + c") return (sigmoid(x.at(0)) * tanh(x.at(1))) + x.at(2);
  if (name == "layers") return layers(x);
  if (name == "steps") return steps(x);
  fail(ErrorKind::usage, "no operation is named '{}'", name);
}

double now() { return std::chrono::duration<double>(host_clock().now()).count(); }

/// A line of /proc/self/status, such as "VmHWM:". getrusage() would count the process that started this one.
std::uint64_t memory_bytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) continue;
  std::uint64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

class Workload {
public:
  Workload(const Device& device, std::string name, std::string folder)
      : device_(device), name_(std::move(name)), folder_(std::move(folder)) {
    for (int i = 0; ::access(path(std::to_string(i)).c_str(), R_OK) == 0; ++i)
      operands_[0].push_back(load(std::to_string(i)));
    operands_[1] = operands_[0];
    operands_[1].at(0) = load("other");
  }

  /// Seconds for each of `count` runs, each built, run and waited for.
  double run(std::int64_t count) {
    const double start = now();
    for (std::int64_t i = 0; i < count; ++i, turn_ = 1 - turn_) {
      results_[turn_] = compute(name_, operands_[turn_]);
      eval(results_[turn_]);
      device_.synchronize();
    }
    return (now() - start) / static_cast<double>(count);
  }

  void save_results() {
    for (int turn = 0; turn < 2; ++turn) {
      const Tensor& result = results_[turn];
      saved_[turn] = {result.dtype(), result.shape(), result.to_bytes()};
      save_npy(path(fmt::format("result{}", turn)), saved_[turn]);
    }
  }

  void require_same_results() const {
    for (int turn = 0; turn < 2; ++turn) {
      if (results_[turn].to_bytes() != saved_[turn].bytes) fail(ErrorKind::check_failed, "a result has changed");
    }
  }

private:
  std::string path(std::string_view stem) const { return fmt::format("{}/{}.npy", folder_, stem); }

  Tensor load(std::string_view stem) const {
    const HostArray array = load_npy(path(stem));
    return Tensor::from_bytes(array.bytes, array.shape, array.dtype, device_);
  }

  Device device_;
  std::string name_;
  std::string folder_;
  std::array<Operands, 2> operands_;
  std::array<Tensor, 2> results_;
  std::array<HostArray, 2> saved_;
  int turn_ = 0;
};

void measure(const Device& device, const char* name, const char* folder) {
  constexpr double sample_seconds = 0.02;
  constexpr int sample_count = 7;
  // Loading LLVM is no part of the work.
  eval(arange(4, DType::f32, device));
  const std::uint64_t memory_before = memory_bytes("VmRSS:");
  Workload workload(device, name, folder);
  const double first = workload.run(1);
  workload.run(3);
  const std::uint64_t memory = memory_bytes("VmHWM:") - memory_before;
  const std::int64_t count = 1 + static_cast<std::int64_t>(sample_seconds / workload.run(1));
  workload.save_results();

  std::vector<double> samples;
  for (int sample = 0; sample < sample_count; ++sample) {
    samples.push_back(workload.run(count));
    workload.require_same_results();
  }
  std::ranges::sort(samples);
  std::printf("{\"seconds\": %g, \"first_seconds\": %g, \"memory_bytes\": %g}\n", samples[sample_count / 2], first,
              static_cast<double>(memory));
}

} // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) fail(ErrorKind::usage, "usage: workload DEVICE OPERATION FOLDER");
    const Device device = open_device(argv[1]);
    measure(device, argv[2], argv[3]);
    device.close();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "workload: %s\n", error.what());
    return 1;
  }
}
