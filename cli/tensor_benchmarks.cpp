#include "base/fail.hpp"
#include "cli/benchmarks.hpp"
#include "cli/reference.hpp"
#include "runtime/target.hpp"
#include "tensor/statistics.hpp"

#include <baregpu/jit.hpp>

#include <array>

namespace baregpu::cli {
namespace {

void require_count(const Tensor& counters, std::int64_t expected) {
  require_close(counters.to_vector<float>(), std::vector<double>(counters.size(), static_cast<double>(expected)), 0, 0);
}

/// Each step adds to the one before, so none can be skipped without the total showing it.
void eager_add(const Bench& bench) {
  constexpr int steps = 200;
  const Device& device = bench.device();
  const Tensor one = Tensor::from(std::vector<float>(4, 1), {4}, device);
  const double seconds = median_of([&] {
    Tensor total = one;
    const double taken = seconds_of([&] {
      for (int step = 0; step < steps; ++step) {
        total = total + one;
        eval(total);
        device.synchronize();
      }
    });
    require_count(total, steps + 1);
    return taken;
  });
  bench.report("eager_add_us", 1e6 * seconds / steps, "an add of 4 floats: built, run and waited for");
}

void replay_100(const Bench& bench) {
  constexpr int kernels = 100;
  constexpr int replays = 20;
  const Device& device = bench.device();
  Jit chain([](std::span<const Tensor> inputs) {
    Tensor x = inputs[0];
    for (int kernel = 0; kernel < kernels; ++kernel) x = contiguous(x + 1);
    return std::vector{x};
  });
  const double seconds = median_of([&] {
    std::vector<Tensor> inputs{Tensor::from(std::vector<float>(4), {4}, device)};
    std::vector<Tensor> outputs;
    const std::uint64_t before = tensor::statistics(device).launches;
    const double taken = seconds_of([&] {
      for (int replay = 0; replay < replays; ++replay) {
        chain.run(inputs, outputs);
        device.synchronize();
        inputs.swap(outputs);
      }
    });
    if (tensor::statistics(device).launches - before < kernels * replays)
      fail(ErrorKind::check_failed, "the chain was fused");
    require_count(inputs[0], kernels * replays);
    return taken;
  });
  bench.report("replay_100_us", 1e6 * seconds / replays, "100 dependent, unfused kernels: replayed and waited for");
}

double time_matmul(const Device& device, std::int64_t size) {
  Random random(size);
  const Sample a(device, random, size, size);
  const Sample b(device, random, size, size);
  return median_of([&] {
    Tensor product;
    const double taken = seconds_of([&] {
      product = matmul(a.tensor, b.tensor);
      eval(product);
      device.synchronize();
    });
    const auto row = static_cast<std::int64_t>(random.below(size));
    std::vector<float> values(size);
    product.buffer().read(std::as_writable_bytes(std::span(values)), row * size * sizeof(float));
    require_close(values, product_row(a, b, row), 1e-3, 0);
    return taken;
  });
}

void matmul_256(const Bench& bench) {
  bench.report("matmul_256_ms", 1e3 * time_matmul(bench.device(), 256),
               bench.target.report() != nullptr ? "emulating an f32 matmul of 256^3" : "an f32 matmul of 256^3");
}

void sgemm_1024(const Bench& bench) {
  if (bench.target.report() != nullptr) return;
  bench.report("sgemm_1024_gflops", 2.0 * 1024 * 1024 * 1024 / 1e9 / time_matmul(bench.device(), 1024),
               "an f32 matmul of 1024^3");
}

} // namespace

std::span<const Benchmark> tensor_benchmarks() {
  static constexpr std::array benchmarks{
      Benchmark{"eager_add", eager_add},
      Benchmark{"replay_100", replay_100},
      Benchmark{"matmul_256", matmul_256},
      Benchmark{"sgemm_1024", sgemm_1024},
  };
  return benchmarks;
}

} // namespace baregpu::cli
