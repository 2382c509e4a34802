#include "mock/nv/fifo.hpp"

#include "base/bits.hpp"
#include "hw/nv/registers.hpp"
#include "hw/nv/rm.hpp"

namespace baregpu::mock::nv {
namespace {

/// "GPU stopped processing" in NVIDIA's list of Xids. Its headers do not name it.
constexpr std::uint32_t xid_stopped = 8;

} // namespace

std::shared_ptr<Channel> Fifo::open(ChannelSetup setup) {
  const std::uint32_t id = setup.id;
  auto channel = std::make_shared<Channel>(
      board_, mmu_, order_, std::move(setup),
      [this, id](const Refusal& refusal, bool by_kernel) { tear_down(id, refusal, by_kernel); });
  slots_[id] = {channel};
  // It may replace one that was stopped before it could signal.
  order_.compute.note_signal();
  order_.copy.note_signal();
  return channel;
}

bool Fifo::is_free(std::uint32_t id) const {
  const auto slot = slots_.find(id);
  return id != 0 && id < channel_count && (slot == slots_.end() || slot->second.channel.expired());
}

std::uint32_t Fifo::token_of(const Channel& channel) const {
  return NV_CTRL_VF_DOORBELL_VECTOR.make(channel.setup().id) |
         NV_CTRL_VF_DOORBELL_RUNLIST_ID.make(channel.group().engine.runlist) |
         gb202::NV_VIRTUAL_FUNCTION_DOORBELL_RUNLIST_DOORBELL.make(board_.model.generation == Generation::blackwell);
}

void Fifo::ring(std::uint32_t token) {
  const std::uint32_t id = NV_CTRL_VF_DOORBELL_VECTOR.get(token);
  const auto slot = slots_.find(id);
  const std::shared_ptr<Channel> channel = slot == slots_.end() ? nullptr : slot->second.channel.lock();
  if (!channel) refuse("doorbell-token", "the doorbell was rung for channel {}, which does not exist", id);
  if (token != token_of(*channel)) {
    refuse("doorbell-token", "channel {} is rung with {:#x}, not {:#x}", id, token_of(*channel), token);
  }
  if (++rings_ != board_.card.options().fault_number("channel-hang", 1)) {
    channel->ring();
    return;
  }
  channel->group().has_failed = true;
  board_.card.after(4s, [this, id, weak = slot->second.channel] {
    if (!weak.expired()) tear_down(id, {"", "the channel has made no progress for 4 s", xid_stopped}, false);
  });
}

void Fifo::tear_down(std::uint32_t id, const Refusal& refusal, bool by_kernel) {
  const std::shared_ptr<Channel> channel = slots_.at(id).channel.lock();
  ChannelGroup& group = channel->group();
  group.has_failed = true;
  group.page_fault = refusal.page_fault;
  const std::uint32_t usual_xid = by_kernel ? ROBUST_CHANNEL_GR_EXCEPTION : ROBUST_CHANNEL_PBDMA_ERROR;
  const ChannelFault fault{.engine = group.engine,
                           .channel = id,
                           .xid = refusal.code != 0 ? refusal.code : usual_xid,
                           .message = refusal.message,
                           .page_fault = refusal.page_fault,
                           .is_replayable = by_kernel && refusal.page_fault && channel->setup().space->replays_faults};
  for (const auto& [each, slot] : slots_) {
    const std::shared_ptr<Channel> member = slot.channel.lock();
    if (fault.is_replayable || !member || &member->group() != &group || !member->setup().error_notifier) continue;
    Bytes notice(NvNotification::size_of);
    store(notice, 0, timestamp(board_.card));
    NvNotification::info32.write(notice, fault.xid);
    NvNotification::info16.write(notice, group.engine.type);
    NvNotification::status.write(notice, 0xffff);
    attempt(board_.report(), [&] { board_.memory.write(*member->setup().error_notifier, notice, "GSP"); });
  }
  on_fault(fault);
}

void Fifo::audit() {
  for (auto& [id, slot] : slots_) {
    const std::shared_ptr<Channel> channel = slot.channel.lock();
    slot.audits_unrung = channel && channel->has_unannounced_work() ? slot.audits_unrung + 1 : 0;
    if (slot.audits_unrung == 2)
      board_.report().violation("doorbell-missing", "channel {} has work, and was not rung", id);
  }
}

} // namespace baregpu::mock::nv
