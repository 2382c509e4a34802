#pragma once

#include "hcq/backend.hpp"

namespace baregpu::hcq {

/// Puts a device's kernels and copies into the process's profile. An engine has one only if that was on at its start.
class Profiler : Pinned {
public:
  virtual ~Profiler() = default;

  /// The backend's queue, but with a timestamp before and after each kernel and copy.
  virtual QueueBackend& queue(Queue kind) = 0;
  /// Says what that queue is given next, and returns the value of `stamps_slot` for it.
  virtual std::uint64_t prepare(Queue kind, const Encoding& encoding) = 0;
  /// Writes out the submissions that have finished.
  virtual void collect() = 0;
  /// After recovery has dropped the others.
  virtual void forget() = 0;
};

/// Null while the profile is off.
std::unique_ptr<Profiler> make_profiler(Engine& engine);

} // namespace baregpu::hcq
