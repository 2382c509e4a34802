#pragma once

#include "base/bytes.hpp"

#include <algorithm>

namespace baregpu::fuzz {

/// Takes a target's choices from the front of its input. Past the end, everything reads as zero.
class Input {
public:
  explicit Input(ByteView bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  /// Fewer bytes if the input ends first.
  ByteView take_bytes(std::size_t size) {
    const ByteView taken = rest_.first(std::min(size, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  ByteView take_rest() { return take_bytes(rest_.size()); }

  template <typename T> T take() {
    T value{};
    std::ranges::copy(take_bytes(sizeof(T)), writable_object_bytes(value).begin());
    return value;
  }

  /// One of at most 256 choices, by one byte.
  template <typename Choices> const auto& pick(const Choices& choices) {
    return choices[take<std::uint8_t>() % std::size(choices)];
  }

private:
  ByteView rest_;
};

/// A seed that makes the choices at these indices, and goes on with `rest`.
inline Bytes make_seed(std::initializer_list<std::size_t> choices, ByteView rest = {}) {
  Bytes seed;
  for (const std::size_t choice : choices) seed.push_back(static_cast<std::byte>(choice));
  append(seed, rest);
  return seed;
}

} // namespace baregpu::fuzz
