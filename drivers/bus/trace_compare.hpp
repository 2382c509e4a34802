#pragma once

#include "drivers/bus/trace.hpp"

namespace baregpu::bus {

struct TraceStep {
  TraceRecord record;
  std::uint64_t line = 0;
  std::uint64_t repeats = 1;
};

/// Folds polling: between two writes, a read that gives what the same read gave last time is only counted.
/// Readings of the clock are dropped.
class PollFolder {
public:
  explicit PollFolder(std::function<void(TraceStep)> sink) : sink_(std::move(sink)) {}

  void add(const TraceRecord& record, std::uint64_t line);
  void finish();

private:
  std::function<void(TraceStep)> sink_;
  std::vector<TraceStep> reads_;
};

/// A step that only one of two traces has.
struct TraceDifference {
  bool is_in_first;
  std::size_t index;
};

/// Aligns two traces. Times and counts of repeats do not matter.
std::vector<TraceDifference> compare_traces(std::span<const TraceStep> first, std::span<const TraceStep> second);

} // namespace baregpu::bus
