#pragma once

#include "drivers/nv/card.hpp"
#include "drivers/nv/family.hpp"
#include "fw/nv_firmware.hpp"
#include "fw/nv_vbios.hpp"

namespace baregpu::nv {

/// A pair of registers that take an address without its low `shift` bits.
struct AddressRegisters {
  std::uint32_t low;
  std::uint32_t high;
  unsigned shift;
};

/// The register that says whether BAR1 goes through page tables, and the one that says when a change has been made.
struct Bar1Binding {
  std::uint32_t block;
  std::uint32_t status;
  /// Where the block has an upper half, writing that starts the change.
  std::optional<std::uint32_t> upper_half;
};

/// What FSP's chain of trust needs.
struct FspTraits {
  std::uint32_t boot_status = 0; ///< A register.
  std::uint32_t message_version = 0;
  std::uint32_t pmu_reserved_bytes = 0;
};

/// How a family of chips is booted and managed. Chosen once, from the chip's identity.
struct BootTraits {
  std::uint32_t architecture;
  std::string_view firmware_folder;
  std::string_view signature_family;
  fw::GspBootPath boot_path;
  unsigned mmu_version;
  std::uint32_t config_mirror;
  AddressRegisters sysmem_flush;
  Bar1Binding bar1;
  std::uint32_t doorbell_bits;
  std::uint32_t base_heap_bytes;
  std::uint32_t unprotected_heap_bytes;
  FspTraits fsp;
};

struct Chip {
  std::string name; ///< "ga104"
  const Family& family;
  const BootTraits& traits;
};

Chip identify(const Card& card);

/// Waits for the card's own firmware, which runs after power-on and after every reset.
void wait_for_board_firmware(const Card& card, const Chip& chip);
/// Whether the write-protected region of an earlier GSP is still there. Only a reset or its owner removes it.
bool is_wpr2_up(const Card& card);
/// Resets the card until WPR2 is seen to be down, and returns how. Leaves bus mastering off.
std::string_view reset_card(const Card& card, const Chip& chip);
std::uint64_t vram_size(const Card& card);
/// For Ampere and Ada. Damage is ErrorKind::bad_input.
fw::Vbios read_vbios(const Card& card);

} // namespace baregpu::nv
