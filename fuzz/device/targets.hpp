#pragma once

#include "fuzz/target.hpp"

namespace baregpu::fuzz {

/// Which driver a boot target boots, and over what.
enum class BootKind { amd, nvidia, usb };

std::vector<Bytes> boot_seeds(BootKind kind);
/// Throws only if the first boot does not finish, so that the accepted inputs count whole boots.
void run_boot(BootKind kind, ByteView input);

std::vector<Bytes> command_seeds();
void run_commands(ByteView input);

} // namespace baregpu::fuzz
