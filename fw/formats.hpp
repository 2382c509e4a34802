#pragma once

#include "base/bytes.hpp"

namespace baregpu::fw {

/// A payload, without its descriptor or signatures.
struct Part {
  std::string name;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

struct Detail {
  std::string name;
  std::string value;
};

struct Description {
  std::string format;
  std::vector<Part> parts;
  std::vector<Detail> details;
};

/// Recognises a file by its contents and checks it. Damage or an unknown format is ErrorKind::bad_input.
Description describe(ByteView bytes);

} // namespace baregpu::fw
