#pragma once

#include "drivers/am/psp.hpp"

/// What one run of the driver leaves on the card for the next, and the resets that undo any other owner's work.
namespace baregpu::am {

/// Kept in the first page of VRAM, and believed only together with the marks in the scratch registers.
struct BootRecord {
  std::uint32_t layout_version = 0;
  std::uint32_t firmware_fingerprint = 0;
  /// Where the driver puts things depends on how much VRAM the BAR shows.
  std::uint64_t bar_size = 0;
  FirmwareMemory memory;
};

enum class CardState {
  cold,  ///< No secure OS is running.
  clean, ///< This driver closed it, with the firmware left running.
  dirty, ///< This driver has it open, or died with it.
  foreign
};

/// The record holds if the state is clean or dirty.
CardState find_state(Card& card, BootRecord& record);
void write_record(Card& card, std::uint32_t firmware_fingerprint, const FirmwareMemory& memory);
/// Called once a boot has succeeded, so that one which fails or is interrupted is followed by a reset.
void mark_in_use(const Card& card);
void mark_clean(const Card& card);
/// Has the next boot reset the card.
void erase_marks(const Card& card);

/// Leaves the cards cold, or throws an error that says why not. It takes one card, or all those of a hive.
void reset(std::span<Card* const> cards);

} // namespace baregpu::am
