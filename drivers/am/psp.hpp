#pragma once

#include "drivers/am/firmware.hpp"
#include "drivers/am/soc.hpp"
#include "drivers/mm/vram.hpp"

#include <array>

namespace baregpu::am {

/// VRAM that firmware goes on using after the boot. A warm boot must leave it alone.
struct FirmwareMemory {
  struct Range {
    std::uint64_t start = 0;
    std::uint64_t size = 0;
  };
  std::array<Range, 2> reserved{};
  std::uint64_t tmr_size = 0;
};

bool is_secure_os_running(const Card& card);
void wait_for_bootloader(Card& card);

/// The platform security processor, which checks and starts all other firmware.
class Psp : Pinned {
public:
  Psp(Card& card, Soc& soc, mm::VramAllocator& vram);

  void start_secure_os(const Firmware& firmware);
  /// Replaces any ring that an earlier owner left.
  void create_ring();
  /// Sets up the trusted memory region (TMR), loads every engine's firmware and has the graphics core start.
  FirmwareMemory load_firmware(const Firmware& firmware);
  /// For a card whose SMU must be brought back before it can be reset.
  void load_smu_alone(const Firmware& firmware);
  /// Takes over the memory of firmware that is already running.
  void adopt(const FirmwareMemory& memory);
  /// Makes all compute dies one device.
  void join_compute_dies();
  /// Sends any command through the ring. Returns PSP's status; the reply is then in `command`.
  std::uint32_t try_submit(Bytes& command, std::string_view what);

  struct Layout;

private:
  std::uint64_t stage(const FirmwareImage& image);
  void submit(Bytes& command, std::string_view what);
  void load(const FirmwareImage& image);
  void ring_control(std::uint32_t request, std::string_view what);
  FirmwareMemory::Range query_reservation(std::uint32_t command_id);
  std::uint64_t query_tmr_size(const Firmware& firmware);
  void set_up_tmr();

  Card& card_;
  Soc& soc_;
  mm::VramAllocator& vram_;
  const Layout& layout_;
  mm::VramBlock staging_;
  mm::VramBlock ring_;
  mm::VramBlock command_;
  mm::VramBlock fence_;
  mm::VramBlock tmr_;
  std::uint32_t fence_value_ = 0;
};

} // namespace baregpu::am
