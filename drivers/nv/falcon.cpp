#include "drivers/nv/falcon.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/registers.hpp"

namespace baregpu::nv {

using namespace hw::nv;

Falcon Falcon::gsp(const Card& card) {
  return {card,
          {"GSP", NV_PGSP_BASE, NV_FALCON2_GSP_BASE, NV_PGSP_FBIF_BASE, NV_PGSP_FALCON_ENGINE,
           NV_FUSE_OPT_FPF_GSP_UCODE1_VERSION}};
}

Falcon Falcon::sec2(const Card& card) {
  return {card,
          {"SEC2", NV_PSEC_BASE, NV_FALCON2_SEC_BASE, NV_PSEC_FBIF_BASE, NV_PSEC_FALCON_ENGINE,
           NV_FUSE_OPT_FPF_SEC2_UCODE1_VERSION}};
}

void Falcon::wait_for(std::uint32_t address, hw::Bits field, std::uint32_t value, std::string_view what) const {
  card_.wait_for(address, field, value, step_timeout, fmt::format("{} on {}", what, bases_.name));
}

void Falcon::pulse_reset() const {
  const std::uint32_t configuration = bases_.falcon + NV_PFALCON_FALCON_HWCFG2;
  // Some chips never raise this bit, and NVIDIA's driver then goes on after the same time.
  static_cast<void>(try_poll(card_.clock(), 150us,
                             [&] { return card_.read(configuration, NV_PFALCON_FALCON_HWCFG2_RESET_READY) != 0; }));
  for (const std::uint32_t level : {NV_PGSP_FALCON_ENGINE_RESET_TRUE, NV_PGSP_FALCON_ENGINE_RESET_FALSE}) {
    card_.update(bases_.engine_reset, NV_PGSP_FALCON_ENGINE_RESET, level);
    // The reads give the signal time to cross the engine.
    for (std::uint32_t count = 0; count < FLCN_RESET_PROPAGATION_DELAY_COUNT; ++count) card_.read(bases_.engine_reset);
  }
  wait_for(configuration, NV_PFALCON_FALCON_HWCFG2_MEM_SCRUBBING, NV_PFALCON_FALCON_HWCFG2_MEM_SCRUBBING_DONE,
           "memory to be scrubbed");
}

void Falcon::reset() const {
  pulse_reset();
  const std::uint32_t control = bases_.riscv + NV_PRISCV_RISCV_BCR_CTRL;
  const bool has_riscv = card_.read(bases_.falcon + NV_PFALCON_FALCON_HWCFG2, NV_PFALCON_FALCON_HWCFG2_RISCV) != 0;
  if (has_riscv &&
      card_.read(control, NV_PRISCV_RISCV_BCR_CTRL_CORE_SELECT) != NV_PRISCV_RISCV_BCR_CTRL_CORE_SELECT_FALCON) {
    card_.write(control, NV_PRISCV_RISCV_BCR_CTRL_CORE_SELECT.make(NV_PRISCV_RISCV_BCR_CTRL_CORE_SELECT_FALCON));
    wait_for(control, NV_PRISCV_RISCV_BCR_CTRL_VALID, 1, "the switch to the falcon core");
  }
  card_.write(bases_.falcon + NV_PFALCON_FALCON_RM, card_.read(NV_PMC_BOOT_0));
}

void Falcon::reset_into_riscv() const {
  pulse_reset();
  card_.write(bases_.riscv + NV_PRISCV_RISCV_BCR_CTRL,
              NV_PRISCV_RISCV_BCR_CTRL_CORE_SELECT.make(NV_PRISCV_RISCV_BCR_CTRL_CORE_SELECT_RISCV) |
                  NV_PRISCV_RISCV_BCR_CTRL_VALID.make(1) | NV_PRISCV_RISCV_BCR_CTRL_BRFETCH.make(1));
}

void Falcon::allow_physical_dma() const {
  card_.update(bases_.fetch_interface + NV_PFALCON_FBIF_CTL, NV_PFALCON_FBIF_CTL_ALLOW_PHYS_NO_CTX, 1);
  card_.write(bases_.falcon + NV_PFALCON_FALCON_DMACTL, 0);
}

void Falcon::start() const {
  if (card_.read(bases_.falcon + NV_PFALCON_FALCON_CPUCTL, NV_PFALCON_FALCON_CPUCTL_ALIAS_EN) != 0) {
    card_.write(bases_.falcon + NV_PFALCON_FALCON_CPUCTL_ALIAS, NV_PFALCON_FALCON_CPUCTL_ALIAS_STARTCPU.make(1));
  } else {
    card_.write(bases_.falcon + NV_PFALCON_FALCON_CPUCTL, NV_PFALCON_FALCON_CPUCTL_STARTCPU.make(1));
  }
}

void Falcon::wait_for_halt(std::string_view what) const {
  wait_for(bases_.falcon + NV_PFALCON_FALCON_CPUCTL, NV_PFALCON_FALCON_CPUCTL_HALTED, 1,
           fmt::format("{} to end", what));
}

/// Copies `size` bytes from `base` + `source`. A block of code takes its `source` offset as its virtual address.
void Falcon::fetch(std::uint64_t base, std::uint32_t source, std::uint32_t destination, std::uint32_t size,
                   std::uint32_t command) const {
  const std::uint32_t command_register = bases_.falcon + NV_PFALCON_FALCON_DMATRFCMD;
  const auto wait_for_room = [&] { wait_for(command_register, NV_PFALCON_FALCON_DMATRFCMD_FULL, 0, "room for DMA"); };
  wait_for_room();
  card_.write(bases_.falcon + NV_PFALCON_FALCON_DMATRFBASE, low32(base >> 8));
  card_.write(bases_.falcon + NV_PFALCON_FALCON_DMATRFBASE1,
              high32(base >> 8) & NV_PFALCON_FALCON_DMATRFBASE1_BASE.max());
  for (std::uint32_t done = 0; done < size; done += FLCN_BLK_ALIGNMENT) {
    wait_for_room();
    card_.write(bases_.falcon + NV_PFALCON_FALCON_DMATRFMOFFS, destination + done);
    card_.write(bases_.falcon + NV_PFALCON_FALCON_DMATRFFBOFFS, source + done);
    card_.write(command_register,
                command | NV_PFALCON_FALCON_DMATRFCMD_SIZE.make(NV_PFALCON_FALCON_DMATRFCMD_SIZE_256B));
  }
  wait_for(command_register, NV_PFALCON_FALCON_DMATRFCMD_IDLE, 1, "DMA to end");
}

std::uint32_t Falcon::run(const StagedProgram& program, std::optional<std::uint64_t> mailboxes) const {
  reset();
  allow_physical_dma();
  const std::uint32_t aperture = bases_.fetch_interface + NV_PFALCON_FBIF_TRANSCFG(0);
  const std::uint32_t physical =
      NV_PFALCON_FBIF_TRANSCFG_MEM_TYPE.set(card_.read(aperture), NV_PFALCON_FBIF_TRANSCFG_MEM_TYPE_PHYSICAL);
  card_.write(aperture, NV_PFALCON_FBIF_TRANSCFG_TARGET.set(physical, NV_PFALCON_FBIF_TRANSCFG_TARGET_COHERENT_SYSMEM));

  const fw::FalconLayout& layout = program.layout;
  const std::uint64_t image = program.image.address();
  fetch(image + layout.code_offset - layout.code_virtual, layout.code_virtual, layout.code_physical, layout.code_size,
        NV_PFALCON_FALCON_DMATRFCMD_IMEM.make(1) | NV_PFALCON_FALCON_DMATRFCMD_SEC.make(1));
  fetch(image + layout.data_offset, 0, layout.data_physical, layout.data_size, 0);

  // The boot ROM checks the signature before the first instruction runs.
  card_.write(bases_.riscv + NV_PFALCON2_FALCON_BROM_PARAADDR(0), layout.signature_offset);
  card_.write(bases_.riscv + NV_PFALCON2_FALCON_BROM_ENGIDMASK, layout.engine_mask);
  card_.write(bases_.riscv + NV_PFALCON2_FALCON_BROM_CURR_UCODE_ID, layout.ucode_id);
  card_.write(bases_.riscv + NV_PFALCON2_FALCON_MOD_SEL, NV_PFALCON2_FALCON_MOD_SEL_ALGO_RSA3K);
  card_.write(bases_.falcon + NV_PFALCON_FALCON_BOOTVEC, layout.code_virtual);
  if (mailboxes) set_mailboxes(*mailboxes);
  start();
  wait_for_halt(program.name);
  return mailbox0();
}

void Falcon::set_mailboxes(std::uint64_t value) const {
  card_.write(bases_.falcon + NV_PFALCON_FALCON_MAILBOX0, low32(value));
  card_.write(bases_.falcon + NV_PFALCON_FALCON_MAILBOX1, high32(value));
}

std::uint32_t Falcon::mailbox0() const { return card_.read(bases_.falcon + NV_PFALCON_FALCON_MAILBOX0); }
std::uint32_t Falcon::mailbox1() const { return card_.read(bases_.falcon + NV_PFALCON_FALCON_MAILBOX1); }

std::uint32_t Falcon::fuse_version(std::uint32_t ucode_id) const {
  constexpr std::uint32_t fuse_count = 16;
  if (ucode_id == 0 || ucode_id > fuse_count) return 0;
  return std::bit_width(card_.read_valid(bases_.version_fuses + (4 * (ucode_id - 1)), "a version fuse"));
}

void Falcon::confirm_riscv_running(std::uint32_t app_version) const {
  card_.write(bases_.falcon + NV_PFALCON_FALCON_OS, app_version);
  // On a slow host the firmware may have run already, and suspended itself to wait for the CPU sequencer.
  // NVIDIA's driver allows for that in 595.45.04.
  if (card_.read(bases_.riscv + NV_PRISCV_RISCV_CPUCTL, NV_PRISCV_RISCV_CPUCTL_ACTIVE_STAT) == 0 &&
      mailbox0() != suspended) {
    fail(ErrorKind::device_fault, "{}'s RISC-V core did not start; its mailbox holds {:#x}", bases_.name, mailbox0());
  }
}

} // namespace baregpu::nv
