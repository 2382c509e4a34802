#include "drivers/nv/gsp.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "drivers/nv/falcon.hpp"
#include "drivers/nv/sequencer.hpp"
#include "drivers/nv/status.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/rm.hpp"

#include <utility>

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr Duration start_timeout = 30s;
constexpr Duration call_timeout = 10s;
constexpr std::size_t max_records = 8;
/// More than the ring holds, so that a GSP which never stops talking cannot outlast a deadline.
constexpr int max_messages_at_once = 64;

/// Text up to its NUL, on one line.
std::string printable(ByteView bytes) {
  std::string text(as_text(bytes).substr(0, as_text(bytes).find('\0')));
  for (char& letter : text) {
    if (letter < ' ' || letter > '~') letter = ' ';
  }
  return std::string(trim(text));
}

std::string decode_channel_error(ByteView event) {
  namespace rc = rpc_rc_triggered_v17_02;
  const std::uint32_t xid = rc::exceptType.read32(event);
  std::string text = fmt::format("{} stopped channel {}", describe_xid(xid), rc::chid.read(event));
  if (xid == ROBUST_CHANNEL_FIFO_ERROR_MMU_ERR_FLT) {
    text +=
        fmt::format(" at address {:#x}: {}", join32(rc::mmuFaultAddrHi.read32(event), rc::mmuFaultAddrLo.read32(event)),
                    describe_mmu_fault(rc::mmuFaultType.read32(event)));
  }
  return text;
}

std::string decode_error_log(ByteView event) {
  return fmt::format("Xid {}: {}", rpc_os_error_log_v17_00::exceptType.read(event),
                     printable(rpc_os_error_log_v17_00::errString.view(event)));
}

std::string decode_journal_record(ByteView event) {
  namespace record = NV2080CtrlNocatJournalInsertRecord;
  constexpr std::string_view types[] = {"unknown", "bug check", "engine", "timeout", "channel recovery", "assertion"};
  const std::uint32_t type = record::recType.read32(event);
  std::string text = fmt::format("{} record from '{}' with code {:#x}", types[type < std::size(types) ? type : 0],
                                 printable(record::source.view(event)), record::errorCode.read(event));
  if (const std::string engine = printable(record::faultingEngine.view(event)); !engine.empty())
    text += " in " + engine;
  return text;
}

} // namespace

Gsp::Gsp(const Card& card, const Chip& chip, const fw::GspFirmware& firmware)
    : card_(card), chip_(chip), flush_page_(card, bus::dma_page_size), queues_(card),
      data_(card, chip, firmware, queues_), launcher_(firmware.fmc ? make_fsp_launcher(card, chip, firmware, data_)
                                                                   : make_falcon_launcher(card, firmware, data_)) {}

void Gsp::start(const bus::StageObserver& observer) {
  // The card makes sure that its writes have reached host memory by reading this page.
  const AddressRegisters& flush = chip_.traits.sysmem_flush;
  card_.write(flush.high, high32(flush_page_.address() >> flush.shift));
  card_.write(flush.low, low32(flush_page_.address() >> flush.shift));
  queue_first_messages(card_, chip_, queues_);

  state_ = State::starting;
  card_.set_bus_master(true);
  launcher_->launch(observer);
  const GspMessage done = wait_for(NV_VGPU_MSG_EVENT_GSP_INIT_DONE, start_timeout, "GSP to finish starting");
  if (done.result != NV_OK) fail_with_status("GSP's start", done.result);
  state_ = State::ready;
  // A healthy start posts records too, which would only confuse a later error.
  records_.clear();
  observer("gsp", fmt::format("firmware {}", fw::gsp_version));
}

