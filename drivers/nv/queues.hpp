#pragma once

#include "drivers/nv/channel.hpp"

namespace baregpu::nv {

/// What both queues do alike.
class ChannelQueue : public hcq::QueueBackend {
public:
  explicit ChannelQueue(Resources& resources) : gpu_(resources.gpu()), channel_(resources) {}

  const Channel& channel() const { return channel_; }
  /// Binds the engines on a channel that was just opened.
  virtual void start(ChannelPort port);

  void poll(hcq::Encoding& out, hcq::Value address, hcq::Value value, hcq::Compare compare) override;
  void copy(hcq::Encoding& out, hcq::Value destination, hcq::Value source, std::uint64_t size) override;
  bool runs_indirectly(std::size_t /*word_count*/) const override { return true; }
  void submit(std::span<const std::uint32_t> words, std::uint64_t address) override;

protected:
  const Gpu& gpu_;
  Channel channel_;
};

class ComputeQueue final : public ChannelQueue {
public:
  using ChannelQueue::ChannelQueue;

  void start(ChannelPort port) override;
  /// Makes sure that later launches have this much local memory for each thread. Those in flight keep theirs.
  void reserve_local_memory(const Device& device, std::uint32_t thread_bytes);

  void release(hcq::Encoding& out, hcq::Value address, hcq::Value value, bool interrupt) override;
  void timestamp(hcq::Encoding& out, hcq::Value address) override;
  void barrier(hcq::Encoding& out) override;
  void dispatch(hcq::Encoding& out, const hcq::Dispatch& dispatch) override;

private:
  std::uint64_t local_bytes_per_tpc(std::uint32_t thread_bytes) const;
  void bind_local_memory(const Buffer& memory, std::uint32_t thread_bytes);

  Buffer local_memory_;
  std::uint32_t local_thread_bytes_ = 0;
};

class CopyQueue final : public ChannelQueue {
public:
  using ChannelQueue::ChannelQueue;

  void release(hcq::Encoding& out, hcq::Value address, hcq::Value value, bool interrupt) override;
  void timestamp(hcq::Encoding& out, hcq::Value address) override;
  /// Every copy already waits for the one before it.
  void barrier(hcq::Encoding& /*out*/) override {}
  void dispatch(hcq::Encoding& out, const hcq::Dispatch& dispatch) override;
};

} // namespace baregpu::nv
