#pragma once

#include "base/bytes.hpp"

namespace baregpu::cpu {

/// The host's EM_* number.
extern const std::uint16_t host_machine;

/// A link holds a far target's address, and then a jump to it. It stands in for both the GOT and the PLT.
inline constexpr std::uint64_t link_size = 16;

struct Relocation {
  std::uint32_t type;
  std::uint64_t place; ///< An offset in the code.
  std::uint64_t target;
  std::int64_t addend;
  std::uint64_t link; ///< The offset of a link that this relocation may fill.
};

/// `code` lies where it will run.
void relocate(MutableBytes code, const Relocation& relocation);

} // namespace baregpu::cpu
