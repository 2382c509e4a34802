#pragma once

#include "base/random.hpp"

namespace baregpu::models {

struct Sampling {
  /// At 0, the likeliest token is taken.
  double temperature = 0;
  /// Keeps that many of the likeliest tokens; 0 keeps all.
  std::uint64_t top_k = 0;
  /// Then keeps the fewest that together have this share of the probability.
  double top_p = 1;
};

std::int32_t sample(std::span<const float> logits, const Sampling& sampling, Random& random);

} // namespace baregpu::models
