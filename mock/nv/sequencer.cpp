#include "mock/nv/sequencer.hpp"

#include "hw/nv/falcon.hpp"
#include "hw/nv/gsp.hpp"
#include "mock/nv/builder.hpp"

namespace baregpu::mock::nv {
namespace {

constexpr std::uint32_t suspended = 0x80000000;
constexpr std::uint32_t written = 0x5e90'05a1;
constexpr std::uint32_t modify_mask = 0x0000'0ff0;
constexpr std::uint32_t modify_value = 0x0000'0a50;
constexpr std::uint32_t modified = (written & ~modify_mask) | modify_value;
constexpr std::uint32_t delay_us = 20;

} // namespace

Bytes Sequencer::commands() {
  constexpr std::uint64_t buffer_words = 1500;
  constexpr std::uint64_t default_timeout = 0;
  constexpr std::uint64_t error_code = 2;
  Builder list;
  list.u32({GSP_SEQ_BUF_OPCODE_REG_POLL, NV_PGSP_FALCON_MAILBOX0, suspended, suspended, default_timeout, error_code});
  list.u32({GSP_SEQ_BUF_OPCODE_CORE_RESET});
  list.u32({GSP_SEQ_BUF_OPCODE_REG_WRITE, NV_PGSP_FALCON_MAILBOX1, written});
  list.u32({GSP_SEQ_BUF_OPCODE_REG_MODIFY, NV_PGSP_FALCON_MAILBOX1, modify_mask, modify_value});
  list.u32({GSP_SEQ_BUF_OPCODE_DELAY_US, delay_us});
  list.u32({GSP_SEQ_BUF_OPCODE_REG_STORE, NV_PGSP_FALCON_MAILBOX1, GSP_SEQ_BUF_REG_SAVE_MAILBOX1});
  list.u32({GSP_SEQ_BUF_OPCODE_CORE_START, GSP_SEQ_BUF_OPCODE_CORE_WAIT_FOR_HALT, GSP_SEQ_BUF_OPCODE_CORE_RESUME});

  constexpr std::uint64_t start = rpc_run_cpu_sequencer_v17_00::commandBuffer.offset;
  Builder payload;
  payload.u32({buffer_words, list.size() / 4}).pad_to(start);
  return payload.add(list.take()).pad_to(start + (4 * buffer_words)).take();
}

void Sequencer::observe(std::uint32_t address, bool is_write) {
  if (address != NV_PGSP_FALCON_MAILBOX1 || has_run_) return;
  if (is_write) {
    delay_began_ = board_.card.now();
    has_stored_ = false;
  } else if (delay_began_ && falcon_.plain(NV_PFALCON_FALCON_MAILBOX1) != written) {
    has_stored_ = true;
    if (board_.card.now() - *delay_began_ < std::chrono::microseconds(delay_us)) {
      board_.report().warning("sequencer-delay", "DELAY_US seems to have waited less than {} us", delay_us);
    }
  }
}

void Sequencer::run_program() {
  if (!falcon_.allows_physical_dma()) refuse("sequencer-skipped", "CORE_RESET must also allow DMA with no context");
  const std::uint32_t mailbox = falcon_.plain(NV_PFALCON_FALCON_MAILBOX1);
  if (mailbox == (written | modify_value)) {
    // Real firmware survives a driver that swaps the two.
    board_.report().warning("sequencer-modify", "REG_MODIFY did not clear its mask: its operands are mask, then value");
  } else if (mailbox != modified) {
    refuse("sequencer-skipped", "REG_WRITE and REG_MODIFY left {:#x} where {:#x} belongs", mailbox, modified);
  } else if (!has_stored_) {
    board_.report().warning("sequencer-store", "REG_STORE read no register");
  }
  has_run_ = true;
}

void Sequencer::check_resume() const {
  if (!has_run_) refuse("sequencer-skipped", "GSP was resumed before the sequencer's program had run to its halt");
}

} // namespace baregpu::mock::nv
