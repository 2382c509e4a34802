#pragma once

#include <string_view>

namespace baregpu::runtime {
class Target;
}

/// Tools that look into a card, alike for both vendors and over any bus.
namespace baregpu::workbench {

inline constexpr const char* allow_writes_flag = "--allow-writes";
inline constexpr const char* allow_writes_help =
    "Lets the command change a real card. Mocks and traces do not need it.";

/// Whatever is not known to be a mock or a trace counts as a real card. Does not touch the device.
bool is_real(const runtime::Target& target);

/// ErrorKind::usage for the cpu.
void require_card(const runtime::Target& target);

/// ErrorKind::usage for a real card, unless `allowed`. `action` is such as "a reset". Does not touch the device.
void require_writes_allowed(const runtime::Target& target, bool allowed, std::string_view action);

} // namespace baregpu::workbench
