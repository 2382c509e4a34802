#include "mock/field_scenarios.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <array>

namespace baregpu::mock {
namespace {

using Text = std::string_view;

constexpr FieldScenario everywhere(Text name, Text report, Text summary, Text options) {
  return {name, report, summary, options, options, options};
}
constexpr FieldScenario on_amd(Text name, Text report, Text summary, Text options) {
  return {name, report, summary, options, options, std::nullopt};
}
constexpr FieldScenario on_cdna(Text name, Text report, Text summary, Text options) {
  return {name, report, summary, std::nullopt, options, std::nullopt};
}
constexpr FieldScenario on_nvidia(Text name, Text report, Text summary, Text options) {
  return {name, report, summary, std::nullopt, std::nullopt, options};
}
constexpr FieldScenario behind_bridge(Text name, Text report, Text summary, Text options) {
  return {name, report, summary, options, options, std::nullopt, true};
}

constexpr std::array scenarios{
    everywhere("dead-link", "tinygrad 15652", "From the Nth access on, every read is all ones", "fault=link-drop@120"),
    everywhere("vram-write-drops-link", "tinygrad 18215", "The link drops after the first N writes to VRAM",
               "fault=link-drop-on-vram@1"),
    everywhere("bars-unassigned", "tinygrad 16714", "Config space answers, but the BARs have no addresses",
               "fault=bars-unassigned"),
    everywhere("decode-off", "tinygrad 16714", "Config space answers, but memory decoding is off", "fault=decode-off"),
    everywhere("bar-32m", "tinygrad 16454", "The host reaches only 32 MiB of VRAM", "bar=32M"),
    everywhere("bar-256m", "tinygrad 16454", "The host reaches only 256 MiB of VRAM", "bar=256M"),
    // A data-centre card asks for its whole VRAM from the start, so there it is the host that gives less.
    FieldScenario{"no-resizable-bar", "tinygrad/open-gpu-kernel-modules 13",
                  "The host refuses to enlarge the BAR, so peers cannot reach VRAM", "fault=no-resize",
                  "bar=256M,fault=no-resize", "bar=256M,fault=no-resize"},
    on_cdna("harvested-dies", "tinygrad 17693", "Half of the dies are absent, and fatal to touch", "fault=harvested"),
    everywhere("surprise-removal", "ROCm/TheRock 8232", "The card leaves the bus at the Nth dispatch, with work queued",
               "fault=link-drop-in-kernel@1"),

    FieldScenario{"flr-never-ends", "tinygrad 18199", "The card needs a reset, and a function-level one never ends",
                  "start=amdgpu,fault=flr-hangs", "start=amdgpu,fault=flr-hangs", "start=wpr2,fault=flr-hangs"},
    on_cdna("fatal-reset", "amd/MxGPU-Virtualization 25", "Only a generic reset is left, and it would kill the card",
            "start=smu-hung,fault=reset-kills"),
    on_nvidia("wpr2-stuck", "NVIDIA/open-gpu-kernel-modules 1353", "WPR2 is up, and the advertised reset does nothing",
              "start=wpr2,fault=flr-ignored"),
    on_amd("psp-alive-smu-alive", "gnif/vendor-reset 108", "The last owner left both processors running",
           "start=amdgpu"),
    on_amd("psp-alive-smu-dead", "gnif/vendor-reset 108", "The last owner halted the SMU", "start=smu-hung"),
    on_amd("psp-dead-smu-alive", "gnif/vendor-reset 108", "The last owner halted the PSP", "start=psp-hung"),
    on_amd("psp-dead-smu-dead", "gnif/vendor-reset 108", "The last owner halted both", "start=hung"),
    FieldScenario{"endless-kernel", "tinygrad 16306", "The Nth dispatch never ends, and on AMD outlives a queue reset",
                  "fault=stuck-waves,fault=hang@1", "fault=stuck-waves,fault=hang@1", "fault=hang@1"},

    on_nvidia("boot-poison", "tinygrad 17039", "The on-board boot stalls, and registers read as poison",
              "fault=boot-stall"),
    on_nvidia("gsp-boot-error", "tinygrad 14338", "GSP posts error records and fails", "fault=gsp-boot-error"),
    on_amd("tmr-large", "tinygrad 15744", "The PSP asks for a trusted memory region of N bytes, 256 MiB by default",
           "fault=tmr-size@0x10000000"),
    on_amd("tmr-zero", "tinygrad 15744", "The PSP asks for a trusted memory region of no size", "fault=tmr-size@0"),
    on_amd("tmr-all-ones", "tinygrad 15744", "The PSP gives all ones as that size", "fault=tmr-size@0xffffffff"),
    everywhere("read-only-dma", "tinygrad 17763", "The IOMMU maps the host's scattered pages for reading only",
               "fault=dma-read-only"),

    behind_bridge("usb-slow-path", "tinygrad 18136", "A write that outlasts its timeout wedges the bridge", ""),
    behind_bridge("usb-flaky", "commaai/openpilot 38519", "One transfer in N fails, before or after it takes effect",
                  "fault=usb-flaky@3000"),
    behind_bridge("usb2-link", "tinygrad 18084", "The link has fallen back to USB 2", "fault=usb2"),

    everywhere("half-precision", "tinygrad 17865", "Nothing is injected: fp16, bf16 and matrix kernels run", ""),
    everywhere("kernel-fault", "tinygrad 10124", "The Nth dispatch meets an illegal instruction",
               "fault=illegal-instruction@1"),
    everywhere("fidelity", "ROCm/rocm-systems 10603", "Nothing is injected: the run says what it approximated", ""),
};

std::string expand(std::string_view text, const Chip& chip, bool has_bridge) {
  const std::string_view name = text.substr(0, text.find('@'));
  const auto* const scenario = std::ranges::find(scenarios, name, &FieldScenario::name);
  const auto options = scenario == scenarios.end() ? std::nullopt : scenario->options_for(chip);
  if (!options) {
    std::vector<std::string> names;
    for (const FieldScenario& each : scenarios) {
      if (each.options_for(chip)) names.emplace_back(each.name);
    }
    fail(ErrorKind::usage, "{} has no scenario '{}': it has {}", chip.name, name, join(names, ", "));
  }
  if (scenario->needs_bridge && !has_bridge) {
    fail(ErrorKind::usage, "the scenario {} needs a bridge: use mock-usb:{}", name, chip.name);
  }
  if (name == text) return std::string(*options);
  const std::size_t number = options->rfind('@');
  if (number == std::string_view::npos) fail(ErrorKind::usage, "the scenario {} takes no number", name);
  return std::string(options->substr(0, number)).append(text.substr(name.size()));
}

} // namespace

std::optional<std::string_view> FieldScenario::options_for(const Chip& chip) const {
  const auto options = chip.name.starts_with("gfx9") ? cdna : chip.name.starts_with("gfx") ? rdna : nvidia;
  // On the other chips the on-board firmware makes that region, and the driver is not asked.
  const bool lacks_fault = options && options->starts_with("fault=tmr-size") &&
                           std::ranges::count(chip.faults, "tmr-size", &Scenario::name) == 0;
  return lacks_fault ? std::nullopt : options;
}

std::span<const FieldScenario> field_scenarios() { return scenarios; }

std::string expand_scenarios(std::string_view options, const Chip& chip, bool has_bridge) {
  constexpr std::string_view key = "scenario=";
  std::vector<std::string> expanded;
  for (const std::string_view option : split(options, ',')) {
    if (!option.starts_with(key)) {
      expanded.emplace_back(option);
    } else if (std::string more = expand(option.substr(key.size()), chip, has_bridge); !more.empty()) {
      expanded.push_back(std::move(more));
    }
  }
  return join(expanded, ",");
}

} // namespace baregpu::mock
