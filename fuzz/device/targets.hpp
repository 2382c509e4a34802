#pragma once

#include "base/random.hpp"
#include "fuzz/target.hpp"

namespace baregpu::fuzz {

/// Which driver a boot target boots, and over what.
enum class BootKind { amd, nvidia, usb };

std::vector<Bytes> boot_seeds(BootKind kind);
/// Throws only if the first boot does not finish, so that the accepted inputs count whole boots.
void run_boot(BootKind kind, ByteView input);
void mutate_boot(Bytes& input, Random& random);

std::vector<Bytes> command_seeds();
void run_commands(ByteView input);
void mutate_commands(Bytes& input, Random& random);

} // namespace baregpu::fuzz
