#pragma once

#include "mock/nv/message_queue.hpp"
#include "mock/nv/resource_manager.hpp"
#include "mock/nv/sequencer.hpp"
#include "mock/nv/wpr.hpp"

namespace baregpu::mock::nv {

/// GSP's firmware as a driver meets it: its start, its RPCs and events, and its unloading.
class Gsp : Pinned {
public:
  Gsp(Board board, Falcon& falcon, Wpr2& wpr, ResourceManager& resources)
      : board_(board), falcon_(falcon), wpr_(wpr), resources_(resources) {}

  /// Called when it has taken the chip over, and when it has let go.
  std::function<void()> on_ready;
  std::function<void()> on_unloaded;

  /// A loader has checked the image. `arguments` is the bus address of the libos argument list.
  void start(std::uint64_t arguments);
  /// As an owner that is gone left it: running, and deaf to any other.
  void start_abandoned();
  /// The driver wrote the queue's head register.
  void ring();
  void on_falcon_reset();
  /// Null unless GSP waits for the driver to run its errand.
  Sequencer* sequencer() { return phase_ == Phase::sequencing ? &*sequencer_ : nullptr; }
  /// The errand's last step, by SEC2.
  void resume();

  bool is_running() const { return phase_ != Phase::off && phase_ != Phase::unloaded; }
  void report_fault(const ChannelFault& fault);
  /// Called now and then, to name what the driver has left undone.
  void audit();
  void on_dma_unmap(std::uint64_t address, std::uint64_t size);

private:
  enum class Phase { off, starting, sequencing, ready, failed, unloaded };

  void later(Duration shortest, Duration longest, void (Gsp::*job)());
  void stop(const Refusal& refusal);
  Bytes read_arguments();
  void initialise();
  void finish_starting();
  void take_system_info(ByteView payload);
  void take_registry(ByteView payload);
  std::optional<Message> receive();
  void serve();
  void handle(Message& message);
  Bytes static_info() const;
  void finish_unloading();
  void send(const Message& message);
  void send_journal_record(std::uint32_t type, std::string_view source, std::uint64_t code, std::string_view text);
  void send_error_log(std::uint32_t xid, std::uint32_t runlist, std::uint32_t channel, std::string_view text);
  void flush();

  Board board_;
  Falcon& falcon_;
  Wpr2& wpr_;
  ResourceManager& resources_;
  Phase phase_ = Phase::off;
  /// Counts stops, so that work from before one is dropped.
  std::uint64_t epoch_ = 0;
  std::uint64_t arguments_ = 0;
  std::optional<MessageQueues> queues_;
  std::optional<Sequencer> sequencer_;
  /// A command whose continuation records have yet to come.
  std::optional<Message> partial_;
  std::uint64_t partial_size_ = 0;
  std::uint64_t served_ = 0;
  std::uint64_t sent_ = 0;
  /// It has suspended itself for the sequencer.
  bool is_parked_ = false;
  bool is_serving_ = false;
  bool is_backlogged_ = false;
  unsigned audits_unrung_ = 0;
  unsigned audits_backlogged_ = 0;
};

} // namespace baregpu::mock::nv
