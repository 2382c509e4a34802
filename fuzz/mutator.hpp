#pragma once

#include "base/random.hpp"

namespace baregpu::fuzz {

/// Changes inputs in the ways that tend to break parsers, of binary formats and of text. It needs no coverage.
class Mutator {
public:
  /// The seeds, of which there is at least one, lend pieces and words. Nothing grows past `max_size`.
  Mutator(std::vector<Bytes> seeds, std::size_t max_size, void (*own_changes)(Bytes&, Random&) = nullptr);

  const std::vector<Bytes>& seeds() const { return seeds_; }
  /// Makes one change, or a few.
  void mutate(Bytes& input, Random& random) const;

private:
  void change_text(Bytes& input, Random& random) const;
  void change_binary(Bytes& input, Random& random) const;

  std::vector<Bytes> seeds_;
  std::vector<std::string> words_;
  std::size_t max_size_;
  void (*own_changes_)(Bytes&, Random&);
};

} // namespace baregpu::fuzz
