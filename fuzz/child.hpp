#pragma once

#include "base/clock.hpp"
#include "fuzz/target.hpp"

#include <functional>
#include <optional>

namespace baregpu::fuzz {

enum class Failure { crash, exception, hang, leak, memory };
std::string_view to_string(Failure failure);

struct Finding {
  Failure failure = Failure::crash;
  std::string message;
  /// What the run wrote to standard error, such as a failed assertion or a sanitizer's report.
  std::string output;
  Bytes input;
};

/// What one input may take.
struct Limits {
  /// Of CPU time. A run that only waits is given six times as long.
  Duration time = 10s;
  std::uint64_t memory = std::uint64_t{4} << 30;
};

struct Outcome {
  std::uint64_t runs = 0;
  std::uint64_t accepted = 0;
  Duration cpu_time{};
  /// Ends the runs, and counts as the last of them.
  std::optional<Finding> finding;
};

/// Gives the next input, or nothing to stop. It is told whether the last one was accepted.
using InputSource = std::function<std::optional<Bytes>(bool was_accepted)>;

/// Runs inputs of at most `max_size` bytes in a forked child, where `next` is called too. The caller has one thread.
Outcome run_in_child(const Target& target, std::size_t max_size, const Limits& limits, const InputSource& next);

} // namespace baregpu::fuzz
