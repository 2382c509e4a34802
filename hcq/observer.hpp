#pragma once

#include "base/bytes.hpp"
#include "base/pinned.hpp"

#include <baregpu/device.hpp>

namespace baregpu::hcq {

/// Is told what a device's memory is used for, as a debugger would be. It cannot change what HCQ does.
class Observer : Pinned {
public:
  virtual ~Observer() = default;

  /// A Buffer of `size` bytes, at the start of `capacity` bytes that are mapped for it.
  virtual void allocated(std::uint64_t address, std::uint64_t size, std::uint64_t capacity) = 0;
  /// The host writes these bytes, or a peer may.
  virtual void written(std::uint64_t address, std::uint64_t size) = 0;
  /// The memory was freed, and the work from before has finished. It stays mapped. This and the next are also called
  /// for HCQ's own memory.
  virtual void freed(std::uint64_t address) noexcept = 0;
  virtual void unmapped(std::uint64_t address) noexcept = 0;
  /// Until the next call, which has an empty name, new buffers are for this kernel.
  virtual void loading(std::string_view kernel, ByteView program) = 0;
  /// The device has reported a fault. What more is known of it, once, or nothing.
  virtual std::string explain_fault() = 0;
};

/// The observer lasts until the device closes.
void observe(const Device& device, std::unique_ptr<Observer> observer);

} // namespace baregpu::hcq
