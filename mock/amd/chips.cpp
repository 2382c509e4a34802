#include "mock/amd/chips.hpp"

#include "mock/amd/firmware.hpp"
#include "mock/amd/gpu.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

std::vector<Scenario> start_states() {
  return {
      {"amdgpu", "amdgpu has been unloaded, and its firmware still runs"},
      {"warm", "This driver booted the card and left cleanly"},
      {"dirty", "This driver booted the card and died"},
      {"psp-only", "A boot was interrupted: the PSP's secure OS runs, and nothing else is loaded"},
      {"smu-only", "The SMU runs, and the PSP waits in its bootloader"},
      {"psp-hung", "As after amdgpu, but the PSP no longer answers"},
      {"smu-hung", "As after amdgpu, but the SMU no longer answers"},
      {"hung", "As after amdgpu, but neither the PSP nor the SMU answers"},
  };
}

std::vector<Scenario> faults(const Spec& spec) {
  std::vector<Scenario> list = {
      {"slow-boot", "The on-board boot is not over, as just after hot-plugging", "milliseconds (1500)"},
      {"aspm", "The link is found with ASPM L1 on, and until it is off some reads give all ones"},
      {"psp-status", "The PSP gives a status other than 0 for the images that compute does not need"},
      {"dirty-vram", "VRAM starts with noise in it, not zeros"},
      {"faults-pass", "A kernel that meets a page fault ends, and its queue goes on to signal success"},
      {"mode1-ignored", "The SMU accepts a mode-1 reset and does nothing"},
      {"clock-levels", "The SMU claims an absurd number of clock levels", "how many (255)"},
      {"slow-queues", "Queues take milliseconds over each step, so that rings fill"},
      {"hang", "A dispatch never ends", "which dispatch, from 1"},
      {"vm-fault", "A dispatch writes to an unmapped address", "which dispatch, from 1"},
      {"illegal-instruction", "A dispatch meets an illegal instruction", "which dispatch, from 1"},
      {"stuck-waves", "Hung or faulted waves survive a queue reset, and need the generation's deeper reset"},
      {"wedged-waves", "Hung or faulted waves survive everything but a reset of the chip"},
      {"endless-after", "A workgroup counts as endless sooner", "instructions (100000)"},
  };
  if (!spec.generation.has_boot_time_tmr) {
    list.push_back({"tmr-size", "The PSP asks for an unusual trusted memory region", "bytes (64 MiB)"});
  }
  if (spec.kicker_device_id != 0) list.push_back({"kicker", "The board is one that takes _kicker firmware"});
  if (spec.second_rlc_revision != 0)
    list.push_back({"rlc-1", "The board is of the revision that takes rlc_1 firmware"});
  if (spec.compute_dies > 1) {
    list.push_back({"hive", "The card is the next node of an XGMI hive on its host", "cards in the hive (8)"});
    list.push_back({"harvested", "Half of the dies are absent, and fatal to touch"});
  }
  return list;
}

std::vector<std::string> firmware_paths(const Spec& spec) {
  std::vector<std::string> paths;
  for (const Variant variant : list_variants(spec)) {
    for (FirmwareFile& file : list_firmware(spec, variant)) {
      if (std::ranges::find(paths, file.path) == paths.end()) paths.push_back(std::move(file.path));
    }
  }
  return paths;
}

} // namespace

std::vector<Chip> chips() {
  std::vector<Chip> list;
  for (const Spec& spec : specs()) {
    list.push_back({
        .name = spec.name,
        .product = spec.product,
        .firmware_files = firmware_paths(spec),
        .start_states = start_states(),
        .faults = faults(spec),
        .build_stand_in_firmware = [&spec] { return build_stand_ins(spec); },
        .make_card = [&spec](CardSetup setup) { return make_gpu(spec, std::move(setup)); },
    });
  }
  return list;
}

} // namespace baregpu::mock::amd
