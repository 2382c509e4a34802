#pragma once

#include "fuzz/child.hpp"

namespace baregpu::fuzz {

struct Search {
  std::uint64_t seed = 0;
  std::uint64_t runs = UINT64_MAX;
  /// Ends the search sooner.
  std::optional<Duration> duration;
  Limits limits;
};

/// Runs the target's seeds and then mutations of them, up to the first finding. A seed gives the same inputs each time.
Outcome search(const Target& target, const Search& options);

Outcome run_one(const Target& target, ByteView input, const Limits& limits);

/// The same kind of failure from a shorter and plainer input, as far as about `patience` allows. Nothing if the input
/// does not fail by itself.
std::optional<Finding> shrink(const Target& target, const Finding& finding, const Limits& limits, Duration patience);

} // namespace baregpu::fuzz
