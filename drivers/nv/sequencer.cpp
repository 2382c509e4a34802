#include "drivers/nv/sequencer.hpp"

#include "base/fail.hpp"
#include "drivers/nv/falcon.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr Duration longest_wait = 60s;

class Sequencer {
public:
  Sequencer(const Card& card, const BootData& data, ByteView commands)
      : card_(card), data_(data), gsp_(Falcon::gsp(card)), rest_(commands) {}

  void run() {
    // Each command's wait has a limit, but a request holds thousands.
    const Duration deadline = card_.clock().now() + longest_wait;
    while (!rest_.empty()) {
      if (card_.clock().now() > deadline) fail_timeout(longest_wait, "the end of GSP's sequencer request");
      execute(load<std::uint32_t>(take(4)));
    }
  }

private:
  ByteView take(std::size_t size) {
    if (size > rest_.size()) fail(ErrorKind::device_fault, "GSP's sequencer request ends inside a command");
    const ByteView taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  std::uint32_t register_in(hw::Member address, ByteView operands) const {
    const std::uint32_t value = address.read32(operands);
    if (!card_.has_register(value)) fail(ErrorKind::device_fault, "GSP's sequencer names the register {:#x}", value);
    return value;
  }

  static Duration time_in(hw::Member microseconds, ByteView operands) {
    return std::min<Duration>(std::chrono::microseconds(microseconds.read(operands)), longest_wait);
  }

  void execute(std::uint32_t opcode) {
    switch (opcode) {
    case GSP_SEQ_BUF_OPCODE_REG_WRITE: return write_register(take(GSP_SEQ_BUF_PAYLOAD_REG_WRITE::size_of));
    case GSP_SEQ_BUF_OPCODE_REG_MODIFY: return modify_register(take(GSP_SEQ_BUF_PAYLOAD_REG_MODIFY::size_of));
    case GSP_SEQ_BUF_OPCODE_REG_POLL: return poll_register(take(GSP_SEQ_BUF_PAYLOAD_REG_POLL::size_of));
    case GSP_SEQ_BUF_OPCODE_DELAY_US:
      return card_.clock().sleep(
          time_in(GSP_SEQ_BUF_PAYLOAD_DELAY_US::val, take(GSP_SEQ_BUF_PAYLOAD_DELAY_US::size_of)));
    case GSP_SEQ_BUF_OPCODE_REG_STORE:
      // The value would go into the host's own copy of the request, which nothing reads.
      card_.read(register_in(GSP_SEQ_BUF_PAYLOAD_REG_STORE::addr, take(GSP_SEQ_BUF_PAYLOAD_REG_STORE::size_of)));
      return;
    case GSP_SEQ_BUF_OPCODE_CORE_RESET: gsp_.reset(); return gsp_.allow_physical_dma();
    case GSP_SEQ_BUF_OPCODE_CORE_START: return gsp_.start();
    case GSP_SEQ_BUF_OPCODE_CORE_WAIT_FOR_HALT: return gsp_.wait_for_halt("the sequencer's program");
    case GSP_SEQ_BUF_OPCODE_CORE_RESUME: return resume();
    default: fail(ErrorKind::device_fault, "GSP's sequencer request has the unknown opcode {}", opcode);
    }
  }

  void write_register(ByteView operands) const {
    namespace command = GSP_SEQ_BUF_PAYLOAD_REG_WRITE;
    card_.write(register_in(command::addr, operands), command::val.read32(operands));
  }

  void modify_register(ByteView operands) const {
    namespace command = GSP_SEQ_BUF_PAYLOAD_REG_MODIFY;
    const std::uint32_t address = register_in(command::addr, operands);
    card_.write(address, (card_.read(address) & ~command::mask.read32(operands)) | command::val.read32(operands));
  }

  void poll_register(ByteView operands) const {
    namespace command = GSP_SEQ_BUF_PAYLOAD_REG_POLL;
    const std::uint32_t address = register_in(command::addr, operands);
    const std::uint32_t mask = command::mask.read32(operands);
    const std::uint32_t value = command::val.read32(operands);
    const Duration stated = time_in(command::timeout, operands);
    poll(card_.clock(), stated == 0s ? step_timeout : stated,
         fmt::format("register {:#x} to read {:#x} under the mask {:#x}, as GSP's sequencer asks (its error {:#x})",
                     address, value, mask, command::error.read(operands)),
         [&] { return (card_.read(address) & mask) == value; });
  }

  /// The booter, which is still in SEC2, starts GSP's RISC-V core again.
  void resume() const {
    const Falcon sec2 = Falcon::sec2(card_);
    gsp_.reset_into_riscv();
    gsp_.set_mailboxes(data_.libos_arguments());
    sec2.start();
    card_.wait_for(NV_PGC6_BSI_SECURE_SCRATCH_14, NV_PGC6_BSI_SECURE_SCRATCH_14_BOOT_STAGE_3_HANDOFF,
                   NV_PGC6_BSI_SECURE_SCRATCH_14_BOOT_STAGE_3_HANDOFF_VALUE_DONE, step_timeout, "SEC2 to restart GSP");
    if (const std::uint32_t status = sec2.mailbox0(); status != 0) {
      fail(ErrorKind::device_fault, "SEC2 failed to restart GSP, with code {:#x}", status);
    }
    gsp_.confirm_riscv_running(data_.app_version());
  }

  const Card& card_;
  const BootData& data_;
  Falcon gsp_;
  ByteView rest_;
};

} // namespace

void run_sequencer(const Card& card, const BootData& data, ByteView request) {
  namespace header = rpc_run_cpu_sequencer_v17_00;
  const std::uint64_t size = request.size() < header::size_of ? 0 : 4 * header::cmdIndex.read(request);
  if (header::size_of + size > request.size()) fail(ErrorKind::device_fault, "GSP's sequencer request is cut short");
  Sequencer(card, data, request.subspan(header::size_of, size)).run();
}

} // namespace baregpu::nv
