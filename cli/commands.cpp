#include "cli/command.hpp"

namespace baregpu::cli {

// Each is defined in the file named after its command.

std::span<const CommandEntry> all_commands() {
  static const std::vector<CommandEntry> commands{};
  return commands;
}

} // namespace baregpu::cli
