#include "fuzz/parser_targets.hpp"

namespace baregpu::fuzz {

std::vector<Target> parser_targets() {
  return {firmware_target(), discovery_target(), vbios_target(), code_object_target(),
          ptx_target(),      model_target(),     trace_target(), protocol_target()};
}

} // namespace baregpu::fuzz
