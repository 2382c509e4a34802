#pragma once

#include "hcq/peers.hpp"
#include "hcq/profiler.hpp"
#include "hcq/transfer.hpp"
#include "hcq/work_queue.hpp"

namespace baregpu::hcq {

/// All that HCQ keeps for one device. Handles keep it alive after it closes, so that they can say so.
class Engine : public std::enable_shared_from_this<Engine>, Pinned {
public:
  Engine(std::unique_ptr<Backend> backend, std::function<void()> after_close);

  /// Runs one call of the public interface: under the lock, on a usable device, and remembering if it breaks.
  template <typename Action> auto call(const Action& action) {
    const std::lock_guard guard(lock_);
    require_usable();
    try {
      return action();
    } catch (const ForeignFailure& failure) {
      throw Error(failure.cause);
    } catch (const Error& error) {
      remember(error);
      throw;
    }
  }

  Lock& lock() { return lock_; }
  bool is_open() const { return open_; }
  bool is_gpu() const { return info_.kind != DeviceKind::cpu; }
  const std::optional<Error>& failure() const { return failure_; }
  const DeviceInfo& info() const { return info_; }
  Backend& backend() { return *backend_; }
  /// A clause to end a timeout's message with, if compute work is unfinished and the backend knows where it stands.
  std::string describe_last_kernel() const;
  Progress& progress() { return progress_; }
  CellPool& cells() { return *cells_; }
  std::unique_ptr<Observer>& observer() { return memory_->observer; }
  Profiler* profiler() { return profiler_.get(); }
  Ledger& ledger() { return ledger_; }
  WorkQueue& queue(Queue kind) { return *queues_[static_cast<std::size_t>(kind)]; }

  MemoryPool::Handle allocate(std::uint64_t size, Use use);
  void free(MemoryPool::Handle entry) noexcept;
  void write(MemoryPool::Handle entry, std::uint64_t address, ByteView data);
  void read(MemoryPool::Handle entry, std::uint64_t address, MutableBytes out);
  Transfer& transfer();
  /// Makes later compute work wait for what the copy queue has been given.
  void note_upload() { unseen_upload_ = progress_.submitted[Queue::copy]; }

  /// Copies on this device's copy engine, after all its work so far. False if `source` is out of its reach.
  bool pull(std::uint64_t destination, const Buffer& source);

  /// Maps the peers' memory that a script names, and refuses what this device cannot use.
  void admit(const Script& script);
  /// The timeline that this device's queues use for a signal, which may be a peer's.
  std::shared_ptr<Timeline> local(const std::shared_ptr<Timeline>& timeline, bool is_wait);
  /// The queue, once it is ordered after the host's uploads.
  WorkQueue& prepare(Queue kind);

  /// Reads how far the queues have come, and throws if the device has failed.
  void refresh();
  /// Carries signals between this device and its peers, if it has any.
  void relay();
  /// Waits with the lock shared out, so the state may change meanwhile. False if the time passed.
  [[nodiscard]] bool wait(Duration timeout, FunctionRef<bool()> done);
  void synchronize(Duration timeout);
  /// Waits for one submission, for as long as the queues move at all. Keeps the lock.
  void finish(Queue kind, std::uint64_t submission);
  void finish(Stamp stamp, bool share_lock);

  void recover();
  void close();

  std::shared_ptr<void> attachment(const void* key, FunctionRef<std::shared_ptr<void>()> create);

private:
  class WaitClock;

  void require_usable() const;
  void check_health();
  void remember(const Error& error);
  bool poll(Duration timeout, bool share_lock, FunctionRef<bool()> done);
  std::string describe_unfinished(const Stamp& stamp) const;
  void stop();

  bool has_peers() const { return is_gpu() && Peers::instance().includes(*this); }

  std::function<void()> after_close_;
  std::unique_ptr<Backend> backend_;
  DeviceInfo info_;
  Lock own_lock_;
  Lock& lock_ = is_gpu() ? Peers::instance().lock() : own_lock_;
  bool open_ = true;
  std::optional<Error> failure_;

  Progress progress_;
  Ledger ledger_{progress_};
  std::optional<MemoryPool> memory_;
  std::optional<CellPool> cells_;
  std::unique_ptr<Profiler> profiler_;
  std::array<std::optional<WorkQueue>, 2> queues_;
  std::unique_ptr<Transfer> transfer_;
  /// An upload that the compute queue has yet to be told to wait for.
  std::uint64_t unseen_upload_ = 0;
  std::vector<std::pair<const void*, std::shared_ptr<void>>> attachments_;
};

/// What a Buffer refers to.
class Block : Pinned {
public:
  Block(std::shared_ptr<Engine> owner, MemoryPool::Handle memory) : engine(std::move(owner)), entry(memory) {}
  ~Block() { engine->free(entry); }

  std::shared_ptr<Engine> engine;
  MemoryPool::Handle entry;
  /// How many of its holders are mappings on other devices.
  long importers = 0;
};

} // namespace baregpu::hcq
