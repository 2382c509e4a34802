#include "mock/nv/chips.hpp"

#include "mock/nv/gpu.hpp"

namespace baregpu::mock {
namespace {

std::vector<Scenario> faults_of(const nv::Model& model) {
  std::vector<Scenario> faults{
      {"boot-stall", "The on-board firmware never finishes, and registers read as poison"},
      {"gsp-boot-error", "GSP posts error records and fails to start"},
      {"gsp-hang", "GSP stops answering", "the first RPC after the boot that is ignored, from 1"},
      {"gsp-bad-checksum", "A message from GSP is damaged", "which message, from 1"},
      {"channel-hang", "A channel stops, and GSP gives up on it after 4 s", "the doorbell that is not served, from 1"},
      {"hang", "A dispatch never ends", "which dispatch, from 1"},
      {"illegal-instruction", "A dispatch meets an illegal instruction", "which dispatch, from 1"},
  };
  if (model.has_fsp()) {
    faults.push_back({"fsp-error", "FSP refuses the chain-of-trust message"});
  } else {
    faults.push_back({"old-fuses", "The fuses ask for older signatures than the newest"});
    faults.push_back({"rom-varied", "The VBIOS's sizes, offsets and table formats vary with the seed"});
    faults.push_back({"rom-ifr", "The ROM starts with an init-from-ROM header", "its version, 1 to 3"});
  }
  return faults;
}

} // namespace

std::vector<Chip> nvidia_chips() {
  std::vector<Chip> chips;
  for (const nv::Model& model : nv::models()) {
    Chip chip{.name = model.name,
              .product = model.product,
              .start_states = {{"wpr2", "An earlier owner left GSP running and WPR2 up"}},
              .faults = faults_of(model),
              .build_stand_in_firmware = [&model] { return nv::build_stand_in_firmware(model); },
              .make_card = [&model](CardSetup setup) { return std::make_unique<nv::Gpu>(model, std::move(setup)); }};
    for (const std::string_view name : nv::firmware_names(model))
      chip.firmware_files.push_back(model.firmware_path(name));
    chips.push_back(std::move(chip));
  }
  return chips;
}

} // namespace baregpu::mock
