#pragma once

#include "fuzz/target.hpp"

namespace baregpu::fuzz {

// Each is defined in the file of its name.
Target firmware_target();
Target discovery_target();
Target vbios_target();
Target code_object_target();
Target ptx_target();
Target model_target();
Target trace_target();
Target protocol_target();

/// Runs fw::describe(), and requires that every part it names lies inside the file.
void check_description(ByteView file);

} // namespace baregpu::fuzz
