#pragma once

#include <string>
#include <string_view>

namespace baregpu::mock {

/// What is wrong with a kernel's access.
struct Complaint {
  std::string_view rule; ///< "out-of-bounds", "use-after-free" or "uninitialized-read".
  std::string message;
};

} // namespace baregpu::mock
