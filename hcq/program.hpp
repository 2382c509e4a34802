#pragma once

#include "hcq/backend.hpp"
#include "hcq/script.hpp"

namespace baregpu::hcq {

/// Appends what tells the host that a submission has finished.
void end_submission(QueueBackend& queue, Encoding& out);

/// A script as one queue encoded it, with the barriers that keep its commands in order.
struct Program {
  /// A wait or a signal. The cell that it uses depends on the value, so its address and contents are two slots.
  struct SignalUse {
    std::uint32_t timeline; ///< Into Script::timelines.
    Value value;
    bool is_wait;
  };

  /// Replaces the contents and keeps the storage. `fence` is the address of a zeroed cell that only this queue uses.
  void encode(const Script& script, Queue kind, QueueBackend& queue, std::uint64_t fence);

  std::uint32_t slot_of_use(std::size_t index) const {
    return first_user_slot + user_slot_count + (2 * static_cast<std::uint32_t>(index));
  }

  Encoding encoding;
  std::vector<SignalUse> uses;
  std::uint32_t user_slot_count = 0;
};

} // namespace baregpu::hcq
