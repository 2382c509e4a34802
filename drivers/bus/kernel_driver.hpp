#pragma once

#include "base/clock.hpp"
#include "drivers/bus/window.hpp"

#include <memory>
#include <string>

namespace baregpu::bus {

/// Memory that a device node has mapped into the process. It may outlive the descriptor, but not the KernelDriver.
class NodeMapping : Pinned {
public:
  virtual ~NodeMapping() = default;
  virtual Window window() = 0;
};

/// The system calls on a vendor's device nodes: all that a driver on top of the vendor's own knows of the outside.
/// As in the kernel, a negative result is an errno value.
class KernelDriver : Pinned {
public:
  virtual ~KernelDriver() = default;

  virtual Clock& clock() = 0;

  /// Opens a node such as "/dev/nvidiactl" for reading and writing, and returns its descriptor.
  virtual int open(const std::string& path) = 0;
  virtual void close(int descriptor) = 0;
  /// `argument` is the whole structure, also for requests whose number holds no size. It may hold pointers into this
  /// process.
  virtual int ioctl(int descriptor, std::uint32_t request, MutableBytes argument) = 0;
  /// A shared mapping from offset 0. A refusal is ErrorKind::out_of_memory.
  virtual std::unique_ptr<NodeMapping> map(int descriptor, std::uint64_t size) = 0;
};

} // namespace baregpu::bus
