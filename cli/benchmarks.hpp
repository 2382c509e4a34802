#pragma once

#include "base/function_ref.hpp"

#include <baregpu/open.hpp>

namespace baregpu::runtime {
class Target;
}

namespace baregpu::cli {

/// What a benchmark measures on.
struct Bench {
  runtime::Target& target;
  const OpenOptions& options;
  /// Boots at the first call.
  FunctionRef<const Device&()> device;
  FunctionRef<void(std::string_view name, double value, std::string_view meaning)> report;
};

/// Each checks what it computed, and reports nothing on a device for which its figure would mean nothing.
struct Benchmark {
  std::string_view name;
  void (*run)(const Bench& bench);
};

/// These start other processes on the device, so they come before this one boots it.
std::span<const Benchmark> start_benchmarks();
std::span<const Benchmark> queue_benchmarks();
std::span<const Benchmark> tensor_benchmarks();

double seconds_of(FunctionRef<void()> action);
/// Takes a sample to warm up, and then the median of at least 5, or as many as fit in a third of a second.
double median_of(FunctionRef<double()> sample);

} // namespace baregpu::cli
