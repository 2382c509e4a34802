#pragma once

#include "hcq/counter.hpp"
#include "hcq/memory_pool.hpp"
#include "hcq/program.hpp"

namespace baregpu::hcq {

/// One of a device's queues: numbers its submissions, and gives each its slots and a place for its data.
class WorkQueue : Pinned {
public:
  WorkQueue(Engine& engine, Queue kind);

  void encode(Program& program, const Script& script) { program.encode(script, kind_, backend_, fence_.address); }
  void submit(Program& program, const Script& script, std::span<const std::uint64_t> slots);
  void submit(const Script& script, std::span<const std::uint64_t> slots);
  /// Submits what `encode` appends, with no barriers added.
  void submit_raw(FunctionRef<void(QueueBackend&, Encoding&)> encode, FunctionRef<void()> fill_signals = [] {});
  /// Holds this queue until `other` has finished that submission.
  void follow(WorkQueue& other, std::uint64_t submission);

  /// The number of the last submission that the device has finished.
  std::uint64_t read_finished() { return retired_.read(); }
  /// After the backend has dropped the queue's work.
  void restart();

private:
  struct Space {
    bus::Window window;
    std::uint64_t address = 0;
  };

  static constexpr std::size_t chunk_count = 8;

  void fill_signal_slots(const Program& program, const Script& script);
  Space reserve(std::uint64_t size);
  void aim(std::uint32_t address_slot, Counter::Target target);
  void start(Encoding& encoding, FunctionRef<void()> fill_signals);

  Engine& engine_;
  Queue kind_;
  QueueBackend& backend_;
  Counter retired_;
  Cell fence_;
  Program scratch_;
  std::vector<std::uint64_t> slots_;

  /// Data goes round a ring of chunks. Each remembers the last submission that reads it.
  Space ring_;
  std::array<std::uint64_t, chunk_count> chunk_readers_{};
  std::size_t chunk_ = 0;
  std::uint64_t chunk_used_ = 0;
};

} // namespace baregpu::hcq
