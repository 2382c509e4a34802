#pragma once

#include "mock/nv/channel.hpp"

namespace baregpu::mock::nv {

struct ChannelFault {
  Engine engine;
  std::uint32_t channel = 0;
  std::uint32_t xid = 0;
  std::string message;
  std::optional<PageFault> page_fault;
  /// The kernel waits for the page; the channel has not been torn down.
  bool is_replayable = false;
};

/// The channels, and the doorbell that starts them.
class Fifo : Pinned {
public:
  static constexpr std::uint32_t channel_count = 2048;

  Fifo(Board board, Mmu& mmu) : board_(board), mmu_(mmu) {}

  std::function<void(const ChannelFault&)> on_fault;

  /// The channel lasts, and runs, as long as the caller keeps it.
  std::shared_ptr<Channel> open(ChannelSetup setup);
  /// Number 0 is GSP's.
  bool is_free(std::uint32_t id) const;
  /// The value that rings a channel.
  std::uint32_t token_of(const Channel& channel) const;
  void ring(std::uint32_t token);
  /// Called now and then, to name what the driver has left undone.
  void audit();

private:
  struct Slot {
    std::weak_ptr<Channel> channel;
    unsigned audits_unrung = 0;
  };

  void tear_down(std::uint32_t id, const Refusal& refusal, bool by_kernel);

  Board board_;
  Mmu& mmu_;
  QueueOrder order_{board_.report(), board_.buffers};
  std::map<std::uint32_t, Slot> slots_;
  std::uint64_t rings_ = 0;
};

} // namespace baregpu::mock::nv
