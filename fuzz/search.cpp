#include "fuzz/search.hpp"

#include "fuzz/mutator.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace baregpu::fuzz {
namespace {

constexpr std::size_t most_kept = 256;

/// Without coverage, the best sign that an input got far is that it was accepted. Those are mutated further.
class Inputs {
public:
  Inputs(const Mutator& mutator, std::uint64_t seed) : mutator_(mutator), random_(seed) {}

  Bytes next(bool was_accepted) {
    const std::vector<Bytes>& seeds = mutator_.seeds();
    if (given_ < seeds.size()) return last_ = seeds[given_++];
    if (was_accepted && kept_.size() < most_kept) {
      kept_.push_back(last_);
    } else if (was_accepted) {
      kept_[random_.below(most_kept)] = last_;
    }
    const std::vector<Bytes>& parents = kept_.empty() || random_.below(2) == 0 ? seeds : kept_;
    last_ = parents[random_.below(parents.size())];
    mutator_.mutate(last_, random_);
    return last_;
  }

private:
  const Mutator& mutator_;
  Random random_;
  std::size_t given_ = 0;
  std::vector<Bytes> kept_;
  Bytes last_;
};

class Shrinker {
public:
  Shrinker(const Target& target, Finding finding, const Limits& limits, Duration patience)
      : target_(target), limits_(limits), best_(std::move(finding)), deadline_(host_clock().now() + patience) {}

  /// Pieces that cannot go, since later offsets count on them, are made zero.
  Finding run() {
    for (std::size_t size = std::bit_floor(best_.input.size()); size > 0; size /= 2) {
      for (std::size_t end = best_.input.size(); end > 0 && host_clock().now() < deadline_;) {
        const std::size_t start = end - std::min(size, end);
        if (!try_without(start, end)) try_with_zeros(start, end);
        end = start;
      }
    }
    return best_;
  }

private:
  bool try_without(std::size_t start, std::size_t end) {
    Bytes input = copy_bytes(ByteView(best_.input).first(start));
    append(input, ByteView(best_.input).subspan(end));
    return try_input(input);
  }

  void try_with_zeros(std::size_t start, std::size_t end) {
    Bytes input = best_.input;
    std::ranges::fill(MutableBytes(input).subspan(start, end - start), std::byte{});
    if (input != best_.input) try_input(input);
  }

  bool try_input(ByteView input) {
    std::optional<Finding> found = run_one(target_, input, limits_).finding;
    if (!found || found->failure != best_.failure) return false;
    // Another signal is another fault, but an exception's text may well change with the input.
    if (found->failure == Failure::crash && found->message != best_.message) return false;
    best_ = std::move(*found);
    return true;
  }

  const Target& target_;
  const Limits& limits_;
  Finding best_;
  Duration deadline_;
};

} // namespace

Outcome search(const Target& target, const Search& options) {
  const Mutator mutator(target.seeds(), target.max_size, target.mutate);
  std::size_t max_size = target.max_size;
  for (const Bytes& seed : mutator.seeds()) max_size = std::max(max_size, seed.size());
  Inputs inputs(mutator, options.seed);
  const Duration start = host_clock().now();
  std::uint64_t runs = 0;
  return run_in_child(target, max_size, options.limits, [&](bool was_accepted) -> std::optional<Bytes> {
    if (runs++ == options.runs || (options.duration && host_clock().now() - start >= *options.duration)) return {};
    return inputs.next(was_accepted);
  });
}

Outcome run_one(const Target& target, ByteView input, const Limits& limits) {
  std::optional<Bytes> left = copy_bytes(input);
  return run_in_child(target, input.size(), limits, [&](bool /*was_accepted*/) { return std::exchange(left, {}); });
}

std::optional<Finding> shrink(const Target& target, const Finding& finding, const Limits& limits, Duration patience) {
  std::optional<Finding> again = run_one(target, finding.input, limits).finding;
  if (!again) return std::nullopt;
  return Shrinker(target, std::move(*again), limits, patience).run();
}

} // namespace baregpu::fuzz
