#pragma once

#include "base/bytes.hpp"

namespace baregpu {

/// SplitMix64. Unlike the standard distributions, it gives the same numbers for a seed with every library.
class Random {
public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }

  /// From 0 to `limit` - 1.
  std::uint64_t below(std::uint64_t limit) { return next() % limit; }
  /// From `low` to `high`, both included.
  std::uint64_t between(std::uint64_t low, std::uint64_t high) { return low + below(high - low + 1); }
  double uniform(double low, double high) { return low + ((high - low) * static_cast<double>(next() >> 11) * 0x1p-53); }

  Bytes bytes(std::size_t size) {
    Bytes result(size + sizeof(std::uint64_t));
    for (std::size_t offset = 0; offset < size; offset += sizeof(std::uint64_t)) store(result, offset, next());
    result.resize(size);
    return result;
  }

private:
  std::uint64_t state_;
};

} // namespace baregpu
