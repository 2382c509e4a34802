#pragma once

#include "mock/nv/semaphore.hpp"

namespace baregpu::mock::nv {

/// One channel's state in a copy engine. It copies lines between virtual addresses, and releases semaphores.
class CopyEngine {
public:
  explicit CopyEngine(Board board);

  /// Gives the time that the method takes.
  Duration execute(VirtualMemory& memory, QueueHistory& history, std::uint32_t method, std::uint32_t data);

private:
  Duration transfer(VirtualMemory& memory, QueueHistory& history, std::uint32_t command);
  void signal(VirtualMemory& memory, std::uint32_t command);
  std::uint64_t address(std::uint32_t upper_method, std::string_view name) const;

  Board board_;
  std::map<std::uint32_t, std::uint32_t> state_;
  bool has_unflushed_writes_ = false;
};

} // namespace baregpu::mock::nv
