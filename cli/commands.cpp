#include "cli/command.hpp"

namespace baregpu::cli {

// Each is defined in the file named after its command.
std::unique_ptr<Command> make_selftest();
std::unique_ptr<Command> make_boot();
std::unique_ptr<Command> make_launch();
std::unique_ptr<Command> make_fw_fetch();
std::unique_ptr<Command> make_fw_inspect();
std::unique_ptr<Command> make_fw_verify();

std::span<const CommandEntry> all_commands() {
  static const std::vector<CommandEntry> commands{
      {"selftest", "Boot a device, copy, compile and compute, and compare with the host", make_selftest},
      {"boot", "Boot a device and leave it cleanly", make_boot},
      {"launch", "Run one kernel on .npy files", make_launch},
      {"fw", "Inspect, check and download firmware", nullptr},
      {"fw inspect", "Show the format and the parts of a firmware file", make_fw_inspect},
      {"fw verify", "Check the installed firmware", make_fw_verify},
      {"fw fetch", "Download the pinned firmware", make_fw_fetch},
  };
  return commands;
}

} // namespace baregpu::cli
