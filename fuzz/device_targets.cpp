#include "fuzz/device/targets.hpp"

namespace baregpu::fuzz {
namespace {

constexpr std::size_t longest_input = 768;

/// A card that lies can make any step fail, with whatever kind that step has.
std::vector<ErrorKind> any_error() {
  using enum ErrorKind;
  return {usage,   bad_input,    firmware,    unsupported, out_of_memory,
          timeout, device_fault, device_lost, unreachable, check_failed};
}

template <BootKind Kind> Target boot_target(std::string_view name, std::string_view description) {
  return {.name = name,
          .description = description,
          .seeds = [] { return boot_seeds(Kind); },
          .run = [](ByteView input) { run_boot(Kind, input); },
          .refusals = any_error(),
          .max_size = longest_input,
          .mutate = mutate_boot};
}

} // namespace

std::vector<Target> device_targets() {
  return {
      boot_target<BootKind::amd>("amd-boot", "AMD boots and their use, with false registers, answers and interrupts"),
      boot_target<BootKind::nvidia>("nvidia-boot", "NVIDIA boots and their use, with false registers and GSP messages"),
      boot_target<BootKind::usb>("usb-boot", "AMD boots behind the USB bridge, with false completions"),
      {"commands", "PM4, SDMA, AQL, pushbuffers, QMDs and shader code, fed to the mocks", command_seeds, run_commands,
       any_error(), longest_input, mutate_commands},
  };
}

} // namespace baregpu::fuzz
