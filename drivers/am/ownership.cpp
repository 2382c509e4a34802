#include "drivers/am/ownership.hpp"

#include "base/fail.hpp"
#include "drivers/am/smu.hpp"
#include "hw/regs/gc.hpp"

#include <algorithm>

namespace baregpu::am {
namespace {

/// "BG" and a number that rises whenever a change moves what a warm boot expects to find in VRAM.
constexpr std::uint32_t layout_version = 0x42470001;
constexpr std::uint32_t in_use = 1;

// Other user-space drivers keep their marks in the same two registers, so each one's boot erases the other's.
constexpr const Register& version_register = hw::amd::gc::regSCRATCH_REG7;
constexpr const Register& use_register = hw::amd::gc::regSCRATCH_REG6;

bool any_is_running(std::span<Card* const> cards) {
  return std::ranges::any_of(cards, [](const Card* card) { return is_secure_os_running(*card); });
}

/// Runs `action` with DMA stopped, and then brings the cards back onto the bus. False if the reset did nothing.
bool reset_with(std::span<Card* const> cards, FunctionRef<bool()> action) {
  std::vector<std::vector<Link::ConfigWord>> saved;
  for (Card* card : cards) {
    card->link.set_bus_master(false);
    saved.push_back(card->link.save_config());
  }
  if (!action()) return false;
  for (std::size_t index = 0; index < cards.size(); ++index) cards[index]->link.restore_config(saved[index]);
  if (any_is_running(cards)) return false;
  for (Card* card : cards) wait_for_bootloader(*card);
  return true;
}

bool mode1_reset(std::span<Card* const> cards) {
  return reset_with(cards, [&] {
    // A hive resets once every member has been asked.
    for (Card* card : cards) Smu(*card).request_reset();
    for (Card* card : cards) card->link.clock().sleep(Smu(*card).reset_time());
    return true;
  });
}

} // namespace

CardState find_state(Card& card, BootRecord& record) {
  if (!is_secure_os_running(card)) {
    // The bootloader may be starting one for a driver that has just died.
    wait_for_bootloader(card);
    if (!is_secure_os_running(card)) return CardState::cold;
  }
  // VRAM comes first: under another owner the graphics core may be powered down.
  card.read_vram({0}, writable_object_bytes(record));
  const Registers& gc = card.gc().front();
  if (record.layout_version != layout_version || gc.read(version_register) != layout_version) return CardState::foreign;
  return gc.read(use_register) == 0 ? CardState::clean : CardState::dirty;
}

void write_record(Card& card, std::uint32_t firmware_fingerprint, const FirmwareMemory& memory) {
  card.vram.write(0, object_bytes(BootRecord{layout_version, firmware_fingerprint, card.vram.size(), memory}));
}

void mark_in_use(const Card& card) {
  card.gc().front().write(use_register, in_use);
  card.gc().front().write(version_register, layout_version);
}

void mark_clean(const Card& card) { card.gc().front().write(use_register, 0); }

void erase_marks(const Card& card) { card.gc().front().write(version_register, 0); }

void reset(std::span<Card* const> cards) {
  Card& first = *cards.front();
  if (cards.size() != first.hive().size) {
    fail(ErrorKind::unreachable,
         "the card needs a reset, and is one of {} in an XGMI hive that can be reset only together", first.hive().size);
  }
  const bool smu_answers = std::ranges::all_of(cards, [](Card* card) { return Smu(*card).is_alive(); });
  if (smu_answers && mode1_reset(cards)) return;

  // A generic PCI reset leaves a CDNA card dead until the host restarts, and a function-level one may never end.
  const bool bus_reset_is_safe = first.chip().generation != Generation::cdna3;
  if (bus_reset_is_safe &&
      reset_with(cards, [&] { return first.link.function().reset(bus::ResetMethod::secondary_bus); })) {
    return;
  }
  fail(ErrorKind::device_fault, "the card cannot be reset: {}, and {}; power it off and on",
       smu_answers ? "its secure OS outlived a mode-1 reset" : "its SMU, which a mode-1 reset needs, does not answer",
       bus_reset_is_safe ? "a bus reset is not offered or did nothing" : "a PCI reset would be fatal to this chip");
}

} // namespace baregpu::am
