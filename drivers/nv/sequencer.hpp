#pragma once

#include "drivers/nv/boot_data.hpp"

namespace baregpu::nv {

/// Carries out the register accesses that GSP asks of the host, since it cannot reset or restart itself.
void run_sequencer(const Card& card, const BootData& data, ByteView request);

} // namespace baregpu::nv
