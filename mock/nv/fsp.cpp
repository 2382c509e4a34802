#include "mock/nv/fsp.hpp"

#include "base/bits.hpp"
#include "base/log.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"

#include <algorithm>

namespace baregpu::mock::nv {
namespace {

namespace cot = NVDM_PAYLOAD_COT;

constexpr std::uint32_t port = NV_PFSP_EMEMC(FSP_EMEM_CHANNEL_RM);
constexpr std::uint32_t port_data = NV_PFSP_EMEMD(FSP_EMEM_CHANNEL_RM);
constexpr std::uint32_t command_head = NV_PFSP_QUEUE_HEAD(FSP_EMEM_CHANNEL_RM);
constexpr std::uint32_t command_tail = NV_PFSP_QUEUE_TAIL(FSP_EMEM_CHANNEL_RM);
constexpr std::uint32_t reply_head = NV_PFSP_MSGQ_HEAD(FSP_EMEM_CHANNEL_RM);
constexpr std::uint32_t reply_tail = NV_PFSP_MSGQ_TAIL(FSP_EMEM_CHANNEL_RM);

constexpr hw::Bits word_index = hw::Bits::range(15, 2);
constexpr std::uint32_t single_packet = MCTP_HEADER_SOM.make(1) | MCTP_HEADER_EOM.make(1);
constexpr std::uint32_t from_nvidia = MCTP_MSG_HEADER_TYPE.make(MCTP_MSG_HEADER_TYPE_VENDOR_PCI) |
                                      MCTP_MSG_HEADER_VENDOR_ID.make(MCTP_MSG_HEADER_VENDOR_ID_NV);
/// The FMC's real error codes are not published.
constexpr std::uint32_t fmc_failure = 0x1d;

bool starts_with(ByteView field, ByteView expected) {
  return expected.size() <= field.size() && std::ranges::equal(field.first(expected.size()), expected);
}

} // namespace

Fsp::Fsp(Board board, Falcon& gsp_falcon, Gsp& gsp, Wpr2& wpr)
    : board_(board), firmware_(board.card.firmware(), board.model), gsp_falcon_(gsp_falcon), gsp_(gsp), wpr_(wpr),
      registers_{{port, 0}, {command_head, 0}, {command_tail, 0}, {reply_head, 0}, {reply_tail, 0}} {
  static_assert(sizeof(memory_) == FSP_EMEM_CHANNEL_RM_SIZE);
  gsp_falcon_.on_start = [] { refuse("falcon-code", "on this chip only FSP can start GSP"); };
}

std::uint32_t& Fsp::next_word(bool is_write) {
  std::uint32_t& control = registers_[port];
  const std::uint32_t index = word_index.get(control);
  if (index >= memory_.size()) refuse("fsp-message", "word {} lies outside the driver's part of FSP's memory", index);
  if ((is_write ? NV_PFSP_EMEMC_AINCW : NV_PFSP_EMEMC_AINCR).get(control) != 0)
    control = word_index.set(control, index + 1);
  return memory_[index];
}

std::optional<std::uint32_t> Fsp::read(std::uint32_t address) {
  if (address == port_data) return next_word(false);
  if (address - NV_PFSP_FALCON_COMMON_SCRATCH_GROUP_2(0) < 4 * NV_PFSP_FALCON_COMMON_SCRATCH_GROUP_2__SIZE_1) return 0;
  const auto found = registers_.find(address);
  return found == registers_.end() ? std::nullopt : std::optional(found->second);
}

bool Fsp::write(std::uint32_t address, std::uint32_t value) {
  if (address == port_data) {
    next_word(true) = value;
    return true;
  }
  if (!registers_.contains(address)) return false;
  registers_[address] = value;
  if (address == command_head) {
    // FSP wakes at once, so a tail that is written afterwards is too late.
    board_.card.after(300us, 900us, [this, tail = registers_[command_tail]] { take_message(tail); });
  }
  return true;
}

void Fsp::take_message(std::uint32_t tail) {
  const std::uint32_t head = std::exchange(registers_[command_head], registers_[command_tail]);
  const std::uint32_t type = MCTP_MSG_HEADER_NVDM_TYPE.get(memory_[1]);
  const auto refusal = attempt(board_.report(), [&] {
    if (head != 0 || tail % 4 != 0 || tail < 8 || tail >= sizeof(memory_)) {
      refuse("fsp-message", "a packet cannot run from {:#x} to {:#x}", head, tail);
    }
    if ((memory_[0] & single_packet) != single_packet || MCTP_MSG_HEADER_NVDM_TYPE.set(memory_[1], 0) != from_nvidia) {
      refuse("fsp-message", "the packet lacks the headers of a single MCTP packet from NVIDIA's driver");
    }
    if (type != NVDM_TYPE_COT) {
      refuse(FSP_ERR_IFS_ERR_NOT_SUPPORTED, "fsp-message", "the mock's FSP has no message {:#x}", type);
    }
    check_chain_of_trust(object_bytes(memory_).first(tail + 4).subspan(8));
  });
  if (refusal) {
    reply(type, refusal->code != 0 ? refusal->code : FSP_ERR_IFS_ERR_INVALID_DATA);
    return;
  }
  if (board_.card.options().has_fault("fsp-error")) {
    reply(type, FSP_ERR_IFS_ERR_INVALID_STATE);
    return;
  }
  const ByteView payload = object_bytes(memory_).subspan(8);
  const std::uint64_t parameters = cot::gspBootArgsSysmemOffset.read(payload);
  const std::uint64_t frts = board_.model.vram_size() - cot::frtsVidmemOffset.read(payload) - frts_size;
  wpr_.raise({frts, frts, frts, frts + frts_size});
  holds_gsp_ = true;
  gsp_falcon_.set_lockdown(true);
  // NVIDIA's driver boots again after an unload, and takes the mailbox for the FMC's without having cleared it.
  gsp_falcon_.set_mailbox(0);
  board_.card.after(1ms, [this] { holds_gsp_ = false; });
  board_.card.after(2ms, 3ms, [this, parameters, frts] {
    if (attempt(board_.report(), [&] { run_fmc(parameters, frts); })) gsp_falcon_.set_mailbox(fmc_failure);
  });
  reply(type, FSP_OK);
}

void Fsp::check_chain_of_trust(ByteView payload) {
  const std::uint32_t version = board_.model.generation == Generation::hopper ? 1 : 2;
  if (payload.size() < cot::size_of || cot::size.read(payload) != cot::size_of ||
      cot::version.read(payload) != version) {
    refuse("fsp-message", "this chip takes a chain-of-trust message of version {} and {} bytes", version, cot::size_of);
  }
  if (wpr_.is_up()) {
    refuse(FSP_ERR_IFS_ERR_INVALID_STATE, "wpr2-already-up", "FSP cannot start GSP while WPR2 stands: reset the card");
  }
  const FmcImage fmc = firmware_.fmc();
  if (!starts_with(cot::hash384.view(payload), fmc.hash) || !starts_with(cot::signature.view(payload), fmc.signature) ||
      !starts_with(cot::publicKey.view(payload), fmc.public_key)) {
    refuse("fmc-signature", "the message lacks the hash, the signature or the key of this chip's FMC");
  }
  if (!board_.memory.holds(in_host(cot::gspFmcSysmemOffset.read(payload)), fmc.image, "FSP")) {
    refuse("fmc-image", "gspFmcSysmemOffset does not lead to this chip's FMC image, in one piece");
  }
  const std::uint64_t from_top = cot::frtsVidmemOffset.read(payload);
  if (cot::frtsVidmemSize.read(payload) != frts_size || from_top < 2_MiB || from_top > 1_GiB ||
      from_top % 128_KiB != 0) {
    refuse("wpr-layout", "FRTS must be 1 MiB, and cannot end {:#x} bytes below the top of VRAM", from_top);
  }
}

void Fsp::reply(std::uint32_t type, std::uint32_t error) {
  const std::array<std::uint32_t, 5> packet{
      single_packet, from_nvidia | MCTP_MSG_HEADER_NVDM_TYPE.make(NVDM_TYPE_FSP_RESPONSE), 0, type, error};
  std::ranges::copy(packet, memory_.begin());
  registers_[reply_head] = 0;
  registers_[reply_tail] = sizeof(packet) - 4;
}

void Fsp::run_fmc(std::uint64_t parameters, std::uint64_t frts) {
  namespace boot = GSP_FMC_BOOT_PARAMS::bootGspRmParams;
  namespace run = GSP_FMC_BOOT_PARAMS::gspRmParams;
  log(LogLevel::debug, "mock GSP: ran fmc");
  const Bytes bytes = board_.memory.read(in_host(parameters), GSP_FMC_BOOT_PARAMS::size_of, "the FMC");
  const auto is_host = [&](const hw::Member& target) {
    return target.read(bytes) == GSP_DMA_TARGET_COHERENT_SYSTEM ||
           target.read(bytes) == GSP_DMA_TARGET_NONCOHERENT_SYSTEM;
  };
  if (boot::bIsGspRmBoot.read(bytes) == 0 || boot::gspRmDescSize.read(bytes) != GspFwWprMeta::size_of ||
      !is_host(boot::target) || !is_host(run::target)) {
    refuse("fmc-parameters", "the FMC's parameters do not ask to boot GSP from host memory");
  }
  wpr_.raise(choose_layout(board_, firmware_, in_host(boot::gspRmDescOffset.read(bytes)), frts));
  gsp_falcon_.set_lockdown(false);
  gsp_.start(run::bootArgsOffset.read(bytes));
}

} // namespace baregpu::mock::nv
