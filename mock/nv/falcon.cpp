#include "mock/nv/falcon.hpp"

#include "base/bits.hpp"
#include "hw/nv/falcon.hpp"

#include <algorithm>

namespace baregpu::mock::nv {
namespace {

// SEC2's registers lie as GSP's do.
constexpr std::uint32_t gsp_base = NV_PGSP_FALCON_MAILBOX0 - NV_PFALCON_FALCON_MAILBOX0;
constexpr std::uint32_t engine_control = NV_PGSP_FALCON_ENGINE - gsp_base;
constexpr std::uint32_t fbif = NV_PGSP_FBIF_BASE - gsp_base;
constexpr std::uint32_t second_bank = NV_FALCON2_GSP_BASE - gsp_base;

constexpr std::uint32_t block_size = 256;
constexpr std::uint32_t memory_size = 64_KiB;
constexpr unsigned queue_depth = 4;
constexpr Duration block_time = 2us;

} // namespace

Falcon::Falcon(Board board, std::string_view name, bool starts_in_riscv)
    : board_(board), name_(name), core_control_(NV_PRISCV_RISCV_BCR_CTRL_CORE_SELECT.make(starts_in_riscv ? 1 : 0)) {}

Falcon::State Falcon::initial_state() {
  State state;
  for (const std::uint32_t offset :
       {NV_PFALCON_FALCON_MAILBOX0, NV_PFALCON_FALCON_MAILBOX1, NV_PFALCON_FALCON_OS, NV_PFALCON_FALCON_RM,
        NV_PFALCON_FALCON_BOOTVEC, NV_PFALCON_FALCON_DMATRFBASE, NV_PFALCON_FALCON_DMATRFBASE1,
        NV_PFALCON_FALCON_DMATRFMOFFS, NV_PFALCON_FALCON_DMATRFFBOFFS, NV_PFALCON_FALCON_DEBUGINFO,
        fbif + NV_PFALCON_FBIF_CTL, second_bank + NV_PFALCON2_FALCON_MOD_SEL,
        second_bank + NV_PFALCON2_FALCON_BROM_CURR_UCODE_ID, second_bank + NV_PFALCON2_FALCON_BROM_ENGIDMASK,
        second_bank + NV_PFALCON2_FALCON_BROM_PARAADDR(0)}) {
    state.plain[offset] = 0;
  }
  for (std::uint32_t index = 0; index < NV_PFALCON_FBIF_TRANSCFG__SIZE_1; ++index) {
    state.plain[fbif + NV_PFALCON_FBIF_TRANSCFG(index)] = 0;
  }
  state.plain[NV_PFALCON_FALCON_DMACTL] = NV_PFALCON_FALCON_DMACTL_REQUIRE_CTX.make(1);
  return state;
}

std::uint64_t Falcon::mailboxes() {
  return join32(plain(NV_PFALCON_FALCON_MAILBOX1), plain(NV_PFALCON_FALCON_MAILBOX0));
}

void Falcon::set_mailbox(std::uint32_t value) { plain(NV_PFALCON_FALCON_MAILBOX0) = value; }

bool Falcon::is_riscv_selected() const { return NV_PRISCV_RISCV_BCR_CTRL_CORE_SELECT.get(core_control_) != 0; }

bool Falcon::awaits_riscv_boot() const {
  return state_.is_fresh && !is_in_reset_ && is_riscv_selected() &&
         NV_PRISCV_RISCV_BCR_CTRL_BRFETCH.get(core_control_) != 0;
}

void Falcon::set_riscv_active(bool active) {
  state_.is_riscv_active = active;
  state_.is_fresh = false;
}

bool Falcon::allows_physical_dma() const {
  return NV_PFALCON_FBIF_CTL_ALLOW_PHYS_NO_CTX.get(state_.plain.at(fbif + NV_PFALCON_FBIF_CTL)) != 0 &&
         NV_PFALCON_FALCON_DMACTL_REQUIRE_CTX.get(state_.plain.at(NV_PFALCON_FALCON_DMACTL)) == 0;
}

void Falcon::hold(Duration& until, Duration time) {
  until = board_.card.now() + time;
  board_.card.after(time, [] {});
}

unsigned Falcon::queued_transfers() const {
  const Duration left = std::max(transferred_at_ - board_.card.now(), Duration{});
  return ceil_div(left.count(), block_time.count());
}

std::optional<std::uint32_t> Falcon::read(std::uint32_t offset) {
  const Duration now = board_.card.now();
  const bool is_scrubbing = is_in_reset_ || now < scrubbed_at_;
  switch (offset) {
  case engine_control:
    if (is_in_reset_) return NV_PGSP_FALCON_ENGINE_RESET.make(1);
    return board_.model.has_fsp()
               ? NV_PGSP_FALCON_ENGINE_RESET_STATUS.make(NV_PGSP_FALCON_ENGINE_RESET_STATUS_DEASSERTED)
               : 0;
  case NV_PFALCON_FALCON_HWCFG2:
    return NV_PFALCON_FALCON_HWCFG2_RISCV.make(1) | NV_PFALCON_FALCON_HWCFG2_MEM_SCRUBBING.make(is_scrubbing) |
           NV_PFALCON_FALCON_HWCFG2_RESET_READY.make(!board_.model.has_fsp()) |
           NV_PFALCON_FALCON_HWCFG2_RISCV_BR_PRIV_LOCKDOWN.make(state_.is_locked_down);
  case NV_PFALCON_FALCON_HWCFG: return NV_PFALCON_FALCON_HWCFG_IMEM_SIZE.make(memory_size / block_size);
  case NV_PFALCON_FALCON_CPUCTL:
    return NV_PFALCON_FALCON_CPUCTL_HALTED.make(!state_.is_running) |
           NV_PFALCON_FALCON_CPUCTL_ALIAS_EN.make(state_.is_secure);
  case NV_PFALCON_FALCON_DMATRFCMD:
    return NV_PFALCON_FALCON_DMATRFCMD_FULL.make(queued_transfers() >= queue_depth) |
           NV_PFALCON_FALCON_DMATRFCMD_IDLE.make(queued_transfers() == 0);
  case second_bank + NV_PRISCV_RISCV_BCR_CTRL:
    return NV_PRISCV_RISCV_BCR_CTRL_VALID.set(core_control_, now >= switched_at_);
  case second_bank + NV_PRISCV_RISCV_CPUCTL:
    return NV_PRISCV_RISCV_CPUCTL_ACTIVE_STAT.make(state_.is_riscv_active) |
           NV_PRISCV_RISCV_CPUCTL_HALTED.make(!state_.is_riscv_active);
  case NV_PFALCON_FALCON_IRQSTAT: return 0;
  }
  const auto found = state_.plain.find(offset);
  return found == state_.plain.end() ? std::nullopt : std::optional(found->second);
}

bool Falcon::write(std::uint32_t offset, std::uint32_t value) {
  switch (offset) {
  case engine_control: set_reset(NV_PGSP_FALCON_ENGINE_RESET.get(value) != 0); return true;
  case second_bank + NV_PRISCV_RISCV_BCR_CTRL: select_core(value); return true;
  case NV_PFALCON_FALCON_DMATRFCMD: transfer(value); return true;
  case NV_PFALCON_FALCON_CPUCTL:
  case NV_PFALCON_FALCON_CPUCTL_ALIAS:
    if (NV_PFALCON_FALCON_CPUCTL_STARTCPU.get(value) != 0) start(offset == NV_PFALCON_FALCON_CPUCTL_ALIAS);
    return true;
  case NV_PFALCON_FALCON_IRQSCLR: return true;
  }
  const auto found = state_.plain.find(offset);
  if (found == state_.plain.end()) return false;
  if (is_in_reset_) refuse("falcon-in-reset", "{} is held in reset, so a write to {:#x} is lost", name_, offset);
  found->second = value;
  return true;
}

void Falcon::set_reset(bool asserted) {
  if (asserted) {
    state_ = initial_state();
    transferred_at_ = {};
    if (on_reset) on_reset();
  } else if (is_in_reset_) {
    state_.is_fresh = true;
    hold(scrubbed_at_, 40us);
  }
  is_in_reset_ = asserted;
}

void Falcon::select_core(std::uint32_t value) {
  if (state_.is_running || state_.is_riscv_active)
    refuse("falcon-core-busy", "{}'s core was switched as it ran", name_);
  const bool was_riscv = is_riscv_selected();
  core_control_ = value;
  if (was_riscv != is_riscv_selected()) hold(switched_at_, 5us);
}

void Falcon::check_usable(std::string_view action) const {
  const Duration now = board_.card.now();
  if (is_in_reset_) refuse("falcon-in-reset", "{} was told to {} while held in reset", name_, action);
  if (now < scrubbed_at_) refuse("falcon-scrubbing", "{} was told to {} while it wiped its memory", name_, action);
  if (is_riscv_selected() || now < switched_at_) {
    refuse("falcon-core-not-selected", "{} was told to {} before it had switched to its falcon core", name_, action);
  }
}

void Falcon::transfer(std::uint32_t command) {
  if (!state_.is_fresh) refuse("falcon-not-reset", "{} was loaded with no reset since it last ran", name_);
  check_usable("load a block");
  if (queued_transfers() >= queue_depth) refuse("falcon-dma-overrun", "{}'s DMA queue was full", name_);
  const std::uint32_t context = NV_PFALCON_FALCON_DMATRFCMD_CTXDMA.get(command);
  const std::uint32_t configuration = plain(fbif + NV_PFALCON_FBIF_TRANSCFG(context));
  if (!allows_physical_dma() || NV_PFALCON_FBIF_TRANSCFG_MEM_TYPE.get(configuration) == 0) {
    refuse("falcon-dma-context", "{}'s DMA is not set to use physical addresses with no context", name_);
  }
  if (NV_PFALCON_FALCON_DMATRFCMD_WRITE.get(command) != 0 ||
      NV_PFALCON_FALCON_DMATRFCMD_SIZE.get(command) != NV_PFALCON_FALCON_DMATRFCMD_SIZE_256B) {
    refuse("falcon-dma-command", "{}'s DMA command {:#x} is not a load of 256 bytes", name_, command);
  }
  const std::uint32_t target = plain(NV_PFALCON_FALCON_DMATRFMOFFS);
  const std::uint32_t offset = plain(NV_PFALCON_FALCON_DMATRFFBOFFS);
  if (target % block_size != 0 || offset % block_size != 0 || target >= memory_size) {
    refuse("falcon-dma-range", "{} cannot load a block from offset {:#x} to {:#x}", name_, offset, target);
  }
  const std::uint64_t base = join32(NV_PFALCON_FALCON_DMATRFBASE1_BASE.get(plain(NV_PFALCON_FALCON_DMATRFBASE1)),
                                    plain(NV_PFALCON_FALCON_DMATRFBASE));
  const Aperture aperture = NV_PFALCON_FBIF_TRANSCFG_TARGET.get(configuration) == 0 ? Aperture::vram : Aperture::host;
  Bytes block = board_.memory.read({aperture, (base * block_size) + offset}, block_size, name_);
  if (NV_PFALCON_FALCON_DMATRFCMD_IMEM.get(command) != 0) {
    state_.code[target] = {offset, NV_PFALCON_FALCON_DMATRFCMD_SEC.get(command) != 0, std::move(block)};
  } else {
    state_.data.resize(memory_size);
    std::ranges::copy(block, state_.data.begin() + target);
  }
  hold(transferred_at_, block_time * (queued_transfers() + 1));
}

void Falcon::start(bool through_alias) {
  check_usable("start");
  if (state_.is_running) refuse("falcon-core-busy", "{} was started as it ran", name_);
  if (queued_transfers() != 0) refuse("falcon-dma-pending", "{} was started before its DMA had ended", name_);
  if (through_alias != state_.is_secure) {
    refuse("falcon-start-alias", "{} must be started through CPUCTL_ALIAS when ALIAS_EN is set, and only then", name_);
  }
  if (!state_.is_fresh && !state_.is_secure) refuse("falcon-not-reset", "{} was started with no reset", name_);
  state_.is_running = true;
  state_.is_fresh = false;
  on_start();
}

bool Falcon::has_code(const SecureProgram& program) {
  std::uint64_t matched = 0;
  for (const auto& [address, block] : state_.code) {
    if (block.tag != program.code_address + matched || matched >= program.code.size()) continue;
    const ByteView expected = ByteView(program.code).subspan(matched);
    const std::size_t length = std::min<std::size_t>(block_size, expected.size());
    if (std::memcmp(block.bytes.data(), expected.data(), length) != 0) return false;
    matched += length;
  }
  return matched == program.code.size();
}

const SecureProgram& Falcon::authenticate(std::span<const SecureProgram> known,
                                          FunctionRef<std::uint32_t(std::uint32_t)> fuse_version) {
  const auto found = std::ranges::find_if(known, [&](const SecureProgram& each) { return has_code(each); });
  if (found == known.end()) refuse("falcon-code", "{} holds no whole signed program at the right addresses", name_);
  const SecureProgram& program = *found;
  if (!std::ranges::all_of(state_.code, [](const auto& block) { return block.second.is_secure; })) {
    refuse("falcon-code", "{} was not loaded as secure code", program.name);
  }
  const auto expect = [&](std::string_view name, std::uint32_t offset, std::uint32_t value) {
    if (plain(offset) == value) return;
    refuse("falcon-boot-parameters", "{} needs {} to be {:#x}, not {:#x}", program.name, name, value, plain(offset));
  };
  expect("BOOTVEC", NV_PFALCON_FALCON_BOOTVEC, program.code_address);
  expect("BROM_PARAADDR", second_bank + NV_PFALCON2_FALCON_BROM_PARAADDR(0), program.signature_offset);
  expect("BROM_ENGIDMASK", second_bank + NV_PFALCON2_FALCON_BROM_ENGIDMASK, program.engine_mask);
  expect("BROM_CURR_UCODE_ID", second_bank + NV_PFALCON2_FALCON_BROM_CURR_UCODE_ID, program.ucode_id);
  expect("MOD_SEL", second_bank + NV_PFALCON2_FALCON_MOD_SEL, NV_PFALCON2_FALCON_MOD_SEL_ALGO_RSA3K);

  const std::uint32_t version = fuse_version(program.ucode_id);
  if (version >= program.signatures.size()) {
    refuse("falcon-signature", "{} has no signature for fuse version {}", program.name, version);
  }
  const Bytes& signature = program.signatures[version];
  state_.data.resize(memory_size);
  Bytes expected = program.data;
  const MutableBytes slot = slice(MutableBytes(expected), program.signature_offset, signature.size());
  const ByteView loaded_signature = slice(data_memory(), program.signature_offset, signature.size());
  std::ranges::copy(loaded_signature, slot.begin());
  expected.resize(std::min<std::size_t>(expected.size(), program.arguments_offset));
  if (!std::ranges::equal(expected, slice(data_memory(), 0, expected.size()))) {
    refuse("falcon-data", "{}'s data memory does not hold {}'s data", name_, program.name);
  }
  if (!std::ranges::equal(loaded_signature, signature)) {
    refuse("falcon-signature", "{} lacks the signature for fuse version {}", program.name, version);
  }
  state_.is_secure = true;
  return program;
}

} // namespace baregpu::mock::nv
