#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/nv/falcon.hpp"
#include "drivers/nv/launcher.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"

#include <algorithm>

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr std::uint32_t channel = FSP_EMEM_CHANNEL_RM;
/// A packet starts with an MCTP transport word and a word that names NVIDIA's message type.
constexpr std::uint32_t header_size = 8;
constexpr std::uint32_t only_packet = MCTP_HEADER_SOM.make(1) | MCTP_HEADER_EOM.make(1);

constexpr std::uint32_t message_header(std::uint32_t type) {
  return MCTP_MSG_HEADER_TYPE.make(MCTP_MSG_HEADER_TYPE_VENDOR_PCI) |
         MCTP_MSG_HEADER_VENDOR_ID.make(MCTP_MSG_HEADER_VENDOR_ID_NV) | MCTP_MSG_HEADER_NVDM_TYPE.make(type);
}

/// The queues' tails point at a packet's last word, not past it.
void send_to_fsp(const Card& card, std::uint32_t type, ByteView payload) {
  poll(card.clock(), step_timeout, "FSP's command queue to empty",
       [&] { return card.read(NV_PFSP_QUEUE_HEAD(channel)) == card.read(NV_PFSP_QUEUE_TAIL(channel)); });
  card.write(NV_PFSP_EMEMC(channel), NV_PFSP_EMEMC_AINCW.make(1));
  card.write(NV_PFSP_EMEMD(channel), only_packet);
  card.write(NV_PFSP_EMEMD(channel), message_header(type));
  for (std::size_t offset = 0; offset < payload.size(); offset += 4) {
    card.write(NV_PFSP_EMEMD(channel), load<std::uint32_t>(payload, offset));
  }
  card.write(NV_PFSP_QUEUE_TAIL(channel), header_size + payload.size() - 4);
  card.write(NV_PFSP_QUEUE_HEAD(channel), 0);
}

Bytes receive_from_fsp(const Card& card) {
  std::uint32_t head = 0;
  std::uint32_t tail = 0;
  poll(card.clock(), step_timeout, "FSP's reply", [&] {
    head = card.read(NV_PFSP_MSGQ_HEAD(channel));
    tail = card.read(NV_PFSP_MSGQ_TAIL(channel));
    return head != tail;
  });
  const std::uint32_t size = tail - head + 4;
  if (size < header_size + NVDM_PAYLOAD_COMMAND_RESPONSE::size_of || size > FSP_EMEM_CHANNEL_RM_SIZE) {
    fail(ErrorKind::device_fault, "FSP's reply has {} bytes", size);
  }
  Bytes packet(align_down(size, 4));
  card.write(NV_PFSP_EMEMC(channel), NV_PFSP_EMEMC_AINCR.make(1));
  for (std::size_t offset = 0; offset < packet.size(); offset += 4)
    store(packet, offset, card.read(NV_PFSP_EMEMD(channel)));
  card.write(NV_PFSP_MSGQ_TAIL(channel), head);
  card.write(NV_PFSP_MSGQ_HEAD(channel), head);
  return packet;
}

void ask_fsp(const Card& card, std::uint32_t type, ByteView payload) {
  send_to_fsp(card, type, payload);
  const Bytes packet = receive_from_fsp(card);
  const ByteView reply = ByteView(packet).subspan(header_size);
  if ((load<std::uint32_t>(packet, 0) & only_packet) != only_packet ||
      MCTP_MSG_HEADER_IC.set(load<std::uint32_t>(packet, 4), 0) != message_header(NVDM_TYPE_FSP_RESPONSE) ||
      NVDM_PAYLOAD_COMMAND_RESPONSE::commandNvdmType.read(reply) != type) {
    fail(ErrorKind::device_fault, "FSP's reply is not an answer to message type {:#x}", type);
  }
  if (const std::uint32_t error = NVDM_PAYLOAD_COMMAND_RESPONSE::errorCode.read32(reply); error != FSP_OK) {
    fail(ErrorKind::device_fault, "FSP refused the chain of trust with error {:#x}", error);
  }
}

/// The FMC places everything in VRAM itself, and is told only the sizes.
Bytes wpr_sizes(const Chip& chip, Bytes description) {
  GspFwWprMeta::vgaWorkspaceSize.write(description, 128_KiB);
  GspFwWprMeta::pmuReservedSize.write(description, chip.traits.fsp.pmu_reserved_bytes);
  return description;
}

