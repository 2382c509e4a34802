#pragma once

#include "base/pinned.hpp"

#include <string>

namespace baregpu::hcq {

/// Implemented by a Backend that can tell which kernel its compute queue has got to, for the message of a timeout.
class KernelTracker : Pinned {
public:
  virtual ~KernelTracker() = default;
  /// Such as "kernel 'add' at 0x1000". Empty if it cannot tell.
  virtual std::string last_kernel_started() = 0;
};

} // namespace baregpu::hcq
