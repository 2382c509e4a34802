#include "base/clock.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/benchmarks.hpp"
#include "cli/device_command.hpp"
#include "runtime/target.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <sys/resource.h>

namespace baregpu::cli {
namespace {

class BenchCommand final : public DeviceCommand {
  void declare_more(Arguments& arguments) override {
    arguments.repeated("--only", only_, "Run just these benchmarks; an unknown name lists them");
  }

  void prepare() override {
    std::vector<std::string> names;
    for (const auto group : {start_benchmarks(), queue_benchmarks(), tensor_benchmarks()}) {
      for (const Benchmark& benchmark : group) {
        names.emplace_back(benchmark.name);
        if (only_.empty() || std::ranges::count(only_, benchmark.name) != 0) chosen_.push_back(benchmark);
      }
    }
    for (const std::string& name : only_) {
      if (std::ranges::count(names, name) == 0)
        fail(ErrorKind::usage, "no benchmark is named '{}': there are {}", name, join(names, ", "));
    }
  }

  void run_on(runtime::Target& target, Output& output) override {
    output.fields()["results"] = Json::object();
    output.fields()["meanings"] = Json::object();
    if (target.report() != nullptr) output.say("These are the host's times for driver and mock. None is a GPU's.");

    std::optional<Device> booted;
    const auto device = [&]() -> const Device& { return booted ? *booted : booted.emplace(target.boot()); };
    const auto report = [&](std::string_view name, double value, std::string_view meaning) {
      output.fields()["results"][std::string(name)] = value;
      output.fields()["meanings"][std::string(name)] = meaning;
      output.say("{:<28} {:>10.4g}  {}", name, value, meaning);
    };
    for (const Benchmark& benchmark : chosen_) benchmark.run({target, open_options(), device, report});
    if (booted) booted->close();

    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    report("peak_memory_mb", static_cast<double>(usage.ru_maxrss) * 1024 / 1e6, "resident, over this whole run");
  }

  std::vector<std::string> only_;
  std::vector<Benchmark> chosen_;
};

} // namespace

double seconds_of(FunctionRef<void()> action) {
  const Duration start = host_clock().now();
  action();
  return std::chrono::duration<double>(host_clock().now() - start).count();
}

double median_of(FunctionRef<double()> sample) {
  sample();
  std::vector<double> samples;
  const Duration end = host_clock().now() + 333ms;
  while (samples.size() < 5 || host_clock().now() < end) samples.push_back(sample());
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

std::unique_ptr<Command> make_bench() { return std::make_unique<BenchCommand>(); }

} // namespace baregpu::cli