Bytes boot_parameters(std::uint64_t wpr_description, std::uint64_t libos_arguments) {
  namespace loader = GSP_FMC_BOOT_PARAMS::bootGspRmParams;
  Bytes parameters(GSP_FMC_BOOT_PARAMS::size_of);
  loader::target.write(parameters, GSP_DMA_TARGET_COHERENT_SYSTEM);
  loader::gspRmDescOffset.write(parameters, wpr_description);
  loader::gspRmDescSize.write(parameters, GspFwWprMeta::size_of);
  loader::bIsGspRmBoot.write(parameters, 1);
  GSP_FMC_BOOT_PARAMS::gspRmParams::target.write(parameters, GSP_DMA_TARGET_NONCOHERENT_SYSTEM);
  GSP_FMC_BOOT_PARAMS::gspRmParams::bootArgsOffset.write(parameters, libos_arguments);
  return parameters;
}

class FspLauncher final : public Launcher {
public:
  FspLauncher(const Card& card, const Chip& chip, const fw::GspFirmware& firmware, const BootData& data)
      : card_(card), data_(data), gsp_(Falcon::gsp(card)), image_(card, firmware.fmc->image),
        wpr_description_(card, wpr_sizes(chip, data.wpr_description())),
        parameters_(card, boot_parameters(wpr_description_.address(), data.libos_arguments())) {
    namespace cot = NVDM_PAYLOAD_COT;
    // FRTS goes below what the board's firmware and the PMU keep at the end of VRAM.
    const std::uint64_t reserved = chip.traits.unprotected_heap_bytes + chip.traits.fsp.pmu_reserved_bytes;
    cot::version.write(message_, chip.traits.fsp.message_version);
    cot::size.write(message_, cot::size_of);
    cot::gspFmcSysmemOffset.write(message_, image_.address());
    cot::frtsVidmemOffset.write(message_, align_up(reserved, 2_MiB));
    cot::frtsVidmemSize.write(message_, GspFwWprMeta::frtsSize.read(data.wpr_description()));
    std::ranges::copy(firmware.fmc->hash, cot::hash384.writable_view(message_).begin());
    std::ranges::copy(firmware.fmc->public_key, cot::publicKey.writable_view(message_).begin());
    std::ranges::copy(firmware.fmc->signature, cot::signature.writable_view(message_).begin());
    cot::gspBootArgsSysmemOffset.write(message_, parameters_.address());
  }

  void launch(const bus::StageObserver& observer) override {
    ask_fsp(card_, NVDM_TYPE_COT, message_);
    observer("fsp", fmt::format("chain of trust version {}", NVDM_PAYLOAD_COT::version.read(message_)));
    wait_for_fmc();
    gsp_.confirm_riscv_running(data_.app_version());
    observer("fmc", "lockdown lifted");
  }

  /// GSP's own firmware releases WPR2 and then halts.
  void take_down() override {
    card_.wait_for(NV_FALCON2_GSP_BASE + NV_PRISCV_RISCV_CPUCTL, NV_PRISCV_RISCV_CPUCTL_HALTED, 1, step_timeout,
                   "GSP to halt");
  }

private:
  void wait_for_fmc() const {
    constexpr std::uint32_t configuration = NV_PGSP_BASE + NV_PFALCON_FALCON_HWCFG2;
    poll(card_.clock(), step_timeout, "FSP to give the host access to GSP", [&] {
      const std::uint32_t value = card_.read(configuration);
      return value != 0 && !Card::is_poison(value);
    });
    // The mailboxes hold the address of the parameters until the FMC has read them, and after that its error.
    poll(card_.clock(), step_timeout, "the FMC to lift GSP's lockdown", [&] {
      const std::uint32_t mailbox = gsp_.mailbox0();
      if (mailbox != 0 && join32(gsp_.mailbox1(), mailbox) == parameters_.address()) return false;
      if (mailbox != 0) fail(ErrorKind::device_fault, "the FMC failed with code {:#x}", mailbox);
      return card_.read(configuration, NV_PFALCON_FALCON_HWCFG2_RISCV_BR_PRIV_LOCKDOWN) == 0;
    });
  }

  const Card& card_;
  const BootData& data_;
  Falcon gsp_;
  BootBuffer image_;
  BootBuffer wpr_description_;
  BootBuffer parameters_;
  Bytes message_ = Bytes(NVDM_PAYLOAD_COT::size_of);
};

} // namespace

std::unique_ptr<Launcher> make_fsp_launcher(const Card& card, const Chip& chip, const fw::GspFirmware& firmware,
                                            const BootData& data) {
  return std::make_unique<FspLauncher>(card, chip, firmware, data);
}

} // namespace baregpu::nv
