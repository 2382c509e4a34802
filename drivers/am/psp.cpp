#include "drivers/am/psp.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "hw/amd/psp.hpp"
#include "hw/regs/mp0.hpp"

namespace baregpu::am {

using namespace hw::amd::mp0;
using namespace hw::amd::psp;
namespace request = psp_gfx_cmd_resp::cmd;
namespace reply = psp_gfx_cmd_resp::resp;

struct Psp::Layout {
  struct Mailboxes {
    const Register& board_ready;
    const Register& bootloader_command;
    const Register& bootloader_address;
    const Register& ring_control;
    const Register& ring_write_pointer;
    const Register& ring_low;
    const Register& ring_high;
    const Register& ring_size;
    const Register& sign_of_life;
  } mailboxes;
  /// Whether the card's own boot has placed the TMR already.
  bool boot_time_tmr;
  /// Whether the RLC starts the graphics core's firmware from the TMR.
  bool autoload;
  Duration bootloader_timeout;
  /// Whether the bootloader's status is exactly "ready" on success, with error codes in the other bits.
  bool reports_errors;
};

namespace {

constexpr Psp::Layout::Mailboxes mp0_mailboxes{regMP0_SMN_C2PMSG_33, regMP0_SMN_C2PMSG_35, regMP0_SMN_C2PMSG_36,
                                               regMP0_SMN_C2PMSG_64, regMP0_SMN_C2PMSG_67, regMP0_SMN_C2PMSG_69,
                                               regMP0_SMN_C2PMSG_70, regMP0_SMN_C2PMSG_71, regMP0_SMN_C2PMSG_81};
constexpr Psp::Layout::Mailboxes mpasp_mailboxes{
    regMPASP_SMN_C2PMSG_33, regMPASP_SMN_C2PMSG_35, regMPASP_SMN_C2PMSG_36,
    regMPASP_SMN_C2PMSG_64, regMPASP_SMN_C2PMSG_67, regMPASP_SMN_C2PMSG_69,
    regMPASP_SMN_C2PMSG_70, regMPASP_SMN_C2PMSG_71, regMPASP_SMN_C2PMSG_81};

// CDNA's bootloader trains its memory after a reset, for which amdgpu allows minutes.
constexpr Psp::Layout cdna3_psp{mp0_mailboxes, true, false, 300s, true};
constexpr Psp::Layout rdna3_psp{mp0_mailboxes, false, true, 10s, true};
constexpr Psp::Layout rdna4_psp{mpasp_mailboxes, true, true, 10s, false};

const Psp::Layout& layout_of(const Card& card) {
  return by_generation(card.chip().generation, cdna3_psp, rdna3_psp, rdna4_psp);
}

constexpr std::uint32_t ready = 0x80000000;
constexpr std::uint32_t command_ring_bytes = 4_KiB;
constexpr Duration handshake_delay = 20ms;
constexpr Duration command_timeout = 10s;

/// Whether this secure OS can say which VRAM firmware keeps for itself.
bool knows_reservations(IpVersion psp, std::uint32_t secure_os) {
  return (psp == IpVersion{14, 0, 2} && secure_os >= 0x3b0e0d) || (psp == IpVersion{14, 0, 3} && secure_os >= 0x3a0e14);
}

/// Where it does, it must be running before the TMR is set up.
bool smu_manages_fabric_sleep(IpVersion psp) { return psp == IpVersion{13, 0, 0} || psp == IpVersion{13, 0, 7}; }

Bytes make_command(std::uint32_t id) {
  Bytes command(psp_gfx_cmd_resp::size_of);
  psp_gfx_cmd_resp::cmd_id.write(command, id);
  return command;
}

void put64(Bytes& bytes, const hw::Member& low, const hw::Member& high, std::uint64_t value) {
  low.write(bytes, low32(value));
  high.write(bytes, high32(value));
}

void await_bootloader(Card& card, std::string_view what) {
  const Psp::Layout& layout = layout_of(card);
  std::uint32_t status = 0;
  card.link.wait(layout.bootloader_timeout, fmt::format("the PSP bootloader to {}", what), [&] {
    status = card.mp0().read(layout.mailboxes.bootloader_command);
    return (status & ready) != 0;
  });
  if (layout.reports_errors && status != ready) {
    fail(ErrorKind::device_fault, "the PSP bootloader failed to {}: status {:#x}", what, status);
  }
}

} // namespace

bool is_secure_os_running(const Card& card) { return card.mp0().read(layout_of(card).mailboxes.sign_of_life) != 0; }

void wait_for_bootloader(Card& card) {
  const Psp::Layout& layout = layout_of(card);
  // The low bits may still hold the result of a command that an earlier owner sent.
  for (const Register* status : {&layout.mailboxes.board_ready, &layout.mailboxes.bootloader_command}) {
    card.link.wait(layout.bootloader_timeout, "the PSP bootloader to be ready",
                   [&] { return (card.mp0().read(*status) & ready) != 0; });
  }
}

Psp::Psp(Card& card, Soc& soc, mm::VramAllocator& vram)
    : card_(card), soc_(soc), vram_(vram), layout_(layout_of(card)),
      staging_(vram.allocate(largest_firmware_image, mm::Reach::visible, PSP_1_MEG)),
      ring_(vram.allocate(command_ring_bytes, mm::Reach::visible)),
      command_(vram.allocate(PSP_CMD_BUFFER_SIZE, mm::Reach::visible)),
      fence_(vram.allocate(PSP_FENCE_BUFFER_SIZE, mm::Reach::visible)) {}

std::uint64_t Psp::stage(const FirmwareImage& image) {
  const bus::Window window = staging_.window();
  const std::uint64_t size = image.bytes.size();
  window.write(0, image.bytes);
  // The bootloader is not told the size, so do not let the previous image run on from the end of this one.
  window.zero(size, std::min(align_up(size + 1, mm::page_size), window.size()) - size);
  soc_.flush_hdp();
  return card_.aperture_address(staging_.address());
}

void Psp::start_secure_os(const Firmware& firmware) {
  wait_for_bootloader(card_);
  for (const FirmwareImage& image : firmware.bootloader_stages) {
    card_.mp0().write(layout_.mailboxes.bootloader_address, low32(stage(image) >> 20));
    card_.mp0().write(layout_.mailboxes.bootloader_command, image.code);
    if (image.code != PSP_BL__LOAD_SOSDRV) await_bootloader(card_, "load " + image.name);
  }
  card_.link.delay(handshake_delay);
  card_.link.wait(layout_.bootloader_timeout, "the PSP's secure OS to start",
                  [&] { return is_secure_os_running(card_); });
}

void Psp::ring_control(std::uint32_t request, std::string_view what) {
  card_.mp0().write(layout_.mailboxes.ring_control, request);
  // The flag of the previous answer stays up for a moment.
  card_.link.delay(handshake_delay);
  std::uint32_t status = 0;
  card_.link.wait(command_timeout, fmt::format("the PSP to {}", what), [&] {
    status = card_.mp0().read(layout_.mailboxes.ring_control);
    return (status & GFX_FLAG_RESPONSE) != 0;
  });
  if ((status & GFX_CMD_STATUS_MASK) != 0) {
    fail(ErrorKind::device_fault, "the PSP refused to {}: status {:#x}", what, status & GFX_CMD_STATUS_MASK);
  }
}

void Psp::create_ring() {
  const Registers& mp0 = card_.mp0();
  const Layout::Mailboxes& mailboxes = layout_.mailboxes;
  card_.link.wait(command_timeout, "the PSP's secure OS to take commands",
                  [&] { return (mp0.read(mailboxes.ring_control) & GFX_FLAG_RESPONSE) != 0; });
  if (mp0.read(mailboxes.ring_size) != 0) ring_control(GFX_CTRL_CMD_ID_DESTROY_RINGS, "destroy its old ring");

  // VRAM may hold a fence value from an earlier boot.
  fence_value_ = 0;
  fence_.window().write32(0, fence_value_);
  soc_.flush_hdp();
  mp0.write64(mailboxes.ring_low, mailboxes.ring_high, card_.aperture_address(ring_.address()));
  mp0.write(mailboxes.ring_size, command_ring_bytes);
  ring_control(PSP_RING_TYPE__KM << 16, "create its ring");
}

std::uint32_t Psp::try_submit(Bytes& command, std::string_view what) {
  namespace frame = psp_gfx_rb_frame;
  const std::uint32_t offset = card_.mp0().read(layout_.mailboxes.ring_write_pointer) * 4;
  if (offset >= command_ring_bytes || offset % frame::size_of != 0) {
    fail(ErrorKind::device_fault, "the PSP's ring pointer is at byte {:#x} of {:#x}", offset, command_ring_bytes);
  }
  Bytes entry(frame::size_of);
  put64(entry, frame::cmd_buf_addr_lo, frame::cmd_buf_addr_hi, card_.aperture_address(command_.address()));
  put64(entry, frame::fence_addr_lo, frame::fence_addr_hi, card_.aperture_address(fence_.address()));
  frame::fence_value.write(entry, ++fence_value_);
  command_.window().write(0, command);
  ring_.window().write(offset, entry);
  soc_.flush_hdp();
  card_.mp0().write(layout_.mailboxes.ring_write_pointer, (offset + frame::size_of) % command_ring_bytes / 4);

  card_.link.wait(command_timeout, fmt::format("the PSP to {}", what), [&] {
    const std::uint32_t fence = fence_.window().read32(0);
    if (fence == UINT32_MAX) card_.link.check();
    return fence == fence_value_;
  });
  command_.window().read(reply::whole.offset, reply::whole.writable_view(command));
  const std::uint32_t status = reply::status.read32(command);
  if (status == UINT32_MAX) card_.link.check();
  return status;
}

void Psp::submit(Bytes& command, std::string_view what) {
  if (const std::uint32_t status = try_submit(command, what); status != 0) {
    fail(ErrorKind::device_fault, "the PSP refused to {}: status {:#x}", what, status);
  }
}

void Psp::load(const FirmwareImage& image) {
  namespace load = request::cmd_load_ip_fw;
  Bytes command = make_command(GFX_CMD_ID_LOAD_IP_FW);
  put64(command, load::fw_phy_addr_lo, load::fw_phy_addr_hi, stage(image));
  load::fw_size.write(command, image.bytes.size());
  load::fw_type.write(command, image.code);
  if (image.essential) {
    submit(command, "load " + image.name);
  } else if (const std::uint32_t status = try_submit(command, "load " + image.name); status != 0) {
    log(LogLevel::info, "the PSP answered {} with status {:#x}; going on, as amdgpu does", image.name, status);
  }
}

FirmwareMemory::Range Psp::query_reservation(std::uint32_t command_id) {
  namespace info = reply::uresp::fw_reserve_info;
  Bytes command = make_command(command_id);
  if (try_submit(command, "say which VRAM it keeps") != 0) return {};
  return {join32(info::reserve_base_address_hi.read32(command), info::reserve_base_address_lo.read32(command)),
          align_up(info::reserve_size.read(command), 1_MiB)};
}

std::uint64_t Psp::query_tmr_size(const Firmware& firmware) {
  constexpr std::uint64_t size_without_table = 4_MiB;
  if (!firmware.table_of_contents) return size_without_table;

  namespace toc = request::cmd_load_toc;
  Bytes command = make_command(GFX_CMD_ID_LOAD_TOC);
  put64(command, toc::toc_phy_addr_lo, toc::toc_phy_addr_hi, stage(*firmware.table_of_contents));
  toc::toc_size.write(command, firmware.table_of_contents->bytes.size());
  submit(command, "load " + firmware.table_of_contents->name);

  const std::uint64_t size = reply::tmr_size.read(command);
  const std::uint64_t limit = std::min(vram_.total_bytes() / 4, 1_GiB);
  if (!layout_.boot_time_tmr && (size == 0 || size > limit)) {
    fail(ErrorKind::device_fault, "the PSP asks for a TMR of {:#x} bytes, and can be given from 1 to {:#x}", size,
         limit);
  }
  return size;
}

void Psp::adopt(const FirmwareMemory& memory) {
  for (const FirmwareMemory::Range& range : memory.reserved) {
    if (!vram_.withdraw({range.start}, range.size)) {
      fail(ErrorKind::device_fault, "firmware claims {} of VRAM at {:#x}, which the driver is using",
           format_size(range.size), range.start);
    }
  }
  if (memory.tmr_size != 0) tmr_ = vram_.allocate(memory.tmr_size, mm::Reach::any, PSP_TMR_ALIGNMENT);
}

void Psp::set_up_tmr() {
  namespace setup = request::cmd_setup_tmr;
  Bytes command = make_command(GFX_CMD_ID_SETUP_TMR);
  setup::bitfield::virt_phy_addr.write(command, 1);
  // All zeros keep the region that the card's own boot placed.
  if (tmr_.size() != 0) {
    put64(command, setup::buf_phy_addr_lo, setup::buf_phy_addr_hi, card_.aperture_address(tmr_.address()));
    put64(command, setup::system_phy_addr_lo, setup::system_phy_addr_hi, card_.physical_address(tmr_.address()));
    setup::buf_size.write(command, tmr_.size());
  }
  submit(command, "set up its TMR");
}

FirmwareMemory Psp::load_firmware(const Firmware& firmware) {
  FirmwareMemory memory;
  if (knows_reservations(card_.mp0().version(), firmware.secure_os_version)) {
    memory.reserved = {query_reservation(GFX_CMD_ID_FB_FW_RESERV_ADDR),
                       query_reservation(GFX_CMD_ID_FB_FW_RESERV_EXT_ADDR)};
  }
  if (layout_.autoload) {
    const std::uint64_t size = query_tmr_size(firmware);
    if (!layout_.boot_time_tmr) memory.tmr_size = size;
  }
  adopt(memory);

  const bool smu_first = smu_manages_fabric_sleep(card_.mp0().version());
  if (firmware.smu && smu_first) load(*firmware.smu);
  if (!layout_.boot_time_tmr || !layout_.autoload) set_up_tmr();
  if (firmware.smu && !smu_first) load(*firmware.smu);
  for (const FirmwareImage& image : firmware.engines) load(image);
  if (layout_.autoload) {
    Bytes command = make_command(GFX_CMD_ID_AUTOLOAD_RLC);
    submit(command, "start the RLC's autoload");
  }
  if (firmware.register_list) load(*firmware.register_list);
  return memory;
}

void Psp::load_smu_alone(const Firmware& firmware) {
  query_tmr_size(firmware);
  load(*firmware.smu);
}

void Psp::join_compute_dies() {
  Bytes command = make_command(GFX_CMD_ID_SRIOV_SPATIAL_PART);
  request::cmd_spatial_part::mode.write(command, 1);
  submit(command, "join the compute dies into one partition");
}

} // namespace baregpu::am
