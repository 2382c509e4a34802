#include "fw/manifest.hpp"

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

#include <algorithm>

namespace baregpu::fw {
namespace {

#include "fw/manifest.inc"

} // namespace

bool Pin::matches(ByteView bytes) const { return bytes.size() == size && to_hex(baregpu::sha256(bytes)) == sha256; }

std::string_view pinned_release() { return release; }
std::span<const Pin> all_pins() { return pins; }

bool is_pinned(std::string_view name, ByteView bytes) {
  return std::ranges::any_of(pins, [&](const Pin& pin) { return pin.name == name && pin.matches(bytes); });
}

const Pin* find_pin(ByteView bytes) {
  const std::string digest = to_hex(sha256(bytes));
  const Pin* found = std::ranges::find(pins, digest, &Pin::sha256);
  return found == std::end(pins) ? nullptr : found;
}

std::vector<Pin> pins_of(const std::vector<std::string>& chips) {
  std::vector<std::string> known;
  std::vector<Pin> result;
  for (const Pin& pin : pins) {
    if (known.empty() || known.back() != pin.chip) known.emplace_back(pin.chip);
    if (chips.empty() || std::ranges::count(chips, pin.chip) != 0) result.push_back(pin);
  }
  for (const std::string& chip : chips) {
    if (std::ranges::count(known, chip) == 0) {
      fail(ErrorKind::usage, "no firmware is known for '{}'; the chips are {}", chip, join(known, ", "));
    }
  }
  return result;
}

} // namespace baregpu::fw
