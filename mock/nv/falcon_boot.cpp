#include "mock/nv/falcon_boot.hpp"

#include "base/bits.hpp"
#include "base/log.hpp"
#include "hw/nv/firmware.hpp"
#include "hw/nv/registers.hpp"

namespace baregpu::mock::nv {
namespace {

constexpr std::uint32_t fuse_count = 16;
/// The top of VRAM that the VBIOS has wiped. On Ada, the scrubber can wipe more.
constexpr std::uint64_t scrubbed_size = 256_MiB;
/// The real programs' error codes are not published.
constexpr std::uint32_t failure = 0x1d;
constexpr std::uint32_t normal_unload = 0xff;

void check_vbios_request(ByteView request) {
  namespace read = FWSECLIC_READ_VBIOS_DESC;
  if (read::version.read(request) != 1 || read::size.read(request) != read::size_of ||
      read::flags.read(request) != FWSECLIC_READ_VBIOS_STRUCT_FLAGS) {
    refuse("fwsec-command", "FWSEC's command does not start with a request to read the VBIOS");
  }
}

} // namespace

FalconBoot::FalconBoot(Board board, const Vbios& vbios, Falcon& gsp_falcon, Gsp& gsp, Wpr2& wpr)
    : board_(board), vbios_(vbios), firmware_(board.card.firmware(), board.model), gsp_falcon_(gsp_falcon),
      sec2_(board, "SEC2", false), gsp_(gsp), wpr_(wpr) {
  gsp_falcon_.on_start = [this] { run(gsp_falcon_, &FalconBoot::run_on_gsp); };
  sec2_.on_start = [this] { run(sec2_, &FalconBoot::run_on_sec2); };
}

std::uint32_t FalconBoot::fuse_version(std::uint32_t ucode_id) const {
  const bool is_old = board_.card.options().has_fault("old-fuses");
  if (ucode_id == fwsec_ucode_id) return is_old ? fwsec_older_version : fwsec_newest_version;
  return is_old ? 0 : 1;
}

std::uint64_t FalconBoot::vga_workspace() const {
  return board_.model.vram_size() - (board_.card.options().seed % 2 != 0 ? 1_MiB : 128_KiB);
}

std::optional<std::uint32_t> FalconBoot::read(std::uint32_t address) {
  if (address - NV_PSEC_BASE < Falcon::register_span) return sec2_.read(address - NV_PSEC_BASE);
  if (const std::uint32_t index = (address - NV_PBUS_VBIOS_SCRATCH(0)) / 4; index < scratch_.size())
    return scratch_[index];
  for (const std::uint32_t first : {NV_FUSE_OPT_FPF_GSP_UCODE1_VERSION, NV_FUSE_OPT_FPF_SEC2_UCODE1_VERSION}) {
    const std::uint32_t index = (address - first) / 4;
    if (index >= fuse_count) continue;
    // Each new version blows one more fuse.
    const bool is_used = (first == NV_FUSE_OPT_FPF_GSP_UCODE1_VERSION) == (index + 1 == fwsec_ucode_id);
    return is_used ? low32(low_mask(fuse_version(index + 1))) : 0;
  }
  switch (address) {
  case NV_PDISP_VGA_WORKSPACE_BASE:
    return NV_PDISP_VGA_WORKSPACE_BASE_STATUS.make(1) | NV_PDISP_VGA_WORKSPACE_BASE_ADDR.make(vga_workspace() >> 16);
  case NV_PGC6_BSI_SECURE_SCRATCH_14: return NV_PGC6_BSI_SECURE_SCRATCH_14_BOOT_STAGE_3_HANDOFF.make(has_handed_off_);
  case NV_PGC6_BSI_VPR_SECURE_SCRATCH_15:
    return NV_PGC6_BSI_VPR_SECURE_SCRATCH_15_SCRUBBER_HANDOFF.make(
        has_scrubbed_ ? NV_PGC6_BSI_VPR_SECURE_SCRATCH_15_SCRUBBER_HANDOFF_DONE : 0);
  default: return std::nullopt;
  }
}

bool FalconBoot::write(std::uint32_t address, std::uint32_t value) {
  return address - NV_PSEC_BASE < Falcon::register_span && sec2_.write(address - NV_PSEC_BASE, value);
}

void FalconBoot::run(Falcon& falcon, void (FalconBoot::*job)()) {
  board_.card.after(200us, 600us, [this, &falcon, job] {
    if (!falcon.is_running()) {
      board_.report().violation("falcon-interrupted", "a falcon was reset before its program had halted");
      return;
    }
    if (attempt(board_.report(), [&] { (this->*job)(); })) falcon.set_mailbox(failure);
    falcon.halt();
  });
}

void FalconBoot::run_on_gsp() {
  if (Sequencer* sequencer = gsp_.sequencer()) {
    sequencer->run_program();
    return;
  }
  std::uint32_t& frts_status = scratch_[NV_VBIOS_FWSECLIC_SCRATCH_INDEX_0E];
  std::uint32_t& restore_status = scratch_[NV_VBIOS_FWSECLIC_SCRATCH_INDEX_15];
  gsp_falcon_.authenticate({&vbios_.fwsec, 1}, [this](std::uint32_t id) { return fuse_version(id); });
  const ByteView data = gsp_falcon_.data_memory();
  const ByteView arguments = data.subspan(fwsec_arguments_offset);
  switch (const auto command = load<std::uint32_t>(data, fwsec_command_offset)) {
  case FALCON_APPLICATION_INTERFACE_DMEM_MAPPER_V3_CMD_FRTS:
    log(LogLevel::debug, "mock GSP: ran FWSEC-FRTS");
    frts_status = NV_VBIOS_FWSECLIC_FRTS_ERR_CODE.make(failure);
    set_up_frts(arguments);
    frts_status = 0;
    return;
  case FALCON_APPLICATION_INTERFACE_DMEM_MAPPER_V3_CMD_SB:
    log(LogLevel::debug, "mock GSP: ran FWSEC-SB");
    restore_status = NV_VBIOS_FWSECLIC_SB_ERR_CODE.make(failure);
    check_vbios_request(arguments);
    restore_status = 0;
    has_restored_vbios_ = true;
    on_restored();
    return;
  default: refuse("fwsec-command", "FWSEC has no command {:#x}", command);
  }
}

void FalconBoot::set_up_frts(ByteView command) {
  namespace region = FWSECLIC_FRTS_CMD::frtsRegionDesc;
  check_vbios_request(command);
  if (wpr_.is_up()) refuse("wpr2-already-up", "FWSEC cannot make WPR2 while an earlier one stands: reset the card");
  if (region::version.read(command) != 1 || region::size.read(command) != region::whole.size ||
      region::frtsRegionSize.read(command) != frts_size / page_size ||
      region::frtsRegionMediaType.read(command) != FWSECLIC_FRTS_REGION_MEDIA_FB) {
    refuse("fwsec-command", "FWSEC's FRTS command does not ask for 1 MiB of VRAM");
  }
  const std::uint64_t start = region::frtsRegionOffset4K.read(command) * page_size;
  if (start + frts_size > vga_workspace() || start < board_.model.vram_size() - scrubbed_size) {
    refuse("wpr-layout", "FRTS at {:#x} must lie just below the VGA workspace at {:#x}", start, vga_workspace());
  }
  wpr_.raise({start, start, start, start + frts_size});
  has_restored_vbios_ = false;
}

void FalconBoot::run_on_sec2() {
  if (sec2_.is_secure()) {
    if (gsp_.sequencer() == nullptr) refuse("falcon-not-reset", "SEC2 was started again with no reset");
    gsp_.resume();
    sec2_.set_mailbox(0);
    has_handed_off_ = true;
    return;
  }
  std::vector<SecureProgram> known;
  for (const std::string_view name : {"booter_load", "booter_unload", "scrubber"}) {
    if (firmware_.has(name)) known.push_back(firmware_.secure_program(name));
  }
  const std::string& name = sec2_.authenticate(known, [this](std::uint32_t id) { return fuse_version(id); }).name;
  log(LogLevel::debug, "mock GSP: ran {}", name);
  if (name == "booter_load") {
    load_gsp();
  } else if (name == "booter_unload") {
    unload_gsp();
  } else {
    has_scrubbed_ = true;
  }
  sec2_.set_mailbox(0);
}

void FalconBoot::load_gsp() {
  const WprLayout& before = wpr_.layout();
  if (!wpr_.is_up()) refuse("wpr2-missing", "the booter ran before FWSEC had made WPR2");
  if (before.start != before.frts) refuse("wpr2-already-up", "WPR2 still holds an earlier GSP: reset the card");
  if (!gsp_falcon_.awaits_riscv_boot()) refuse("gsp-not-in-riscv", "the booter needs GSP reset into its RISC-V core");
  const WprLayout layout = check_driver_layout(board_, firmware_, in_host(sec2_.mailboxes()), before.frts);
  if (board_.model.vram_size() - layout.reserved_start > scrubbed_size && !has_scrubbed_) {
    refuse("vram-not-scrubbed", "firmware's memory reaches below the top 256 MiB, which alone has been scrubbed");
  }
  wpr_.raise(layout);
  has_handed_off_ = false;
  gsp_.start(gsp_falcon_.mailboxes());
}

void FalconBoot::unload_gsp() {
  if (sec2_.mailboxes() != join32(normal_unload, normal_unload)) {
    refuse("unload-arguments", "booter_unload needs {:#x} in both mailboxes", normal_unload);
  }
  if (gsp_.is_running()) refuse("unload-order", "booter_unload ran while GSP did");
  if (!has_restored_vbios_) board_.report().warning("unload-order", "booter_unload ran with no FWSEC-SB before it");
  wpr_.drop();
}

} // namespace baregpu::mock::nv
