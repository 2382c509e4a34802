#include "cli/command.hpp"

namespace baregpu::cli {

// Each is defined in the file named after its command or group, or else in cards.cpp or memory.cpp.
std::unique_ptr<Command> make_selftest();
std::unique_ptr<Command> make_boot();
std::unique_ptr<Command> make_launch();
std::unique_ptr<Command> make_run();
std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_generate();
std::unique_ptr<Command> make_fw_fetch();
std::unique_ptr<Command> make_fw_inspect();
std::unique_ptr<Command> make_fw_verify();
std::unique_ptr<Command> make_fuzz();
std::unique_ptr<Command> make_list();
std::unique_ptr<Command> make_doctor();
std::unique_ptr<Command> make_bind();
std::unique_ptr<Command> make_release();
std::unique_ptr<Command> make_mock_list();
std::unique_ptr<Command> make_mock_firmware();
std::unique_ptr<Command> make_mock_serve();
std::unique_ptr<Command> make_mock_run();
std::unique_ptr<Command> make_reg_read();
std::unique_ptr<Command> make_reg_write();
std::unique_ptr<Command> make_reg_find();
std::unique_ptr<Command> make_vm();
std::unique_ptr<Command> make_ring();
std::unique_ptr<Command> make_msg();
std::unique_ptr<Command> make_smi();
std::unique_ptr<Command> make_reset();
std::unique_ptr<Command> make_dump();
std::unique_ptr<Command> make_trace_show();
std::unique_ptr<Command> make_trace_diff();
std::unique_ptr<Command> make_trace_import();
std::unique_ptr<Command> make_trace_replay();

std::span<const CommandEntry> all_commands() {
  static const std::vector<CommandEntry> commands{
      {"selftest", "Boot a device, copy, compile and compute, and compare with the host", make_selftest},
      {"boot", "Boot a device and leave it cleanly", make_boot},
      {"launch", "Run one kernel on .npy files", make_launch},
      {"run", "Run an ONNX model on .npy files", make_run},
      {"bench", "Measure start-up, launches, copies and matmuls", make_bench},
      {"generate", "Continue a text with a language model", make_generate},
      {"fuzz", "Feed mutated inputs to a parser, a boot or a device, and shrink what fails", make_fuzz},
      {"fw", "Inspect, check and download firmware", nullptr},
      {"fw inspect", "Show the format and the parts of a firmware file", make_fw_inspect},
      {"fw verify", "Check the installed firmware", make_fw_verify},
      {"fw fetch", "Download the pinned firmware", make_fw_fetch},
      {"list", "List the GPUs in this machine", make_list},
      {"doctor", "Say what keeps a card from being used, and change nothing", make_doctor},
      {"bind", "Take a card from its kernel driver", make_bind},
      {"release", "Give a card back to its kernel driver", make_release},
      {"mock", "Mock GPUs for other processes", nullptr},
      {"mock list", "List the chips, or one chip's start states and faults", make_mock_list},
      {"mock firmware", "Write the stand-in firmware to a folder", make_mock_firmware},
      {"mock serve", "Serve a mock until SIGTERM, then print what it saw", make_mock_serve},
      {"mock run", "Run a program with a mock as its device, and fail on a violation", make_mock_run},
      {"reg", "Read, write and look up registers", nullptr},
      {"reg read", "Read registers and decode their fields", make_reg_read},
      {"reg write", "Write a register, or some of its fields", make_reg_write},
      {"reg find", "Look up registers by name, field or offset", make_reg_find},
      {"vm", "Walk an address through the card's page tables, or list what is mapped", make_vm},
      {"ring", "Decode the packets in the card's rings, or in a file", make_ring},
      {"msg", "Send a message to the PSP, the SMU or GSP", make_msg},
      {"smi", "Show clocks, temperature, power and memory", make_smi},
      {"reset", "Reset a card in the way that suits its chip, and check it", make_reset},
      {"dump", "Report a card's registers, faults, rings and firmware versions", make_dump},
      {"trace", "Read, compare and replay recorded accesses", nullptr},
      {"trace show", "Decode a trace, with polling folded", make_trace_show},
      {"trace diff", "Align two traces and show where they differ", make_trace_diff},
      {"trace import", "Convert one of Linux's register traces", make_trace_import},
      {"trace replay", "Boot with a trace as the card, and report the first divergence", make_trace_replay},
  };
  return commands;
}

} // namespace baregpu::cli
