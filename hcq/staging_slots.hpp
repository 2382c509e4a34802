#pragma once

#include "base/bytes.hpp"
#include "base/function_ref.hpp"
#include "base/pinned.hpp"

#include <baregpu/device.hpp>

namespace baregpu::hcq {

/// Memory that the caller fills in place, a slot at a time, while the copy engine empties the other slots.
/// Each slot is whole pages.
class StagingSlots {
public:
  virtual std::size_t slot_count() const = 0;
  virtual std::uint64_t slot_size() const = 0;
  /// Waits until all that was sent from a slot has left it.
  virtual MutableBytes acquire(std::size_t slot) = 0;
  /// Starts to fill all of `destination` from an offset in a slot, in the order that Buffer::write keeps.
  virtual void send(std::size_t slot, std::uint64_t offset, const Buffer& destination) = 0;

protected:
  ~StagingSlots() = default;
};

/// Lends a GPU's staging memory to `use`, which must start no other transfer; other threads wait meanwhile.
/// False, without a call, if that memory is not in this process, as behind USB or a socket.
bool lend_staging(const Device& device, FunctionRef<void(StagingSlots&)> use);

} // namespace baregpu::hcq
