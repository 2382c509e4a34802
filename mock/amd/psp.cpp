#include "mock/amd/psp.hpp"

#include "base/bits.hpp"
#include "hw/amd/psp.hpp"
#include "hw/amd/ucode.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd::psp;
using namespace hw::amd::ucode;

/// The C2PMSG mailboxes, as psp_v13_0.c uses them.
enum Mailbox : unsigned {
  board_status = 33,
  boot_command = 35,
  boot_address = 36,
  os_version = 58,
  ring_control = 64,
  write_pointer = 67,
  ring_low = 69,
  ring_high = 70,
  ring_size = 71,
  sign_of_life = 81,
};

constexpr std::uint32_t mailbox_error = 1;
/// The ring's pointers count dwords.
constexpr std::uint32_t frame_words = psp_gfx_rb_frame::size_of / 4;

struct Stage {
  std::uint32_t command;
  std::uint32_t type;
  std::string_view name;
  bool is_needed = true; ///< False where cards are known to boot without it.
};

/// In psp_hw_start's order.
constexpr Stage boot_stages[] = {
    {PSP_BL__LOAD_KEY_DATABASE, PSP_FW_TYPE_PSP_KDB, "KDB"},
    {PSP_BL__LOAD_TOS_SPL_TABLE, PSP_FW_TYPE_PSP_SPL, "SPL"},
    {PSP_BL__LOAD_SYSDRV, PSP_FW_TYPE_PSP_SYS_DRV, "SYS_DRV"},
    {PSP_BL__LOAD_SOCDRV, PSP_FW_TYPE_PSP_SOC_DRV, "SOC_DRV"},
    {PSP_BL__LOAD_INTFDRV, PSP_FW_TYPE_PSP_INTF_DRV, "INTF_DRV"},
    {PSP_BL__LOAD_DBGDRV, PSP_FW_TYPE_PSP_DBG_DRV, "DBG_DRV"},
    {PSP_BL__LOAD_RASDRV, PSP_FW_TYPE_PSP_RAS_DRV, "RAS_DRV"},
    {PSP_BL__LOAD_IPKEYMGRDRV, PSP_FW_TYPE_PSP_IPKEYMGR_DRV, "IPKEYMGR_DRV", false},
    {PSP_BL__LOAD_SPDMDRV, PSP_FW_TYPE_PSP_SPDM_DRV, "SPDM_DRV", false},
    {PSP_BL__LOAD_SOSDRV, PSP_FW_TYPE_PSP_SOS, "SOS"},
};

} // namespace

Psp::Psp(Asic& asic)
    : asic_(asic), unit_(asic.registers.unit(Block::mp0)), catalog_(asic.board.catalog), timer_(asic.card),
      boot_command_(mailbox(boot_command)), ring_control_(mailbox(ring_control)),
      write_pointer_(mailbox(write_pointer)) {
  for (const Mailbox number : {board_status, os_version, sign_of_life}) mailbox(number).read_only = true;
  boot_command_.after_write = [this](std::uint32_t) { on_bootloader_command(); };
  ring_control_.after_write = [this](std::uint32_t) { on_ring_control(); };
  // One look may be a probe, but a wait is in vain.
  mailbox(sign_of_life).before_read = [this] {
    if (stages_.contains(PSP_BL__LOAD_SYSDRV) && is_bootloader_ready_ && !is_os_running_ && ++early_polls_ > 8) {
      asic_.report.violation("psp-not-running", "the driver waits for a secure OS that it has not loaded");
    }
  };
  write_pointer_.after_write = [this](std::uint32_t) { on_write_pointer(); };
}

Cell& Psp::mailbox(unsigned number) {
  // They lie in a row, of which AMD's newer headers name only some.
  const Register& named = unit_.named(fmt::format("{}_SMN_C2PMSG_35", asic_.generation.psp_prefix));
  return unit_.cell(named, number - boot_command);
}

void Psp::finish_board_boot() {
  mailbox(board_status).value = MBOX_READY_FLAG;
  if (is_os_running_) return;
  boot_command_.value = MBOX_READY_FLAG;
  is_bootloader_ready_ = true;
}

