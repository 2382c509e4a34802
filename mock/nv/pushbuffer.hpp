#pragma once

#include "base/bytes.hpp"

#include <optional>

namespace baregpu::mock::nv {

struct Method {
  std::uint32_t subchannel = 0;
  std::uint32_t address = 0;
  std::uint32_t data = 0;
};

/// Turns pushbuffer words into methods. A run of methods may go on from one segment into the next.
class PushbufferParser {
public:
  void feed(Bytes segment);
  /// Nothing at the end of the segment.
  std::optional<Method> next();

private:
  enum class Stride { always, never, once };

  Bytes segment_;
  std::size_t position_ = 0;
  Method upcoming_;
  std::uint32_t remaining_ = 0;
  Stride stride_ = Stride::always;
};

} // namespace baregpu::mock::nv
