#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/nv/falcon.hpp"
#include "drivers/nv/launcher.hpp"
#include "hw/nv/firmware.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;
namespace meta = GspFwWprMeta;

/// Where the VBIOS's own memory begins, at the top of VRAM.
std::uint64_t vga_workspace(const Card& card, std::uint64_t vram_bytes) {
  const std::uint64_t usual = vram_bytes - NV_PRAMIN_SIZE;
  if (card.read(NV_FUSE_STATUS_OPT_DISPLAY, NV_FUSE_STATUS_OPT_DISPLAY_DATA) !=
      NV_FUSE_STATUS_OPT_DISPLAY_DATA_ENABLE) {
    return usual;
  }
  const std::uint32_t workspace = card.read(NV_PDISP_VGA_WORKSPACE_BASE);
  if (Card::is_poison(workspace) || NV_PDISP_VGA_WORKSPACE_BASE_STATUS.get(workspace) == 0) return usual;
  const std::uint64_t stated = NV_PDISP_VGA_WORKSPACE_BASE_ADDR.get(workspace) * 64_KiB;
  // GSP moves a workspace that lies elsewhere to the very top.
  return stated >= usual && stated < vram_bytes ? stated : vram_bytes - 128_KiB;
}

/// From the top of VRAM down: the VBIOS's workspace, FRTS, the bootloader, the image, its heap, a copy of this
/// description, and the heap outside WPR2.
Bytes lay_out_wpr(const Card& card, Bytes out) {
  const std::uint64_t vram_bytes = vram_size(card);
  const std::uint64_t workspace = vga_workspace(card, vram_bytes);
  const std::uint64_t end = align_down(workspace, 128_KiB);
  const std::uint64_t frts = end - meta::frtsSize.read(out);
  const std::uint64_t bootloader = align_down(frts - meta::sizeOfBootloader.read(out), 4_KiB);
  const std::uint64_t image = align_down(bootloader - meta::sizeOfRadix3Elf.read(out), 64_KiB);
  const std::uint64_t heap = align_down(image - meta::gspFwHeapSize.read(out), 1_MiB);
  const std::uint64_t start = heap - align_up(meta::size_of, 1_MiB);
  const std::uint64_t open_heap = start - meta::nonWprHeapSize.read(out);

  meta::fbSize.write(out, vram_bytes);
  meta::vgaWorkspaceOffset.write(out, workspace);
  meta::vgaWorkspaceSize.write(out, vram_bytes - workspace);
  meta::gspFwWprEnd.write(out, end);
  meta::frtsOffset.write(out, frts);
  meta::bootBinOffset.write(out, bootloader);
  meta::gspFwOffset.write(out, image);
  meta::gspFwHeapOffset.write(out, heap);
  meta::gspFwHeapSize.write(out, align_down(image - heap, 1_MiB));
  meta::gspFwWprStart.write(out, start);
  meta::nonWprHeapOffset.write(out, open_heap);
  meta::gspFwRsvdStart.write(out, open_heap);
  return out;
}

/// Some Ada boards share their flash chip with an external root of trust, which must let go of it first.
void request_flash_access(const Card& card) {
  const std::uint32_t grant = card.read(NV_PBUS_SW_GLOBAL_EROT_GRANT);
  if (NV_PBUS_SW_GLOBAL_EROT_GRANT_VALID.get(grant) == 0 || NV_PBUS_SW_GLOBAL_EROT_GRANT_ALLOW.get(grant) != 0) return;
  card.write(NV_PBUS_SW_GLOBAL_EROT_GRANT, NV_PBUS_SW_GLOBAL_EROT_GRANT_REQUEST.set(grant, 1));
  card.wait_for(NV_PBUS_SW_GLOBAL_EROT_GRANT, NV_PBUS_SW_GLOBAL_EROT_GRANT_ALLOW, 1, step_timeout,
                "access to the flash chip");
}

class FalconLauncher final : public Launcher {
public:
  FalconLauncher(const Card& card, const fw::GspFirmware& firmware, const BootData& data)
      : card_(card), data_(data), gsp_(Falcon::gsp(card)), sec2_(Falcon::sec2(card)),
        layout_(lay_out_wpr(card, data.wpr_description())), staged_layout_(card, layout_),
        booter_load_(stage("booter_load", *firmware.booter_load)),
        booter_unload_(stage("booter_unload", *firmware.booter_unload)) {
    if (card.read(NV_FUSE_OPT_SECURE_GSP_DEBUG_DIS, NV_FUSE_OPT_SECURE_GSP_DEBUG_DIS_DATA) ==
        NV_FUSE_OPT_SECURE_GSP_DEBUG_DIS_DATA_NO) {
      fail(ErrorKind::unsupported, "the chip is fused for debugging, and refuses firmware with production signatures");
    }
    // The board's firmware runs on GSP's falcon.
    gsp_.wait_for_halt("the card's on-board boot");
    const bool is_ada = firmware.scrubber.has_value();
    if (is_ada) {
      scrubber_.emplace(stage("the scrubber", *firmware.scrubber));
      request_flash_access(card);
    }
    stage_fwsec();
  }

