#include "fuzz/target.hpp"

namespace baregpu::fuzz {

std::vector<Target> parser_targets() { return {}; }

} // namespace baregpu::fuzz