void Gsp::unload() {
  const GspMessage reply = exchange(NV_VGPU_MSG_FUNCTION_UNLOADING_GUEST_DRIVER,
                                    Bytes(rpc_unloading_guest_driver_v1F_07::size_of), "unloading GSP");
  if (reply.result != NV_OK) fail_with_status("unloading GSP", reply.result);
  card_.wait_for(NV_PGSP_FALCON_MAILBOX0, NV_PGSP_FALCON_MAILBOX0_DATA, Falcon::suspended, step_timeout,
                 "GSP to suspend");
  launcher_->take_down();
  if (is_wpr2_up(card_)) fail(ErrorKind::device_fault, "WPR2 is still up after GSP's unload");
}

void Gsp::stop() {
  const State state = std::exchange(state_, State::stopped);
  if (state == State::staged || state == State::stopped) return;
  if (state == State::starting) {
    reset_card(card_, chip_);
    return;
  }
  try {
    unload();
  } catch (const Error& error) {
    card_.set_bus_master(false);
    if (error.kind() == ErrorKind::device_lost) throw;
    throw error.within(fmt::format("the card needed a {} to stop", reset_card(card_, chip_)));
  }
  card_.set_bus_master(false);
  card_.check_link();
}

GspMessage Gsp::exchange(std::uint32_t function, ByteView request, std::string_view what) {
  queues_.send(function, request);
  return wait_for(function, call_timeout, fmt::format("GSP's reply to {}", what));
}

GspMessage Gsp::wait_for(std::uint32_t function, Duration timeout, std::string_view what) {
  std::optional<GspMessage> message;
  const bool arrived = try_poll(card_.clock(), timeout, [&] {
    for (int count = 0; count < max_messages_at_once && (message = queues_.receive()); ++count) {
      if (message->function == function) return true;
      handle_event(std::move(*message));
    }
    card_.check_link();
    return false;
  });
  if (!arrived) {
    fail_timeout(timeout,
                 fmt::format("{}; GSP's mailbox holds {:#x}{}", what, Falcon::gsp(card_).mailbox0(), records()));
  }
  return std::move(*message);
}

void Gsp::handle_event(GspMessage event) {
  // Reports are decoded as far as they go: a short one is no reason to lose the error that it is about.
  const auto padded = [&](std::size_t size) -> ByteView {
    event.payload.resize(std::max(event.payload.size(), size));
    return event.payload;
  };
  switch (event.function) {
  case NV_VGPU_MSG_EVENT_GSP_RUN_CPU_SEQUENCER: return run_sequencer(card_, data_, event.payload);
  case NV_VGPU_MSG_EVENT_OS_ERROR_LOG: return keep_record(decode_error_log(padded(rpc_os_error_log_v17_00::size_of)));
  case NV_VGPU_MSG_EVENT_GSP_POST_NOCAT_RECORD:
    return keep_record(decode_journal_record(padded(NV2080CtrlNocatJournalInsertRecord::size_of)));
  case NV_VGPU_MSG_EVENT_RC_TRIGGERED:
    if (!fault_) fault_ = decode_channel_error(padded(rpc_rc_triggered_v17_02::size_of));
    return;
  default: log(LogLevel::debug, "GSP event {:#x} with {} bytes", event.function, event.payload.size());
  }
}

void Gsp::keep_record(std::string record) {
  log(LogLevel::info, "GSP: {}", record);
  if (records_.size() == max_records) records_.erase(records_.begin());
  records_.push_back(std::move(record));
}

std::string Gsp::records() const { return records_.empty() ? "" : "; GSP reports: " + join(records_, "; "); }

void Gsp::fail_with_status(std::string_view what, std::uint32_t status) const {
  fail(ErrorKind::device_fault, "{} failed with {}{}", what, describe_status(status), records());
}

std::optional<std::string> Gsp::fault() {
  for (int count = 0; count < max_messages_at_once; ++count) {
    auto message = queues_.receive();
    if (!message) break;
    handle_event(std::move(*message));
  }
  card_.check_link();
  return fault_ ? std::optional(*fault_ + records()) : std::nullopt;
}

void Gsp::clear_fault() {
  fault();
  fault_.reset();
  records_.clear();
}

} // namespace baregpu::nv
