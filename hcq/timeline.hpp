#pragma once

#include "hcq/counter.hpp"

#include <optional>

namespace baregpu::hcq {

/// Carries the failure of a signal or a peer out of a call, without its being taken for this device's.
struct ForeignFailure {
  Error cause;
};

/// What a Signal refers to. Used under its engine's lock.
class Timeline : Pinned {
public:
  Timeline(std::shared_ptr<Engine> owner, std::uint64_t initial_value);
  ~Timeline();

  /// Once it has failed, the value that it had reached by then.
  std::uint64_t read() { return failure ? counter.known() : counter.read(); }
  bool will_never_reach(std::uint64_t value) const { return failure && value > counter.known(); }

  std::shared_ptr<Engine> engine;
  Counter counter;
  std::optional<Error> failure;
  /// The highest value that each queue has been told to signal.
  Stamp promised;
  /// Another device may raise it.
  bool is_shared = false;
};

/// The waits and signals that a device's queues have been given and may not have carried out. It is how a failure
/// travels from one signal to the next.
class Ledger : Pinned {
public:
  explicit Ledger(const Progress& progress) : progress_(progress) {}

  /// Belongs to the submission that the queue was given last.
  void add(Queue queue, std::shared_ptr<Timeline> timeline, std::uint64_t value, bool is_wait);
  void forget_finished();
  /// Lets go the queues that only the host can: those waiting for a failed signal, or in an epoch that was skipped.
  void tend();

  void fail(Timeline& timeline, const Error& cause);
  /// Fails every signal that has not yet got its value, and forgets all.
  void abandon(const Error& cause);
  /// Whether a queue waits for a value that no queue will signal.
  bool waits_for_host();

private:
  struct Entry {
    std::shared_ptr<Timeline> timeline;
    std::uint64_t value;
    std::uint64_t submission;
    Queue queue;
    bool is_wait;
  };

  bool spread_failure(Queue queue);

  const Progress& progress_;
  std::vector<Entry> entries_;
  bool needs_tending_ = false;
};

} // namespace baregpu::hcq
