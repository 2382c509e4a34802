#pragma once

#include "base/random.hpp"

#include <baregpu/device.hpp>

namespace baregpu::cli {

/// One of `selftest`'s checks. It returns a few words on what it did, or throws ErrorKind::check_failed.
struct Check {
  std::string_view name;
  std::string (*run)(const Device& device, Random& random);
};

/// These need no compiler.
std::span<const Check> queue_checks();
std::span<const Check> compute_checks();

} // namespace baregpu::cli
