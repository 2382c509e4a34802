#pragma once

#include "base/bytes.hpp"
#include "base/pinned.hpp"

namespace baregpu::cpu {

/// Zeroed pages straight from the kernel, which cost nothing until they are touched.
class Mapping : Pinned {
public:
  explicit Mapping(std::uint64_t size);
  ~Mapping();

  MutableBytes bytes() const { return bytes_; }
  std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes_.data()); }
  /// Makes the pages read-only code.
  void make_executable();

private:
  MutableBytes bytes_;
};

} // namespace baregpu::cpu
