#pragma once

#include <baregpu/device.hpp>

#include <bit>
#include <concepts>
#include <initializer_list>

namespace baregpu {

namespace hcq {
struct Script;
}

/// A value that is given at submission: `slots[index] + offset`.
struct Slot {
  std::uint32_t index = 0;
  std::uint64_t offset = 0;
};

/// A command's operand: a constant, a buffer's address, or a slot. It is made for one call and not stored.
class Operand {
public:
  template <std::integral Integer> Operand(Integer value) : value_(static_cast<std::uint64_t>(value)) {}
  Operand(float value) : value_(std::bit_cast<std::uint32_t>(value)) {}
  Operand(double value) : value_(std::bit_cast<std::uint64_t>(value)) {}
  Operand(const Buffer& buffer) : value_(buffer.address()), buffer_(&buffer) {}
  Operand(Slot slot) : value_(slot.offset), slot_(slot.index), is_slot_(true) {}

private:
  friend struct hcq::Access;
  std::uint64_t value_;
  const Buffer* buffer_ = nullptr;
  std::uint32_t slot_ = 0;
  bool is_slot_ = false;
};

/// The shape of a dispatch.
struct Launch {
  /// Counts workgroups.
  struct Grid {
    Operand x = 1;
    Operand y = 1;
    Operand z = 1;
  } grid;
  /// Threads in a workgroup. The CPU has one.
  Dim3 block;
  /// Shared memory for each workgroup, beyond what the kernel declares.
  std::uint32_t shared_bytes = 0;
};

/// Commands for one queue. They take effect in order, except that dispatches with nothing between them may overlap.
/// A list keeps the buffers, kernels and signals that it names alive. It is used by one thread at a time.
class CommandList {
public:
  CommandList();
  CommandList(CommandList&& other) noexcept;
  CommandList& operator=(CommandList&& other) noexcept;
  ~CommandList();

  /// Holds the queue until the signal is at least `value`.
  CommandList& wait(const Signal& signal, Operand value);
  /// Raises the signal once all earlier commands have finished and their results are visible.
  CommandList& signal(const Signal& signal, Operand value);

  /// Compute queue only. There is one argument for each of the kernel's parameters.
  CommandList& dispatch(const Kernel& kernel, const Launch& launch, std::span<const Operand> arguments);
  CommandList& dispatch(const Kernel& kernel, const Launch& launch, std::initializer_list<Operand> arguments);
  /// Lets later dispatches see the results of earlier ones.
  CommandList& barrier();

  /// Copy queue only. The two ranges must not overlap.
  CommandList& copy(Operand destination, Operand source, std::uint64_t size);

  /// Stores 32 bits.
  CommandList& write(Operand address, Operand value);
  /// Holds the queue until the 32 bits at `address` equal `value`.
  CommandList& poll(Operand address, Operand value);
  /// Stores the device's 64-bit clock, which counts at DeviceInfo::timestamp_hertz. `address` is a multiple of 32,
  /// and the device may overwrite 16 bytes there.
  CommandList& timestamp(Operand address);

  /// Empties the list and keeps its storage, so that filling it again allocates nothing.
  void clear();

private:
  friend struct hcq::Access;
  std::unique_ptr<hcq::Script> script_;
};

} // namespace baregpu
