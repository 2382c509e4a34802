#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace baregpu::mock {

/// A start state or a fault that a chip offers.
struct Scenario {
  std::string_view name;
  std::string_view summary;
  /// What the number in `fault=NAME@NUMBER` means. Empty if the fault takes none.
  std::string_view number = {};
};

inline constexpr Scenario cold_start{"cold", "As after power-on"};

struct Fault {
  std::string name;
  std::optional<std::uint64_t> number;
};

/// What follows the chip in a device name.
struct Options {
  std::uint64_t seed = 1;
  /// The size of the VRAM BAR, which then cannot grow.
  std::optional<std::uint64_t> bar;
  std::string start = "cold";
  std::vector<Fault> faults;

  bool has_fault(std::string_view name) const;
  /// Nothing if the fault is off; `otherwise` if it was given with no number.
  std::optional<std::uint64_t> fault_number(std::string_view name, std::uint64_t otherwise) const;
};

/// The faults that Card and CardFunction model for every chip.
std::span<const Scenario> generic_faults();

/// Parses "seed=7,bar=256M,start=amdgpu,fault=link-drop@120". Whatever is not offered is ErrorKind::usage.
/// "cold" and the generic faults are always offered.
Options parse_options(std::string_view text, std::span<const Scenario> start_states = {},
                      std::span<const Scenario> faults = {});

} // namespace baregpu::mock