void Psp::start_secure_os() {
  is_os_running_ = true;
  mailbox(os_version).value = catalog_.sos_version();
  mailbox(sign_of_life).value = low32(asic_.timestamp()) | 1;
  boot_command_.value = MBOX_READY_FLAG;
  ring_control_.value = MBOX_TOS_READY_FLAG;
}

void Psp::leave_as_amdgpu_does() {
  start_secure_os();
  mailbox(ring_size).value = 4_KiB;
  for (const auto& [type, image] : catalog_.images()) loaded_.insert(type);
  is_locked_ = has_autoloaded_ = true;
}

bool Psp::allows_write(std::uint64_t offset, std::uint64_t size, std::string_view who) {
  if (asic_.board.firmware_area.overlaps(offset, size)) {
    asic_.report.violation("firmware-vram", "{} writes VRAM at {:#x}, but firmware keeps all from {:#x} on", who,
                           offset, asic_.board.firmware_area.start);
    return false;
  }
  if (!tmr_ || !tmr_->overlaps(offset, size)) return true;
  if (tmr_owner_ == asic_.board.owner) {
    asic_.report.violation("tmr-write", "{} writes VRAM at {:#x}, inside the trusted memory region", who, offset);
  } else {
    asic_.report.warning("tmr-write", "{} writes VRAM at {:#x}, inside an earlier owner's trusted region", who, offset);
  }
  return false;
}

bool Psp::matches(std::uint64_t address, std::span<const ByteView> images, std::string_view name) {
  if (images.empty()) {
    asic_.report.violation("psp-unknown-image", "the card's firmware files hold no {}", name);
    return false;
  }
  for (const ByteView image : images) {
    Bytes given(image.size());
    port().read(address, given);
    if (std::memcmp(given.data(), image.data(), image.size()) == 0) return true;
  }
  asic_.report.violation("psp-bad-signature", "the bytes at {:#x} are not the signed {} image", address, name);
  return false;
}

void Psp::on_bootloader_command() {
  const std::uint32_t command = boot_command_.value;
  if (is_os_running_) {
    asic_.report.violation("psp-bootloader-gone", "bootloader command {:#x} comes after the secure OS began", command);
    return;
  }
  if (!is_bootloader_ready_) {
    asic_.report.violation("psp-busy", "bootloader command {:#x} comes before the bootloader is ready", command);
    return;
  }
  is_bootloader_ready_ = false;
  early_polls_ = 0;
  asic_.vram.note_doorbell();
  timer_.after(200us, 3ms, [this, command] {
    bool is_loaded = false;
    try {
      is_loaded = load_stage(command);
    } catch (const Halt&) {
      is_loaded = false;
    }
    if (is_loaded && command == PSP_BL__LOAD_SOSDRV) return timer_.after(5ms, 15ms, [this] { start_secure_os(); });
    boot_command_.value = MBOX_READY_FLAG | (is_loaded ? 0 : mailbox_error);
    is_bootloader_ready_ = true;
  });
}

bool Psp::load_stage(std::uint32_t command) {
  const auto* stage = std::ranges::find(boot_stages, command, &Stage::command);
  if (stage == std::end(boot_stages)) {
    asic_.report.violation("psp-unknown-command", "the bootloader has no command {:#x} in this model", command);
    return false;
  }
  log_access(fmt::format("psp BOOTLOADER {}", stage->name));
  for (const Stage& earlier : std::span(boot_stages, stage)) {
    if (stages_.contains(earlier.command) || catalog_.boot_images(earlier.type).empty()) continue;
    if (earlier.is_needed) {
      asic_.report.violation("psp-order", "the bootloader is given {} before {}", stage->name, earlier.name);
      return false;
    }
    asic_.report.warning("psp-stage-skipped", "amdgpu gives the bootloader {}", earlier.name);
  }
  // Before version 14, amdgpu sends the key database again in place of the SPL table.
  const bool is_second_kdb = stage->type == PSP_FW_TYPE_PSP_SPL && asic_.spec.versions.mp.major < 14;
  const std::uint64_t address = std::uint64_t{mailbox(boot_address).value} << 20;
  if (!matches(address, catalog_.boot_images(is_second_kdb ? PSP_FW_TYPE_PSP_KDB : stage->type), stage->name)) {
    return false;
  }
  stages_.insert(command);
  return true;
}

