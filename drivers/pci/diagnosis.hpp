#pragma once

#include "drivers/pci/enumerate.hpp"

namespace baregpu::pci {

struct Problem {
  std::string name; ///< Such as "iommu-off".
  bool is_blocking; ///< False if the card can be used all the same.
  std::string message;
  std::string remedy;
};

/// What stands between this user and a supported card. It only reads.
std::vector<Problem> diagnose(const SysfsFunction& function, const KnownGpu& gpu);

} // namespace baregpu::pci
