#include "tensor/models/sampling.hpp"

#include "base/fail.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baregpu::models {

std::int32_t sample(std::span<const float> logits, const Sampling& sampling, Random& random) {
  // One pass, because the device waits for it at every token.
  std::size_t best = 0;
  float highest = -INFINITY;
  for (std::size_t i = 0; i < logits.size() && !std::isnan(highest); ++i) {
    if (logits[i] <= highest) continue;
    highest = logits[i];
    best = i;
  }
  if (!std::isfinite(highest))
    fail(ErrorKind::bad_input, "the model's logits are not finite, so its weights may be damaged");
  if (sampling.temperature == 0) return static_cast<std::int32_t>(best);

  std::vector<std::int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  if (sampling.top_k != 0 || sampling.top_p < 1) {
    const std::size_t kept = sampling.top_k == 0 ? tokens.size() : std::min(sampling.top_k, tokens.size());
    std::ranges::partial_sort(tokens, tokens.begin() + static_cast<std::ptrdiff_t>(kept),
                              [&](auto a, auto b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
    tokens.resize(kept);
  }
  std::vector<double> totals;
  double total = 0;
  for (const std::int32_t token : tokens) {
    total += std::exp((logits[token] - highest) / sampling.temperature);
    totals.push_back(total);
  }
  const auto last = std::ranges::lower_bound(totals, sampling.top_p * total);
  return tokens[std::upper_bound(totals.begin(), last, random.uniform(0, *last)) - totals.begin()];
}

} // namespace baregpu::models
