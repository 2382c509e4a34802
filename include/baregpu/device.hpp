#pragma once

#include <baregpu/error.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

/// HCQ: devices, memory, kernels and signals. Every class here is a cheap shared handle, safe to use from any thread.
namespace baregpu {

namespace hcq {
struct Access;
class Block;
class Engine;
class LoadedKernel;
class Plan;
class Timeline;
} // namespace hcq

class CommandList;

enum class DeviceKind { cpu, amd, nvidia };

struct DeviceInfo {
  std::string name;
  DeviceKind kind = DeviceKind::cpu;
  std::string architecture; ///< What kernels are compiled for: "gfx1100", "sm_89", "x86_64".
  std::uint64_t memory_bytes = 0;
  std::uint32_t compute_units = 1; ///< Threads, on the CPU.
  std::uint32_t wave_size = 1;
  std::uint32_t max_block_size = 1;
  std::uint32_t max_shared_bytes = 0;
  std::uint64_t timestamp_hertz = 0;
};

enum class Memory {
  device,  ///< The device's own memory, which the host reaches through the copy engine.
  visible, ///< Device memory that the host reaches directly. Scarce behind a small BAR.
  host,    ///< Host memory that the device reaches over the bus.
};

enum class Queue { compute, copy };

/// Memory that a device can address. Dropping the last handle frees it once the work submitted so far has finished.
class Buffer {
public:
  Buffer() = default;

  explicit operator bool() const noexcept { return block_ != nullptr; }
  /// The address that kernels see.
  std::uint64_t address() const noexcept { return address_; }
  std::uint64_t size() const noexcept { return size_; }
  /// A part of this buffer that shares its memory.
  Buffer slice(std::uint64_t offset, std::uint64_t size) const;

  /// Copies from the host, after all work submitted so far and before all that follows. `data` may go at once.
  void write(std::span<const std::byte> data, std::uint64_t offset = 0) const;
  /// Waits for all work submitted so far, and copies to the host.
  void read(std::span<std::byte> out, std::uint64_t offset = 0) const;
  /// Copies all of a buffer of any device to the start of this one, after the work submitted so far to both devices
  /// and before all that follows. It goes through the host unless this device can reach the source.
  void copy_from(const Buffer& source) const;

private:
  friend struct hcq::Access;
  std::shared_ptr<hcq::Block> block_;
  std::uint64_t address_ = 0;
  std::uint64_t size_ = 0;
};

/// A 64-bit timeline that only rises, and can fail for good.
class Signal {
public:
  static constexpr std::chrono::seconds default_timeout{30};

  std::uint64_t value() const;
  /// Raises the value from the host.
  void signal(std::uint64_t value) const;
  /// Waits until the value is at least `value`. Throws if the time passes, or the signal or its device has failed.
  void wait(std::uint64_t value, std::chrono::nanoseconds timeout = default_timeout) const;
  /// Fails every wait for a value not yet reached. Queues that were waiting go on, and what they signal fails too.
  void fail(const Error& cause) const;

private:
  friend struct hcq::Access;
  Signal() = default;
  std::shared_ptr<hcq::Timeline> timeline_;
};

struct Dim3 {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;
};

/// One of a kernel's declared parameters.
struct KernelParameter {
  std::uint32_t size = 0;
  enum class Kind { unknown, pointer, value } kind = Kind::unknown;
};

/// A kernel that is loaded on a device.
class Kernel {
public:
  const std::string& name() const;
  /// Empty on the CPU, whose kernels take any number of 64-bit words.
  std::span<const KernelParameter> parameters() const;

private:
  friend struct hcq::Access;
  Kernel() = default;
  std::shared_ptr<hcq::LoadedKernel> kernel_;
};

/// A command list that was encoded once, for any number of submissions. It keeps what the list names alive.
class Recording {
public:
  /// Submits it with these values in its slots. Submissions still in flight keep the values that they were given.
  void submit(std::span<const std::uint64_t> slots = {}) const;

private:
  friend struct hcq::Access;
  Recording() = default;
  std::shared_ptr<hcq::Plan> plan_;
};

/// An open device; see <baregpu/open.hpp>. Dropping the last handle closes it. After a fault or the loss of the
/// device, every call throws the first cause.
class Device {
public:
  const DeviceInfo& info() const;

  /// The contents start undefined. The address is a multiple of 256.
  Buffer allocate(std::uint64_t size, Memory memory = Memory::device) const;
  Signal create_signal(std::uint64_t initial_value = 0) const;
  /// Loads one kernel of a program: an ELF object on the CPU, a code object on AMD, PTX text on NVIDIA.
  Kernel load(std::span<const std::byte> program, std::string_view kernel_name) const;

  /// Starts a list after everything submitted to that queue before it. The two queues are ordered by signals only.
  void submit(Queue queue, const CommandList& commands, std::span<const std::uint64_t> slots = {}) const;
  Recording record(Queue queue, const CommandList& commands) const;
  /// Waits for all work submitted so far.
  void synchronize(std::chrono::nanoseconds timeout = Signal::default_timeout) const;

  /// Stops the work that faulted or hung and drops all that was queued behind it. Buffers keep their contents, and
  /// the signals that the dropped work would have raised fail.
  void recover() const;
  /// Finishes the work, stops the device and frees its memory. Unlike dropping the handle, it reports failure.
  void close() const;

  bool operator==(const Device& other) const noexcept = default;

private:
  friend struct hcq::Access;
  Device() = default;
  std::shared_ptr<hcq::Engine> engine_;
};

} // namespace baregpu
