#pragma once

#include "mock/nv/compute_engine.hpp"
#include "mock/nv/context.hpp"
#include "mock/nv/copy_engine.hpp"
#include "mock/nv/pushbuffer.hpp"

#include <deque>

namespace baregpu::mock::nv {

struct ChannelSetup {
  std::uint32_t id = 0;
  std::shared_ptr<ChannelGroup> group;
  std::shared_ptr<AddressSpace> space;
  std::uint64_t ring = 0;
  std::uint32_t ring_entries = 0;
  Physical userd;
  std::optional<Physical> error_notifier;
};

/// A GPFIFO channel: fetches pushbuffers, does the host interface's own methods, and hands the rest to the engines.
/// It runs in events, a while after its doorbell.
class Channel : public std::enable_shared_from_this<Channel>, Pinned {
public:
  /// `on_failure` is told of the refusal, and of whether a kernel made it.
  Channel(Board board, Mmu& mmu, QueueOrder& order, ChannelSetup setup,
          std::function<void(const Refusal&, bool)> on_failure);

  const ChannelSetup& setup() const { return setup_; }
  ChannelGroup& group() const { return *setup_.group; }

  void set_scheduled(bool scheduled);
  /// An object of an engine's class has been made on it.
  void add_object(std::uint32_t engine_class) { objects_.push_back(engine_class); }
  void ring();
  /// Whether the driver has moved GPPut since the last doorbell.
  bool has_unannounced_work();

private:
  enum class Target { none, compute, copy };

  void later(Duration delay, void (Channel::*job)());
  void guarded(void (Channel::*job)());
  VirtualMemory memory(std::string_view who);
  QueueHistory& history();
  void wake(Duration delay);
  void read_put();
  void pump();
  bool fetch_segment();
  /// False if the method must be tried again later.
  bool execute(const Method& method);
  bool execute_on_host(const Method& method);
  bool execute_semaphore(std::uint32_t command);
  bool is_acquired(std::uint32_t command);
  void watch_semaphore();
  void retry_acquire();
  bool is_idle() const { return !is_copying_ && compute_.is_idle(); }
  std::uint64_t semaphore_address() const;
  void memory_operation(std::uint32_t command);
  Target target_of(const Method& method) const;
  void step_compute();
  void step_copy();

  Board board_;
  Mmu& mmu_;
  QueueOrder& order_;
  ChannelSetup setup_;
  std::function<void(const Refusal&, bool)> on_failure_;
  CopyEngine copy_;
  ComputeEngine compute_;
  PushbufferParser parser_;
  std::vector<std::uint32_t> objects_;
  /// The operands of the host interface's methods.
  std::map<std::uint32_t, std::uint32_t> state_;
  /// One that has been fetched and could not yet be done.
  std::optional<Method> held_;
  std::uint32_t get_ = 0;
  std::uint32_t put_ = 0;
  std::uint64_t segment_base_ = 0;
  Target last_target_ = Target::none;
  std::deque<Method> copy_methods_;
  bool is_scheduled_ = false;
  bool is_awake_ = false;
  bool is_acquiring_ = false;
  bool is_computing_ = false;
  bool has_checked_context_ = false;
  bool is_copying_ = false;
};

} // namespace baregpu::mock::nv
