#pragma once

#include "drivers/nv/launcher.hpp"

namespace baregpu::nv {

/// The GPU System Processor, which runs NVIDIA's resource manager: its start, its calls and events, and its end.
class Gsp : Pinned {
public:
  /// Stages everything in host memory. The firmware is not needed afterwards.
  Gsp(const Card& card, const Chip& chip, const fw::GspFirmware& firmware);

  /// Turns bus mastering on and runs GSP until it says that it is ready.
  void start(const bus::StageObserver& observer);
  /// Unloads GSP, or failing that resets the card and throws. Either way bus mastering ends up off.
  void stop();

  /// Sends a request and waits for its reply, whose `result` is left to the caller.
  GspMessage exchange(std::uint32_t function, ByteView request, std::string_view what);
  /// ErrorKind::device_fault, with the error records that GSP has posted.
  [[noreturn]] void fail_with_status(std::string_view what, std::uint32_t status) const;

  /// Reads waiting events. What stopped a channel, if anything has since clear_fault().
  std::optional<std::string> fault();
  void clear_fault();

private:
  GspMessage wait_for(std::uint32_t function, Duration timeout, std::string_view what);
  void handle_event(GspMessage event);
  void keep_record(std::string record);
  std::string records() const;
  void unload();

  const Card& card_;
  const Chip& chip_;
  BootBuffer flush_page_;
  MessageQueues queues_;
  BootData data_;
  std::unique_ptr<Launcher> launcher_;
  enum class State { staged, starting, ready, stopped } state_ = State::staged;
  std::optional<std::string> fault_;
  std::vector<std::string> records_; ///< The latest few, decoded.
};

} // namespace baregpu::nv
