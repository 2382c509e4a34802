#pragma once

#include "mock/amd/port.hpp"

#include <set>

namespace baregpu::mock::amd {

/// The security processor: its bootloader, then the secure OS that loads every other firmware.
class Psp : Pinned {
public:
  explicit Psp(Asic& asic);

  void finish_board_boot();
  void start_secure_os();
  void leave_as_amdgpu_does();
  void hang() { is_hung_ = true; }

  bool has_loaded(std::uint32_t type) const { return loaded_.contains(type); }
  bool has_autoloaded() const { return has_autoloaded_; }
  /// From now on, firmware cannot be replaced without a reset.
  void lock() { is_locked_ = true; }
  bool is_locked() const { return is_locked_; }

  /// False, with a report, for the parts of VRAM that belong to firmware.
  bool allows_write(std::uint64_t offset, std::uint64_t size, std::string_view who);

private:
  Cell& mailbox(unsigned number);
  Port port() { return {*asic_.memory_hubs[0], {.name = "the PSP"}}; }
  bool matches(std::uint64_t address, std::span<const ByteView> images, std::string_view name);

  void on_bootloader_command();
  bool load_stage(std::uint32_t command);
  void on_ring_control();
  bool create_ring();
  void on_write_pointer();
  void run_frames();
  void run_frame(std::uint64_t address);

  // Each of these gives a command's status.
  std::uint32_t run_command(MutableBytes command);
  std::uint32_t load_toc(MutableBytes command);
  std::uint32_t set_up_tmr(ByteView command);
  std::uint32_t load_firmware(ByteView command);
  std::uint32_t start_autoload();
  std::uint32_t refuse_while_running(std::string_view what);

  Asic& asic_;
  Unit& unit_;
  const Catalog& catalog_;
  Timer timer_;
  Cell& boot_command_;
  Cell& ring_control_;
  Cell& write_pointer_;

  bool is_hung_ = false;
  bool is_bootloader_ready_ = false;
  std::set<std::uint32_t> stages_;
  bool is_os_running_ = false;
  unsigned early_polls_ = 0;

  std::uint64_t ring_address_ = 0;
  std::uint32_t ring_words_ = 0;
  std::uint32_t read_pointer_ = 0;

  std::optional<std::uint32_t> asked_tmr_size_;
  std::optional<Range> tmr_;
  std::uint64_t tmr_owner_ = 0;
  std::set<std::uint32_t> loaded_;
  bool is_locked_ = false;
  bool has_autoloaded_ = false;
};

} // namespace baregpu::mock::amd
