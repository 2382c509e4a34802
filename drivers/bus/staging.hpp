#pragma once

#include "base/function_ref.hpp"
#include "drivers/bus/dma.hpp"

namespace baregpu::bus {

/// Equal slots, one after another. The engine is told of each as the host fills it, and works on one while the host
/// works on another.
class SlotStream : public StagingStream {
public:
  virtual std::size_t slot_count() const = 0;
  virtual std::uint64_t slot_size() const = 0;

  /// Puts `data` at the start of a slot. It is there before any later write reaches the card.
  virtual void send(std::size_t slot, ByteView data) = 0;
  /// Takes the start of a slot that the engine has finished filling.
  virtual void receive(std::size_t slot, MutableBytes out) = 0;
};

/// For a bus on which a submission costs too much to make one for each slot. The engine is given all the steps of a
/// transfer at once, and keeps pace with the host through words in the stream's memory.
class PacedStream : public StagingStream {
public:
  /// Offsets count from the start of the segments.
  struct Word {
    std::uint64_t offset = 0;
    std::uint32_t value = 0;
  };

  /// The engine waits until `ready` holds, copies the transfer's next `size` bytes from or to `offset`, and then
  /// stores `done`.
  struct Step {
    Word ready;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    Word done;
  };

  struct Engine {
    /// Called once, before any data moves.
    FunctionRef<void(std::span<const Step>)> start;
    /// Called while the stream waits for the engine. Throws if the device has failed.
    FunctionRef<void()> check;
  };

  /// The engine has finished all earlier transfers, and does these steps at once. An upload returns once the data
  /// has left the host.
  virtual void upload(ByteView data, const Engine& engine) = 0;
  virtual void download(MutableBytes out, const Engine& engine) = 0;
};

} // namespace baregpu::bus
