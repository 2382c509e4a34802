#include "base/fail.hpp"
#include "cli/benchmarks.hpp"
#include "runtime/target.hpp"

#include <baregpu/tensor.hpp>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

namespace baregpu::cli {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// From before the process exists until it has gone.
double time_first_result(const Bench& bench, const std::string& cache) {
  std::vector<std::string> words{"baregpu", "bench", "--only", "first_result", "--device", bench.target.name()};
  if (const auto& folder = bench.options.firmware_directory) words.insert(words.end(), {"--firmware", *folder});
  std::vector<std::string> variables{"XDG_CACHE_HOME=" + cache};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("XDG_CACHE_HOME=")) variables.emplace_back(*variable);
  }

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  int status = -1;
  const double seconds = seconds_of([&] {
    pid_t child = 0;
    if (::posix_spawn(&child, "/proc/self/exe", &actions, nullptr, pointers_to(words).data(),
                      pointers_to(variables).data()) == 0) {
      ::waitpid(child, &status, 0);
    }
  });
  ::posix_spawn_file_actions_destroy(&actions);
  if (status == 0) return seconds;
  // Trouble with the device or its firmware is best told by meeting it here.
  bench.device();
  fail(ErrorKind::check_failed, "a new process did not reach its first result");
}

class ScratchFolder : Pinned {
public:
  ScratchFolder() {
    if (::mkdtemp(path.data()) == nullptr) fail(ErrorKind::io, "cannot create {}: {}", path, describe_errno(errno));
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "baregpu-bench-XXXXXX";
};

void cold_start(const Bench& bench) {
  // Only these need nothing from the user's own cache, which may hold fetched firmware, and can be opened twice.
  if (bench.target.card() == nullptr && bench.target.name() != "cpu") return;
  const ScratchFolder cache;
  bench.report("cold_start_ms", 1e3 * median_of([&] { return time_first_result(bench, cache.path); }),
               "a new process boots, adds two tensors, reads the sum and exits");
  bench.report("cold_start_empty_cache_ms",
               1e3 * median_of([&] { return time_first_result(bench, ScratchFolder().path); }),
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