void Psp::on_ring_control() {
  const std::uint32_t command = ring_control_.value;
  if (!is_os_running_) {
    asic_.report.violation("psp-not-running", "ring command {:#x} comes before the secure OS runs", command);
    return;
  }
  if (is_hung_) return;
  timer_.after(100us, 1ms, [this, command] {
    bool is_done = true;
    if (command == GFX_CTRL_CMD_ID_INIT_GPCOM_RING) {
      is_done = create_ring();
    } else if (command == GFX_CTRL_CMD_ID_DESTROY_RINGS || command == GFX_CTRL_CMD_ID_DESTROY_GPCOM_RING) {
      log_access("psp DESTROY_RINGS");
      ring_words_ = 0;
    } else {
      asic_.report.violation("psp-unknown-command", "the secure OS has no ring command {:#x} in this model", command);
      is_done = false;
    }
    ring_control_.value = command | MBOX_TOS_RESP_FLAG | (is_done ? 0 : mailbox_error);
  });
}

bool Psp::create_ring() {
  log_access("psp CREATE_RING");
  asic_.report.used("firmware containers and images", Fidelity::exact);
  asic_.report.used("PSP firmware", Fidelity::approximate);
  const std::uint64_t address = join32(mailbox(ring_high).value, mailbox(ring_low).value);
  const std::uint32_t size = mailbox(ring_size).value;
  if (ring_words_ != 0) {
    asic_.report.violation("psp-ring", "a ring is created while the last one still exists");
    return false;
  }
  if (address == 0 || address % 4_KiB != 0 || size == 0 || size % psp_gfx_rb_frame::size_of != 0 || size > 1_MiB) {
    asic_.report.violation("psp-ring", "{:#x} bytes at {:#x} cannot be a ring", size, address);
    return false;
  }
  ring_address_ = address;
  ring_words_ = size / 4;
  read_pointer_ = write_pointer_.value = 0;
  return true;
}

void Psp::on_write_pointer() {
  if (is_hung_) return;
  if (ring_words_ == 0 || write_pointer_.value % frame_words != 0) {
    asic_.report.violation("psp-ring", "the write pointer {:#x} is not a frame of any ring", write_pointer_.value);
    return;
  }
  asic_.vram.note_doorbell();
  timer_.after(50us, 500us, [this] { run_frames(); });
}

void Psp::run_frames() {
  try {
    while (ring_words_ != 0 && read_pointer_ / frame_words != write_pointer_.value % ring_words_ / frame_words) {
      const std::uint64_t address = ring_address_ + (std::uint64_t{read_pointer_} * 4);
      read_pointer_ = (read_pointer_ + frame_words) % ring_words_;
      run_frame(address);
    }
  } catch (const Halt&) {
    is_hung_ = true;
  }
}

void Psp::run_frame(std::uint64_t address) {
  namespace layout = psp_gfx_rb_frame;
  Port memory = port();
  std::array<std::byte, layout::size_of> frame{};
  std::array<std::byte, psp_gfx_cmd_resp::size_of> command{};
  // tinygrad sends commands with no flush, so on cards HDP drains in time. It does flush firmware images.
  const auto read = [&](std::uint64_t from, MutableBytes out) {
    if (memory.read_through_hdp(from, out)) {
      asic_.report.warning("psp-command-not-flushed", "amdgpu flushes HDP before it moves the PSP's write pointer");
    }
  };
  read(address, frame);
  const std::uint64_t command_address =
      join32(layout::cmd_buf_addr_hi.read32(frame), layout::cmd_buf_addr_lo.read32(frame));
  read(command_address, command);
  const std::uint32_t status = run_command(command);
  psp_gfx_cmd_resp::resp::status.write(command, status);
  memory.write(command_address + psp_gfx_cmd_resp::resp::whole.offset, psp_gfx_cmd_resp::resp::whole.view(command));
  memory.write(join32(layout::fence_addr_hi.read32(frame), layout::fence_addr_lo.read32(frame)),
               layout::fence_value.view(frame));
}

} // namespace baregpu::mock::amd
