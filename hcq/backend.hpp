#pragma once

#include "base/clock.hpp"
#include "drivers/bus/dma.hpp"
#include "hcq/encoding.hpp"

#include <baregpu/device.hpp>

#include <array>
#include <functional>

/// What a driver implements. HCQ builds 64-bit signals, replay, caching and staging on top of it, and makes one
/// call at a time.
namespace baregpu::hcq {

/// Memory that is mapped for the device. HCQ destroys it only when no queue can touch it, and before the Backend.
class Allocation : Pinned {
public:
  virtual ~Allocation() = default;
  virtual std::uint64_t address() const = 0;
  /// Empty for memory that the host cannot reach directly.
  virtual bus::Window window() = 0;
};

/// What an allocation is for. The first three are the public Memory kinds.
enum class Use {
  device,
  visible,
  host,
  /// Signals. The host polls and writes them, so the device must not cache them.
  signals,
  /// Kernel arguments and command words: written by the host, read once by the device, then reused.
  commands,
};

/// A kernel as a driver loaded it. It may outlive the Backend, so it owns device memory only as Buffers.
class LoadedKernel : Pinned {
public:
  virtual ~LoadedKernel() = default;

  std::string name;
  /// HCQ checks the number of arguments against this, unless `takes_any_arguments`.
  std::vector<KernelParameter> parameters;
  bool takes_any_arguments = false;
  /// Set by HCQ.
  const Engine* owner = nullptr;
};

struct Dispatch {
  const LoadedKernel& kernel;
  std::array<Value, 3> grid; ///< Workgroups. A constant is never 0; a slot may be.
  Dim3 block;
  std::uint32_t shared_bytes;
  std::span<const Value> arguments;
};

enum class Compare { equal, at_least };

/// One hardware queue. The first group of calls appends to an Encoding, and must not touch the device.
class QueueBackend : Pinned {
public:
  virtual ~QueueBackend() = default;

  /// Holds the queue until the 32 bits at `address` compare so. With `at_least`, both sides are below 2^31.
  virtual void poll(Encoding& out, Value address, Value value, Compare compare) = 0;
  /// Stores 32 bits once all earlier commands have finished and their writes are visible to the host and to other
  /// queues. Stores keep their order. Later commands need not wait for it.
  virtual void release(Encoding& out, Value address, Value value, bool interrupt) = 0;
  /// Stores the 64-bit clock in the first 8 of 16 bytes, once all earlier commands have finished.
  virtual void timestamp(Encoding& out, Value address) = 0;
  /// Waits for earlier dispatches or copies, and drops cached data and code. HCQ puts one before the first dispatch
  /// of each submission, between a poll and a dispatch, and between two copies that may depend on each other.
  virtual void barrier(Encoding& out) = 0;
  /// Only called on the compute queue. ErrorKind::usage for a shape that the kernel cannot run in.
  virtual void dispatch(Encoding& out, const Dispatch& dispatch) = 0;
  /// Only called on the copy queue, with any size above 0 and any alignment.
  virtual void copy(Encoding& out, Value destination, Value source, std::uint64_t size) = 0;

  /// Gives the current values of the backend's slots.
  virtual void fill_slots(std::span<std::uint64_t, backend_slot_count> /*slots*/) {}
  /// Whether a submission of this many words runs from memory instead of being copied into the ring.
  virtual bool runs_indirectly(std::size_t word_count) const = 0;
  /// Last chance to append padding, once a list is encoded.
  virtual void finish(Encoding& /*out*/) {}

  /// Makes the host's earlier writes visible to the device and starts the words, first waiting for room in the
  /// ring if need be. If they run indirectly, a copy of them lies at `address` (a multiple of 256) until they finish.
  virtual void submit(std::span<const std::uint32_t> words, std::uint64_t address) = 0;
};

/// A bus's staging slots, and the device address of the first.
struct Staging {
  bus::StagingStream* stream = nullptr;
  std::uint64_t address = 0;
};

/// A booted device.
class Backend : Pinned {
public:
  /// Must stop all DMA if close() was not called or failed, and must not throw.
  virtual ~Backend() = default;

  virtual DeviceInfo info() const = 0;
  virtual Clock& clock() = 0;
  virtual QueueBackend& queue(Queue queue) = 0;

  /// `size` is a multiple of 4 KiB. ErrorKind::out_of_memory leaves the device usable.
  virtual std::unique_ptr<Allocation> allocate(std::uint64_t size, Use use) = 0;
  /// Maps another device's allocation at the address that it has there, until the result is destroyed. Null if this
  /// device cannot reach it: another vendor's, or memory outside a small BAR.
  virtual std::unique_ptr<Allocation> map_peer(Allocation& /*other*/) { return nullptr; }
  /// Asked for once, at the first copy to or from memory that has no window.
  virtual Staging staging() = 0;

  /// `device` is this backend's own, for allocating, uploading and synchronizing. Keep Buffers, never the Device.
  virtual std::shared_ptr<LoadedKernel> load(const Device& device, ByteView program, std::string_view kernel) = 0;

  /// Makes the host's writes through windows visible to the device, and the device's visible to the host.
  virtual void flush_host_access() = 0;
  /// Called between the tries of a wait. Drains interrupts; throws device_fault or device_lost if there is cause.
  virtual void check_health() = 0;
  /// Lets time pass in a wait, as Clock::idle does. A driver with interrupts sleeps on them once a wait gets long.
  virtual void idle(Duration waited, Duration remaining) { clock().idle(waited, remaining); }

  /// Stops both queues, drops their work, clears any fault and starts them again empty.
  virtual void recover() = 0;
  /// Stops the queues and all DMA. `healthy` is false after a fault or with work that never finished. Afterwards
  /// only Allocations and the Backend itself are destroyed.
  virtual void close(bool healthy) = 0;
};

/// Puts HCQ on top of a backend. `after_close` runs once the backend is gone, and may fail the close by throwing.
Device make_device(std::unique_ptr<Backend> backend, std::function<void()> after_close = {});

/// A place where a client keeps its own state for a device, such as loaded kernels, until the device closes.
/// `key` is the address of anything that the client owns. That state must not hold the Device itself.
std::shared_ptr<void> attachment(const Device& device, const void* key, FunctionRef<std::shared_ptr<void>()> create);

} // namespace baregpu::hcq
