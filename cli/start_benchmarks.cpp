#include "base/fail.hpp"
#include "base/temporary_folder.hpp"
#include "cli/benchmarks.hpp"
#include "cli/child_process.hpp"
#include "runtime/target.hpp"

#include <baregpu/tensor.hpp>

#include <array>

namespace baregpu::cli {
namespace {

/// From before the process exists until it has gone.
double time_first_result(const Bench& bench, const std::string& cache) {
  std::vector<std::string> words{"/proc/self/exe", "bench", "--only", "first_result", "--device", bench.target.name()};
  if (const auto& folder = bench.options.firmware_directory) words.insert(words.end(), {"--firmware", *folder});
  int status = 0;
  const double seconds = seconds_of(
      [&] { status = ChildProcess(words, {"XDG_CACHE_HOME=" + cache}, ChildOutput::dropped).wait().status; });
  if (status == 0) return seconds;
  // Trouble with the device or its firmware is best told by meeting it here.
  bench.device();
  fail(ErrorKind::check_failed, "a new process did not reach its first result");
}

void cold_start(const Bench& bench) {
  // Only these need nothing from the user's own cache, which may hold fetched firmware, and can be opened twice.
  if (bench.target.card() == nullptr && bench.target.name() != "cpu") return;
  const TemporaryFolder cache;
  bench.report("cold_start_ms", 1e3 * median_of([&] { return time_first_result(bench, cache.path()); }),
               "a new process boots, adds two tensors, reads the sum and exits");
  bench.report("cold_start_empty_cache_ms",
               1e3 * median_of([&] { return time_first_result(bench, TemporaryFolder().path()); }),
               "the same, compiling its kernel");
}

void first_result(const Bench& bench) {
  std::vector<float> total;
  const double seconds = seconds_of([&] {
    const Tensor a = Tensor::from(std::vector<float>{1, 2, 3, 4}, {4}, bench.device());
    const Tensor b = Tensor::from(std::vector<float>{10, 20, 30, 40}, {4}, bench.device());
    total = (a + b).to_vector<float>();
  });
  if (total != std::vector<float>{11, 22, 33, 44}) fail(ErrorKind::check_failed, "the first sum is wrong");
  bench.report("first_result_ms", 1e3 * seconds, "the boot and that sum, in this process");
}

} // namespace

std::span<const Benchmark> start_benchmarks() {
  static constexpr std::array benchmarks{Benchmark{"cold_start", cold_start}, Benchmark{"first_result", first_result}};
  return benchmarks;
}

} // namespace baregpu::cli
