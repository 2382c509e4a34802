#pragma once

#include "mock/core/chip.hpp"

namespace baregpu::mock {

std::span<const Chip> all_chips();

struct ChipChoice {
  const Chip& chip;
  Options options;
};

/// Parses "gfx1100,seed=7". ErrorKind::usage, with what is offered, for an unknown chip or option.
/// `more_faults` are those of a bridge in front of it.
ChipChoice choose_chip(std::string_view text, std::span<const Scenario> more_faults = {});

/// A card with stand-in firmware, on a host of its own unless one is given.
std::unique_ptr<Card> make_card(std::string_view text, std::shared_ptr<Host> host = std::make_shared<Host>());

} // namespace baregpu::mock
