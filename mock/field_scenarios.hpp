#pragma once

#include "mock/core/chip.hpp"

namespace baregpu::mock {

/// A failure that was met on real cards, as the options that bring it about. See docs/scenarios.md.
struct FieldScenario {
  std::string_view name;
  /// The project, and the number of its issue or pull request.
  std::string_view report;
  std::string_view summary;
  /// Nothing for a kind of chip that it cannot befall.
  std::optional<std::string_view> rdna, cdna, nvidia;
  bool needs_bridge = false;

  /// Nothing if the chip does not have this scenario.
  std::optional<std::string_view> options_for(const Chip& chip) const;
};

std::span<const FieldScenario> field_scenarios();

/// Replaces each `scenario=NAME` among a mock's options by the options that it stands for. `scenario=NAME@N` also
/// replaces their number. ErrorKind::usage, with what is offered, for one that the chip does not have.
std::string expand_scenarios(std::string_view options, const Chip& chip, bool has_bridge);

} // namespace baregpu::mock
