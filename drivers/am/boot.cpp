#include "drivers/am/boot.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "drivers/am/gpu.hpp"
#include "fw/source.hpp"

#include <algorithm>

namespace baregpu::am {
namespace {

/// A card on its way from identified to running.
struct Candidate {
  Firmware firmware;
  std::unique_ptr<Gpu> gpu;
  /// Set if the firmware that is running can stay.
  std::optional<FirmwareMemory> warm;
  /// Why it must be reset; empty if it need not be.
  std::string_view reset_reason;
};

Candidate identify(std::unique_ptr<bus::PciFunction> function, const fw::Source& source,
                   const bus::StageObserver& observer) {
  std::unique_ptr<Card> card;
  run_stage("discovery", nullptr, observer, [&] {
    card = std::make_unique<Card>(*function);
    return fmt::format("{} with {} of VRAM", card->chip().architecture, format_size(card->vram_size));
  });
  Candidate candidate;
  run_stage("firmware", nullptr, observer, [&] {
    candidate.firmware = read_firmware(source, *card);
    candidate.gpu = std::make_unique<Gpu>(std::move(function), std::move(card), candidate.firmware);
    return fmt::format("read and checked, from {}", source.describe());
  });
  return candidate;
}

std::string_view examine(Candidate& candidate) {
  Card& card = candidate.gpu->card();
  BootRecord record;
  const CardState state = find_state(card, record);
  constexpr std::string_view dirty = "dirty: its last user did not close it";
  switch (state) {
  case CardState::cold: return "cold";
  case CardState::dirty:
    // Resetting a CDNA card takes minutes, involves its whole hive, and is known to have left one dead.
    if (card.chip().generation != Generation::cdna3) return candidate.reset_reason = dirty;
    break;
  case CardState::foreign: return candidate.reset_reason = "left by another driver, or by an interrupted boot";
  case CardState::clean: break;
  }
  if (record.firmware_fingerprint != candidate.firmware.fingerprint() || record.bar_size != card.vram.size()) {
    return candidate.reset_reason = "left with other firmware or another BAR size";
  }
  if (!Smu(card).is_alive()) return candidate.reset_reason = "left by this driver, but its SMU has stopped";
  if (state == CardState::dirty && !candidate.gpu->stop_queues(false)) return candidate.reset_reason = dirty;
  candidate.warm = record.memory;
  return state == CardState::clean ? "warm" : "dirty, but its queues have been stopped";
}

void reset_together(std::span<Candidate* const> group, const bus::StageObserver& observer) {
  if (std::ranges::all_of(group, [](const Candidate* member) { return member->reset_reason.empty(); })) return;
  std::vector<Card*> cards;
  for (Candidate* member : group) {
    member->warm.reset();
    cards.push_back(&member->gpu->card());
  }
  run_stage("reset", &cards.front()->link, observer, [&] {
    for (Candidate* member : group) member->gpu->revive_smu(member->firmware);
    reset(cards);
    return std::string("the secure OS has stopped");
  });
}

} // namespace

std::vector<std::unique_ptr<hcq::Backend>> boot_all(std::vector<std::unique_ptr<bus::PciFunction>> functions,
                                                    const fw::Source& firmware, const bus::StageObserver& observer) {
  std::vector<Candidate> candidates;
  for (auto& function : functions) candidates.push_back(identify(std::move(function), firmware, observer));

  std::vector<Candidate*> hive;
  for (Candidate& candidate : candidates) {
    Card& card = candidate.gpu->card();
    run_stage("state", &card.link, observer, [&] { return std::string(examine(candidate)); });
    if (card.hive().size > 1) {
      hive.push_back(&candidate);
    } else {
      reset_together(std::array{&candidate}, observer);
    }
  }
  reset_together(hive, observer);

  std::vector<std::unique_ptr<hcq::Backend>> backends;
  for (Candidate& candidate : candidates) {
    candidate.gpu->start(candidate.firmware, candidate.warm, observer);
    backends.push_back(std::move(candidate.gpu));
  }
  return backends;
}

std::unique_ptr<hcq::Backend> boot(std::unique_ptr<bus::PciFunction> function, const fw::Source& firmware,
                                   const bus::StageObserver& observer) {
  std::vector<std::unique_ptr<bus::PciFunction>> functions;
  functions.push_back(std::move(function));
  return std::move(boot_all(std::move(functions), firmware, observer).front());
}

} // namespace baregpu::am
