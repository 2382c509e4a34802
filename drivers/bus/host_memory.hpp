#pragma once

#include "base/bytes.hpp"

namespace baregpu::bus {

/// A second face of a DmaBuffer or SlotStream that lies in this process's ordinary memory, where a disk can write.
/// Wrappers that must see every byte, such as a trace, do not have it.
class HostMemory {
public:
  virtual MutableBytes host_bytes() = 0;

protected:
  ~HostMemory() = default;
};

/// Empty if the object is not in such memory.
template <typename Object> MutableBytes host_bytes_of(Object& object) {
  auto* memory = dynamic_cast<HostMemory*>(&object);
  return memory != nullptr ? memory->host_bytes() : MutableBytes();
}

} // namespace baregpu::bus
