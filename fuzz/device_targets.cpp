#include "fuzz/target.hpp"

namespace baregpu::fuzz {

std::vector<Target> device_targets() { return {}; }

} // namespace baregpu::fuzz
