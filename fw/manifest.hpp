#pragma once

#include "base/bytes.hpp"

/// The files of one linux-firmware release that the drivers may load. scripts/pin-firmware writes the table.
namespace baregpu::fw {

struct Pin {
  std::string_view chip;
  bool required; ///< False if only some cards of this chip need it.
  std::string_view name;
  std::string_view stored_as; ///< What `name` links to in linux-firmware; empty if it is no link.
  std::uint64_t size;
  std::string_view sha256;

  bool matches(ByteView bytes) const;
};

/// The release's tag, such as "20261019".
std::string_view pinned_release();
/// Grouped by chip.
std::span<const Pin> all_pins();

/// Whether these are the bytes pinned for this name.
bool is_pinned(std::string_view name, ByteView bytes);
/// NVIDIA's files carry no checksum, and a name stands for the same bytes in every release.
inline bool is_always_strict(std::string_view name) { return name.starts_with("nvidia/"); }
/// A pin of these bytes, whatever they are called now; null if there is none.
const Pin* find_pin(ByteView bytes);

/// The pins of the named chips, or with none named of all. An unknown chip is ErrorKind::usage.
std::vector<Pin> pins_of(const std::vector<std::string>& chips);

} // namespace baregpu::fw
