#pragma once

#include "hcq/backend.hpp"
#include "hcq/staging_slots.hpp"

namespace baregpu::hcq {

/// Moves bytes between the host and memory that has no window, after all work submitted so far. The host fills or
/// empties one part of the staging memory while the copy engine works on another.
class Transfer : Pinned {
public:
  virtual ~Transfer() = default;
  virtual void upload(std::uint64_t address, ByteView data) = 0;
  virtual void download(std::uint64_t address, MutableBytes out) = 0;
  /// Null if the staging memory cannot be filled in place.
  virtual StagingSlots* slots() { return nullptr; }
};

/// Of the kind that suits the device's bus.
std::unique_ptr<Transfer> make_transfer(Engine& engine);

} // namespace baregpu::hcq