  void launch(const bus::StageObserver& observer) override {
    set_up_frts();
    observer("fwsec", fmt::format("VBIOS {}, FRTS at {:#x}", vbios_version_, meta::frtsOffset.read(layout_)));
    gsp_.reset_into_riscv();
    gsp_.set_mailboxes(data_.libos_arguments());
    if (scrubber_) scrub();
    if (const std::uint32_t status = sec2_.run(booter_load_, staged_layout_.address()); status != 0) {
      fail(ErrorKind::device_fault, "booter_load failed with code {:#x}", status);
    }
    gsp_.confirm_riscv_running(data_.app_version());
    observer("booter", fmt::format("WPR2 from {:#x}", meta::gspFwWprStart.read(layout_)));
  }

  void take_down() override {
    gsp_.run(*fwsec_shutdown_);
    const std::uint32_t error =
        card_.read(NV_PBUS_VBIOS_SCRATCH(NV_VBIOS_FWSECLIC_SCRATCH_INDEX_15), NV_VBIOS_FWSECLIC_SB_ERR_CODE);
    if (error != 0) fail(ErrorKind::device_fault, "FWSEC's shutdown failed with code {:#x}", error);
    if (!is_wpr2_up(card_)) return;
    // This asks for an unload for good; an address would ask it to save the state for a resume.
    constexpr std::uint64_t plain_unload = join32(0xff, 0xff);
    if (const std::uint32_t status = sec2_.run(booter_unload_, plain_unload); status != 0) {
      fail(ErrorKind::device_fault, "booter_unload failed with code {:#x}", status);
    }
  }

private:
  StagedProgram stage(std::string_view name, const fw::Booter& booter) const {
    return {card_, name, booter.sign(sec2_.fuse_version(booter.layout.ucode_id))};
  }

  void stage_fwsec() {
    try {
      const fw::Vbios vbios = read_vbios(card_);
      if (vbios.fwsec.descriptor_version != 3) fail(ErrorKind::bad_input, "its FWSEC is for an earlier chip");
      const std::uint32_t fuse = gsp_.fuse_version(vbios.fwsec.layout.ucode_id);
      fwsec_frts_.emplace(card_, "FWSEC", vbios.fwsec.for_frts(fuse, meta::frtsOffset.read(layout_)));
      fwsec_shutdown_.emplace(card_, "FWSEC", vbios.fwsec.for_shutdown(fuse));
      vbios_version_ = vbios.version;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_input) throw;
      fail(ErrorKind::device_fault, "the card's VBIOS cannot be used: {}", error.what());
    }
  }

  void set_up_frts() {
    gsp_.run(*fwsec_frts_);
    const std::uint32_t error =
        card_.read(NV_PBUS_VBIOS_SCRATCH(NV_VBIOS_FWSECLIC_SCRATCH_INDEX_0E), NV_VBIOS_FWSECLIC_FRTS_ERR_CODE);
    if (error != 0) fail(ErrorKind::device_fault, "FWSEC failed with code {:#x}", error);
    if (!is_wpr2_up(card_)) fail(ErrorKind::device_fault, "FWSEC ended without setting up WPR2");
    const std::uint64_t start = std::uint64_t{card_.read(NV_PFB_PRI_MMU_WPR2_ADDR_LO, NV_PFB_PRI_MMU_WPR2_ADDR_LO_VAL)}
                                << NV_PFB_PRI_MMU_WPR2_ADDR_LO_ALIGNMENT;
    if (start != meta::frtsOffset.read(layout_)) {
      fail(ErrorKind::device_fault, "FWSEC put WPR2 at {:#x}, not at {:#x}", start, meta::frtsOffset.read(layout_));
    }
  }

  /// The board's firmware clears only the top of VRAM. This clears the rest, once after each reset. Driver 570 runs
  /// it only for a WPR2 above 256 MiB, and 580 always, for its bug 5016200.
  void scrub() {
    const auto is_done = [&] {
      return card_.read(NV_PGC6_BSI_VPR_SECURE_SCRATCH_15, NV_PGC6_BSI_VPR_SECURE_SCRATCH_15_SCRUBBER_HANDOFF) >=
             NV_PGC6_BSI_VPR_SECURE_SCRATCH_15_SCRUBBER_HANDOFF_DONE;
    };
    if (is_done()) return;
    const std::uint32_t status = sec2_.run(*scrubber_);
    if (!is_done()) fail(ErrorKind::device_fault, "the scrubber failed; SEC2's mailbox holds {:#x}", status);
  }

  const Card& card_;
  const BootData& data_;
  Falcon gsp_;
  Falcon sec2_;
  Bytes layout_;
  BootBuffer staged_layout_;
  StagedProgram booter_load_;
  StagedProgram booter_unload_;
  std::optional<StagedProgram> scrubber_;
  std::optional<StagedProgram> fwsec_frts_;
  std::optional<StagedProgram> fwsec_shutdown_;
  std::string vbios_version_;
};

} // namespace

std::unique_ptr<Launcher> make_falcon_launcher(const Card& card, const fw::GspFirmware& firmware,
                                               const BootData& data) {
  return std::make_unique<FalconLauncher>(card, firmware, data);
}

} // namespace baregpu::nv
